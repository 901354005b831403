"""Runs the commands and code that the docs show, on tiny stand-ins and with fewer seeds and steps."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
import tiny_pipelines
import torch
from helpers import GOLDEN, ROOT, make_classes, manifest_weights, picture, randomised, tiny_vae
from safetensors.torch import load_file

from repg.encoders.self_supervised import RELEASES
from repg.labels.classes import imagenet_classes
from repg.metrics.inception import URL_INCEPTION_V3
from repg.models import catalogue, original_files
from repg.system import weights

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def save_adm(path, golden, size, **changes):
    """A golden network, stretched to ImageNet's classes and to this size."""
    tensors = load_file(GOLDEN / f"{golden}.safetensors") | changes
    for key in [key for key in tensors if key.startswith(("label_emb", "out.2.c_proj"))]:
        tensors[key] = None if tensors[key] is None else torch.cat([tensors[key]] * 100)
    torch.save(tensors, path)
    settings = json.loads((GOLDEN / f"{golden}.json").read_text())
    path.with_suffix(".json").write_text(json.dumps(settings | {"model": settings["model"] | {"image_size": size}}))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, random_inception, tiny):
    from diffusers import DDIMScheduler, DDPMPipeline, DiTPipeline, DiTTransformer2DModel

    root, urls = tmp_path_factory.mktemp("stand-ins"), catalogue.RELEASED_FILES
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPG_CACHE", str(root / "cache"))
        shutil.copy(random_inception, weights.download_path(URL_INCEPTION_V3))
        for name, manifest in {"mocov2": "mocov2", "mocov3": "mocov3-r50", "simsiam": "simsiam"}.items():
            torch.save(randomised(manifest_weights(manifest, "cpu")), weights.download_path(RELEASES[name].url))
        no_labels = {"label_emb.weight": None}
        save_adm(weights.download_path(urls["adm-64"]), "adm-new", 64)
        save_adm(root / "64x64_diffusion_unc.pt", "adm-new", 64, **no_labels)
        save_adm(weights.download_path(urls["iddpm-64"]), "iddpm", 16)
        save_adm(weights.download_path(urls["adm-256"]), "adm-legacy", 16)
        save_adm(weights.download_path(urls["adm-256-uncond"]), "adm-legacy", 16, **no_labels)
        classifier = weights.download_path(urls["adm-64"].replace("diffusion.pt", "classifier.pt"))
        save_adm(classifier, "adm-classifier", 64, **{"out.2.positional_embedding": torch.zeros(64, 257)})
        torch.save(load_file(GOLDEN / "dit.safetensors"), dit := weights.download_path(urls["dit-xl-256"]))
        shutil.copy(GOLDEN / "dit.json", dit.with_suffix(".json"))

        transformer = DiTTransformer2DModel(num_attention_heads=1, attention_head_dim=8, num_layers=1, sample_size=8)
        DiTPipeline(transformer, tiny_vae(), DDIMScheduler()).save_pretrained(root / "dit")
        (pixel := DDPMPipeline.from_pretrained(tiny.model)).unet.register_to_config(sample_size=32)
        pixel.save_pretrained(root / "cifar10")
        tiny_pipelines.make("sdxl").save_pretrained(root / "stabilityai/stable-diffusion-xl-base-1.0")
        patch.setattr(original_files, "DIT_VAE", str(root / "dit/vae"))
        for name in ("dit", "cifar10"):
            patch.setitem(catalogue.HUB_MODELS, name, str(root / name))

        make_classes(root / "photos", 3, 32)
        shutil.copytree(root / "photos/red", root / "my-dog")
        make_classes(root / "imagenet/train", 16, 80, names=imagenet_classes()[:2])
        np.savez(root / "test.npz", np.stack([picture(i, 32) for i in range(20)]), np.arange(20) % 10)
        np.savez(root / "VIRTUAL_imagenet64_labeled.npz", np.stack([picture(i, 64) for i in range(6)]))
        np.savez(root / "IM_ls_w2v.npz", np.eye(1000) + 0.01)
        patch.chdir(root)
        yield root


@pytest.mark.slow
@pytest.mark.parametrize("name", ["README.md", "docs/cli.md", "docs/compare.md", "docs/paper.md"])
def test_commands(stand_ins, cli, tiny_clip, name):
    lines = [line for block in blocks(ROOT / name, "bash") for line in block.splitlines() if line.startswith("repg ")]
    assert lines
    for line in lines:
        line = line.replace("--encoder clip", "--encoder {} --encoder-weights {}".format(*tiny_clip))
        line = re.sub(r"(--vary (?:k|strength)=[\d.]+),\S+", r"\1", line)  # one number of a sweep stands for all
        arguments = shlex.split(line.replace("dinov2-large", "resnet18.a1_in1k"))[1:]
        if arguments[0] in ("sample", "compare") and not arguments[1].startswith("runs/"):
            arguments += ["--seeds", "0-3", "--steps", "4", *["--class", "0", "--class", "1"] * ("--preset" in line)]
        assert cli(*arguments).out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["README.md", "docs/python.md", "docs/own-model.md"])
def test_code(stand_ins, name):
    namespace = {}
    for block in blocks(ROOT / name, "python"):
        exec(block, namespace)
    assert namespace["run"].grid.exists()


def test_every_page_with_commands_is_run_and_every_link_leads_somewhere():
    shown = {page.name for page in PAGES if blocks(page, "bash") or blocks(page, "python")}
    assert shown == {"README.md", "cli.md", "compare.md", "own-model.md", "paper.md", "python.md"}
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, anchor)
