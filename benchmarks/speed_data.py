"""Building, selecting, scoring and starting up."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from data_sets import CASES as ORDINARY_FILES
from data_sets import encoded, store, tar_bytes, write_parquet
from PIL import Image
from timing import Cost, measure, report

import repg
from repg.encoders.features import decoding_threads
from repg.metrics.frechet import Gaussian, frechet_distance
from repg.metrics.inception_score import inception_score
from repg.metrics.kid import kernel_distance
from repg.metrics.precision_recall import neighbour_radii, precision_recall


def data(name):
    return Path(os.environ["REPG_TEST_DATA"]) / name


def bare_encoder_cost(encoder, count):
    batch = encoder.hardware.feed(torch.randn(encoder.batch_size, 3, encoder.size, encoder.size))
    with torch.no_grad():
        encoder.network(batch)
        return measure(lambda: [encoder.network(batch).sum() for _ in range(10)], 5) * (count / 10 / len(batch))


def build_beside_bare_encoder(case, source, size):
    encoder = repg.load_encoder(size=size)
    bare = bare_encoder_cost(encoder, len(repg.open_images(source)))
    report(case, ours := measure(lambda: repg.build_bank(source, encoder)), "the bare encoder", bare)
    return ours, bare


def decode_at_an_eighth(path):
    """The least work that libjpeg can do."""
    with Image.open(path) as image:
        image.draft(None, (1, 1))
        image.load()


def build(scratch):
    whole = repg.open_images(data("cifar10-train-50k-jpeg.zip"))
    for index in range(0, len(whole), 10):
        (path := scratch / "5k" / whole.paths[index]).parent.mkdir(parents=True, exist_ok=True)
        whole.read(index).save(path)
    build_beside_bare_encoder("Build, 5,000 files", scratch / "5k", 98)
    build_beside_bare_encoder("Build, 50,000 in a zip", whole.root, 98)


def kinds_of_source(folder, count):
    """The same CIFAR-10 images, stored in each way in turn."""
    whole = repg.open_images(data("cifar10-train-50k-jpeg.zip"))
    rows = np.linspace(0, len(whole) - 1, count).astype(int)
    images, labels = [whole.read(row) for row in rows], whole.labels.indexes[rows].tolist()
    jpegs = [encoded(image, "JPEG", quality=95) for image in images]
    profile = Image.open(ORDINARY_FILES / "display-p3.jpg").info["icc_profile"]

    def in_classes(files, suffix="jpg"):
        return {f"{labels[row]}/{row:05d}.{suffix}": file for row, file in enumerate(files)}

    def web_shard(start):
        part = range(start, min(start + 1000, count))
        numbers = {f"{row:05d}.cls": str(labels[row]) for row in part}
        return tar_bytes({f"{row:05d}.jpg": jpegs[row] for row in part} | numbers)

    def class_tar(label):
        return tar_bytes({f"{row:05d}.jpg": jpegs[row] for row in range(count) if labels[row] == label})

    sharded = [f"{row // 1000:05d}/img{row:08d}.jpg" for row in range(count)]
    files, pairs = dict(zip(sharded, jpegs, strict=True)), list(zip(sharded, labels, strict=True))
    metadata = "".join(json.dumps({"file_name": file, "label": label}) + "\n" for file, label in pairs)
    yield "a zip with dataset.json", store(folder / "a.zip", files | {"dataset.json": json.dumps({"labels": pairs})})
    yield "a folder with metadata.jsonl", store(folder / "metadata", files | {"metadata.jsonl": metadata})
    yield "a tar.gz", store(folder / "a.tar.gz", in_classes(jpegs))
    yield "nested tars", store(folder / "a.tar", {f"n{label:08d}.tar": class_tar(label) for label in set(labels)})
    yield "WebDataset shards", store(folder / "web", {f"{s:06d}.tar": web_shard(s) for s in range(0, count, 1000)})
    yield "parquet", write_parquet(folder / "a.parquet", jpegs, list(whole.labels.classes), 100, label=labels)
    yield "Display P3 JPEGs", store(folder / "p3", in_classes(encoded(i, "JPEG", icc_profile=profile) for i in images))
    yield "HEIC files", store(folder / "heic", in_classes((encoded(image, "HEIF") for image in images), "heic"))
    yield "a list of PIL images", images


def sources(scratch, count=5000):
    encoder = repg.load_encoder(size=98)
    bare = bare_encoder_cost(encoder, count)
    for number, (kind, source) in enumerate(kinds_of_source(scratch, count)):
        ours = measure(partial(repg.build_bank, source, encoder, cache=scratch / f"{number}.h5"))
        report(f"Build, {count:,} from {kind}", ours, "the bare encoder", bare)


def build_photos(scratch):
    photos = repg.open_images(data("imagenet-1-per-class.zip"))
    for name, size, count in (("500x375", (500, 375), 400), ("12-megapixel", (4000, 3000), 150)):
        (scratch / name).mkdir()
        for index in range(count):
            photos.read(index).resize(size, Image.BILINEAR).save(scratch / name / f"{index}.jpg", quality=92)
        ours, bare = build_beside_bare_encoder(f"Build, {count} {name} JPEGs", scratch / name, 224)
    with decoding_threads() as pool:
        decoding = measure(lambda: list(pool.map(decode_at_an_eighth, (scratch / name).iterdir())))
    report("The same", ours, "that, and decoding them", Cost(bare.seconds + decoding.seconds, bare.gigabytes))


def selection(scratch):
    rows, chance = 1_281_167, np.random.default_rng(0)
    with h5py.File(path := scratch / "features.h5", "w") as file:
        file["labels"] = np.arange(rows) * 1000 // rows
        table = file.create_dataset("features", (rows, 384), "float32")
        for start in range(0, rows, 50_000):
            table[start : start + 50_000] = chance.random((min(50_000, rows - start), 384), np.float32)
    os.sync()

    def read(cold):
        with h5py.File(path) as file:
            if cold:
                os.posix_fadvise(file.id.get_vfd_handle(), 0, 0, os.POSIX_FADV_DONTNEED)
            for start in range(0, rows, 4096):
                file["features"][start : start + 4096]

    def select(method, cold):
        if cold:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        repg.build_bank(path, "dinov2-small", select=method, k=5 if method == "closest" else None)

    for cold, place in ((True, "on disk"), (False, "in the page cache")):
        reading = measure(partial(read, cold))
        for method in ("closest", "kmeans"):
            report(
                f"Select {method} from 1.28M x 384, {place}",
                measure(partial(select, method, cold)),
                "reading it once",
                reading,
            )


def evaluation(scratch):
    import torch_fidelity

    weights, real, count = os.environ["REPG_TEST_INCEPTION"], repg.open_images(data("cifar10-test-1k.npz")), 200
    for part, name in enumerate(("reference", "first", "second")):
        (scratch / name).mkdir()
        for index in range(count):
            real.read(part * count + index).save(scratch / name / f"{index}.png")
    options = {
        "fid": True,
        "kid": True,
        "prc": True,
        "kid_subset_size": count,
        "cuda": torch.cuda.is_available(),
        "verbose": False,
        "cache": False,
        "feature_extractor": "inception-v3-compat",
        "feature_layer_prc": "2048",
    }
    peer = measure(
        lambda: torch_fidelity.calculate_metrics(
            input1=str(scratch / "first"),
            input2=str(scratch / "reference"),
            feature_extractor_weights_path=weights,
            **options,
        )
    )
    for name, case in (("first", f"Eval, {count} a side"), ("second", "Other samples, reference cached")):
        ours = measure(
            partial(repg.evaluate, scratch / name, scratch / "reference", repg.Evaluation(inception_weights=weights))
        )
        report(case, ours, "torch-fidelity", peer)


def metric_stage(scratch):
    from torch_fidelity import metric_fid, metric_isc, metric_kid, metric_prc

    torch.manual_seed(0)
    mixing, logits = torch.randn(64, 2048) / 8, torch.randn(50_000, 1008)
    a, b = ((torch.randn(50_000, 64) @ mixing).add_(shift).relu_() for shift in (0.0, 0.02))

    def ours():
        x, y = (side.to(repg.Hardware.choose().device) for side in (a, b))
        frechet_distance(Gaussian.fit(a), Gaussian.fit(b), a), inception_score(logits), kernel_distance(x, y)
        precision_recall(x, y, neighbour_radii(y))

    def theirs():
        metric_fid.fid_statistics_to_metric(*map(metric_fid.fid_features_to_statistics, (a, b)), False)
        metric_isc.isc_features_to_metric(logits), metric_kid.kid_features_to_metric(a, b, verbose=False)
        metric_prc.prc_features_to_metric(a, b, verbose=False, save_cpu_ram=True)  # its default needs over 30 GB

    report("Metrics on 50,000 x 2,048 a side", measure(ours), "torch-fidelity", measure(theirs))


def start_up(scratch):
    def command(*arguments, repeats=5):
        run = partial(subprocess.run, [sys.executable, *map(str, arguments)], capture_output=True, check=True)
        return Cost(measure(run, repeats).seconds, float("nan"))

    python = command("-c", "pass")
    for arguments in (["--help"], ["prototypes", "list"]):
        report(f"`repg {' '.join(arguments)}`", command("-m", "repg_cli", *arguments), "an empty Python", python)
    libraries = command("-c", "import timm; from diffusers import UNet2DModel, DDPMScheduler", repeats=2)
    one_image = ["-m", "repg_cli", "sample", "--class", "horse", "--seeds", 0, "--steps", 4, "-o"]
    ours = min((command(*one_image, scratch / name, repeats=1) for name in "ab"), key=lambda cost: cost.seconds)
    report("`repg sample`, one image of four steps", ours, "importing its libraries", libraries)


CASES = {
    "build": build,
    "sources": sources,
    "photos": build_photos,
    "selection": selection,
    "eval": evaluation,
    "metrics": metric_stage,
    "start": start_up,
}
