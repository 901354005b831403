"""Real processes, real signals and real files."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import time
import tracemalloc

import h5py
import numpy as np
import psutil
import pytest
from helpers import REPG, make_classes, picture, pixels, run_repg, same_bank

import repg
from repg.runs.exports import write_npz

MANY = ["--seeds", "0-39", "--batch", 2, "--steps", 20, "--class", "all"]


def launcher(processes):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        str(processes),
        *address,
        "-m",
        "repg_cli",
    ]


def start(*arguments, processes=1):
    command = [*(REPG if processes == 1 else launcher(processes)), *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}  # loopback
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)


def finish(process):
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return out


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def kill(process):
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        member.kill()
    process.communicate()


def images_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("images/*.png")}


def errors_of(text):
    return [line for line in text.splitlines() if not line.endswith("%")]


@pytest.mark.slow
def test_a_run_survives_ctrl_c_a_rival_a_kill_and_another_process_count(tiny, tmp_path, cli):
    command = ["sample", *tiny.sample_flags, *MANY, "--npz", "-o", tmp_path / "run"]
    first = start(*command)
    wait_until(lambda: images_in(tmp_path / "run"), first)
    first.send_signal(signal.SIGSTOP)
    assert "Another repg command" in cli(*command, fails=True).err
    first.send_signal(signal.SIGCONT)
    first.send_signal(signal.SIGINT)
    assert errors_of(first.communicate()[1]) == [
        "Interrupted. What was finished is kept: run the same command to go on."
    ]
    assert first.returncode == 130

    before, pair = images_in(tmp_path / "run"), start(*command, processes=2)
    wait_until(lambda: len(images_in(tmp_path / "run")) >= len(before) + 8, pair)
    kill(pair)
    finished = images_in(tmp_path / "run")
    assert len(finished) < 40
    (tmp_path / "run/images/.000039.png.1.part").write_bytes(b"half")

    cli(*command)
    cli("sample", *tiny.sample_flags, *MANY, "--batch", 16, "-o", tmp_path / "calm")
    assert images_in(tmp_path / "run").items() >= finished.items() >= before.items()
    assert np.abs(np.load(tmp_path / "run/samples.npz")["arr_0"] - pixels(repg.Run(tmp_path / "calm"))).mean() < 0.05
    assert not list(tmp_path.rglob("*.part"))


def assert_disk_fills(*command):
    """The system refuses to write past the first 3,000 bytes of any file."""
    full = run_repg(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)))
    assert full.returncode == 1 and [line[:24] for line in errors_of(full.stderr)] == ["Error: The disk is full."]


@pytest.mark.slow
def test_a_build_survives_a_full_disk_and_a_kill_and_resumes_in_two_processes(tiny, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6000, 16, 16, 3), np.uint8)
    np.savez(source := tmp_path / "set.npz", images, np.arange(6000) % 3)
    command = [
        "prototypes",
        "build",
        source,
        *tiny.build_flags,
        "--select",
        "closest",
        "--cache",
        tmp_path / "f.h5",
        "-o",
        tmp_path / "b.safetensors",
    ]
    assert_disk_fills(*command)
    first = start(*command)
    assert first.stderr.readline().endswith("10%\n")
    kill(first)
    assert_disk_fills(*command)
    with h5py.File(tmp_path / "f.h5") as cache:
        assert 500 < next(iter(cache.values()))["status"][:].sum() < 6000
    assert finish(start(*command, processes=2)).count("Wrote") == 1
    assert same_bank(
        repg.load_bank(tmp_path / "b.safetensors"), repg.build_bank(source, tiny.encoder, select="closest")
    )


@pytest.mark.slow
def test_eval_in_two_processes(tiny, tmp_path, random_inception, monkeypatch):
    samples = make_classes(tmp_path / "samples", 2, names=("red", "blue", "green"))
    command = [
        "eval",
        samples,
        "--reference",
        tiny.images,
        "--inception-weights",
        random_inception,
        "--judge",
        "resnet18.a1_in1k",
        "--json",
    ]
    alone = repg.evaluate(
        samples, tiny.images, repg.Evaluation(inception_weights=random_inception, judge="resnet18.a1_in1k")
    )
    monkeypatch.setenv("REPG_CACHE", str(tmp_path / "cache"))
    together = json.loads(finish(start(*command, processes=2)))
    assert [together[metric] for metric in alone.estimates] == pytest.approx(
        [alone[m] for m in alone.estimates], rel=1e-3
    )


@pytest.mark.slow
def test_a_full_disk(tiny, tmp_path, cli):
    """Images fit, and the grid does not."""
    command = ["sample", *tiny.sample_flags, "--seeds", "16-24", "--steps", 4, "-o", tmp_path]
    assert_disk_fills(*command)
    finished = images_in(tmp_path)
    assert len(finished) == 9 and not (tmp_path / "grid.png").exists() and not list(tmp_path.rglob("*.part"))
    cli(*command)
    assert images_in(tmp_path) == finished and (tmp_path / "grid.png").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on data memory")
@pytest.mark.slow
def test_running_out_of_memory(tiny, tmp_path):
    from diffusers import DDPMPipeline

    pipeline = DDPMPipeline.from_pretrained(tiny.model)
    pipeline.unet.register_to_config(sample_size=12_000)
    pipeline.save_pretrained(tmp_path / "huge")
    flags = ["--pixel", tmp_path / "huge", "--strength", 0, "--seeds", 0, "--device", "cpu", "-o", tmp_path / "run"]
    result = run_repg("sample", *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2))
    assert result.returncode == 1 and [line[:21] for line in errors_of(result.stderr)] == ["Error: Out of memory."]
    assert "--batch" not in result.stderr and "a smaller model" in result.stderr


@pytest.mark.slow
def test_no_network(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "NO_PROXY": "127.0.0.1",
        }
        result = run_repg("sample", "--class", "horse", "-o", tmp_path / "run", env=hub)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "google/ddpm-cifar10-32" in line and "network connection" in line
    assert not (tmp_path / "run").exists()


def test_a_cache_that_cannot_be_written_is_named_and_stops_only_jobs_that_need_it(tiny, tmp_path, cli, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REPG_CACHE", str(tmp_path / "file/cache"))
    cli("sample", *tiny.sample_flags, "-o", tmp_path / "run")
    build = ["prototypes", "build", tiny.images, *tiny.build_flags, "-o", tmp_path / "b.safetensors"]
    assert "Set REPG_CACHE" in cli(*build, fails=True).err
    cli(*build, "--cache", tmp_path / "features.h5")


@pytest.mark.slow
def test_features_in_a_read_only_cache_are_used(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("REPG_CACHE", str(cache := tmp_path / "cache"))
    build = ["prototypes", "build", tiny.images, *tiny.build_flags, "-o"]
    cli(*build, tmp_path / "first.safetensors")
    for path in [cache, *cache.rglob("*")]:
        path.chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)  # root could write all the same
    subprocess.run([*as_a_user, *REPG, *map(str, build), tmp_path / "again.safetensors"], check=True)
    assert same_bank(*(repg.load_bank(tmp_path / f"{name}.safetensors") for name in ("first", "again")))


def test_the_npz_is_written_and_read_an_image_at_a_time(tiny, tmp_path):
    run = repg.sample(tiny.settings(seeds="0"), tmp_path)
    picture(0, 256).save(tmp_path / "images/000000.png")
    for seed in range(1, 400):  # 79 MB of pixels
        (tmp_path / f"images/{seed:06d}.png").hardlink_to(tmp_path / "images/000000.png")
    tracemalloc.start()
    write_npz(repg.Run(run.folder), tmp_path / "samples.npz")
    assert repg.open_images(tmp_path / "samples.npz").read(399) == picture(0, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on data memory")
@pytest.mark.slow
def test_input_past_a_limit_is_refused_in_little_memory(tmp_path):
    np.savez(tmp_path / "classes.npz", np.zeros((50_001, 1, 1, 3), np.uint8), np.arange(50_001))
    with h5py.File(tmp_path / "pixels.h5", "w") as file:
        file.create_dataset("images", (1, 100_000, 100_000, 3), "u1")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("images", (10**10, 1, 1, 3), "u1")
    commands = [["prototypes", "build", source, "-o", tmp_path / "b.safetensors"] for source in tmp_path.iterdir()]
    for command in [*commands, ["sample", "--seeds", "0-4000000000"], ["sample", "-k", 10**9]]:
        result = run_repg(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2))
        assert result.returncode == 1 and re.fullmatch(r"Error: .*(over the limit|from 1 to).*\n", result.stderr)
