"""What a CPU can prove of other devices. benchmarks/gpu.py runs the rest on a GPU."""

import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import full_size
import numpy as np
import pytest
import torch
from helpers import GOLDEN, ROOT, picture, pixels, tiny_vae
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import repg
from repg.models.pipeline_placement import choose_offload, weight_bytes
from repg.runs import denoisers
from repg.system.hardware import default_precision

aten = torch.ops.aten


class StrictAsCuda(TorchDispatchMode):
    """The meta device stands in for a GPU. It has no values, so whatever is read back from it is made up."""

    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return operation(*args, **kwargs)
        self.used.add(operation.overloadpacket)
        if operation is aten._local_scalar_dense.default:
            return True
        if operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return (torch.rand(args[0].shape) + 1).to(kwargs.get("dtype") or args[0].dtype)
        # CUDA, too, takes single numbers and indexes from the CPU.
        may_mix = operation is aten.copy_.default or (operation is aten.index.Tensor and args[0].is_meta)
        assert may_mix or all(t.is_meta or t.ndim == 0 for t in tensors), f"{operation} mixes devices"
        return operation(*args, **kwargs)


def sample_on_meta(settings, folder):
    with StrictAsCuda() as mode:
        repg.sample(replace(settings, device="meta", seeds="0-1", steps=4), folder)
    assert aten.convolution_backward in mode.used


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": "all", "mask": picture(0)},
        pytest.param({"control": True}, marks=pytest.mark.slow),
        pytest.param({"rule": "authors", "negatives": [picture(1)]}, marks=pytest.mark.slow),
        pytest.param({"classes": "red", "aim": "resemble"}, marks=pytest.mark.slow),
    ],
)
def test_no_tensor_is_left_on_the_cpu(tiny, tmp_path, monkeypatch, changes):
    monkeypatch.setenv("REPG_CACHE", str(tmp_path / "cache"))
    sample_on_meta(tiny.settings(**changes), tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["fitted", "full"])
def test_no_tensor_of_a_latent_model_is_left_on_the_cpu(tiny, tmp_path, monkeypatch, decoder):
    monkeypatch.setenv("REPG_CACHE", str(tmp_path / "cache"))
    tiny_vae().save_pretrained(tmp_path / "vae")
    model = {"pixel": None, "latent": GOLDEN / "dit.safetensors", "vae": tmp_path / "vae", "decoder": decoder}
    sample_on_meta(tiny.settings(target="red", aim="steer", classes="0", **model), tmp_path / "run")


@pytest.mark.slow
def test_no_tensor_of_a_flow_or_of_apg_is_left_on_the_cpu(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("REPG_CACHE", str(tmp_path / "cache"))
    tiny_vae().save_pretrained(tmp_path / "vae")
    model = {"pixel": None, "latent": GOLDEN / "repa.safetensors", "vae": tmp_path / "vae", "sampler": "heun"}
    sample_on_meta(tiny.settings(target="red", classes="0", apg=True, apg_norm=5, **model), tmp_path / "run")


def test_a_tensor_on_the_wrong_device_would_be_caught(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("repg.runs.sampler_generator.upload", lambda values, device: values)
    settings = tiny.settings(pixel=GOLDEN / "adm-new.safetensors", strength=0)
    with pytest.raises(AssertionError, match="mixes devices"):
        sample_on_meta(settings, tmp_path)


def pretend_card(monkeypatch, major, architecture=None):
    card = SimpleNamespace(major=major, gcnArchName=architecture)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.version, "hip", architecture and "6.2")
    return torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("major", "architecture", "precision"),
    [
        (9, "gfx906:sramecc+:xnack-", "float32"),
        (10, "gfx1030", "float32"),
        (9, "gfx90a:sramecc+:xnack-", "bfloat16"),
        (11, "gfx1100", "bfloat16"),
        (7, None, "float32"),
    ],
)
def test_only_cards_that_have_bfloat16_get_it(monkeypatch, major, architecture, precision):
    assert default_precision(pretend_card(monkeypatch, major, architecture), large=False) == precision


def test_nothing_is_channels_last_on_mps(monkeypatch):
    to, mac = torch.Tensor.to, repg.Hardware(torch.device("mps"), torch.float32)
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, *rest, **options: to(self, "cpu", *rest, **options))
    images = torch.zeros(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert mac.feed(images).is_contiguous() and mac.place(torch.nn.Conv2d(3, 4, 3)).weight.is_contiguous()


# The CUDA major version, or None on a Mac; and the bytes that are free once the driver has taken its share.
CARDS = {
    "RTX 4060, 8 GB": (8, 7.5e9),
    "T4, 16 GB": (7, 15.5e9),
    "RTX 4090, 24 GB": (8, 24.5e9),
    "A100, 40 GB": (8, 41.5e9),
    "Mac, 16 GB": (None, 11.4e9),
}
MODELS = {
    "SD 1.5": full_size.sd15_parts,
    "SDXL": full_size.sdxl_parts,
    "SD3 Medium": full_size.sd3_parts,
    "Flux.1 dev": full_size.flux_parts,
}


@pytest.mark.slow
def test_the_table_of_cards_is_what_repg_chooses(monkeypatch):
    devices = [(major, free) for major, free in CARDS.values()]
    precisions = [
        default_precision(pretend_card(monkeypatch, major) if major else torch.device("mps"), large=True)
        for major, _ in devices
    ]
    rows = [["Model", "Weights", "Largest part", *CARDS], ["Free memory", "", ""], ["Precision", "", "", *precisions]]
    rows[1] += [f"{free / 1e9:.1f} GB" for _, free in devices]
    for name, parts in MODELS.items():
        with torch.device("meta"):
            sizes = [weight_bytes(part.half()) for part in parts()]
        gigabytes = [f"{size / 1e9:.1f} GB" for size in (sum(sizes), max(sizes))]
        rows.append([name, *gigabytes, *(choose_offload(sizes, free) for _, free in devices)])
    page = re.sub(" +", " ", (ROOT / "docs/pipelines.md").read_text()).splitlines()
    lines = [re.sub(" +", " ", f"| {' | '.join(row)} |") for row in rows]
    assert not [line for line in lines if line not in page], "\n".join(lines)


@pytest.mark.slow
def test_with_no_compiler_only_a_run_that_asked_for_one_stops(tiny, tmp_path, cli, monkeypatch):
    def no_compiler(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda network, mode, dynamic: compile_(network, backend=no_compiler))
    cli("sample", *tiny.sample_flags, "--no-compile", "-o", tmp_path / "plain")
    monkeypatch.setattr(denoisers, "_wants_compiling", lambda plan: True)  # as for a long run on CUDA
    assert cli("sample", *tiny.sample_flags, "-o", tmp_path / "long").err.count("going on without it") == 1
    assert np.array_equal(*(pixels(repg.Run(tmp_path / name)) for name in ("plain", "long")))
    assert "Leave --compile out" in cli("sample", *tiny.sample_flags, "--compile", "-o", tmp_path / "x", fails=True).err


@pytest.mark.slow
def test_the_gpu_command_in_its_small_form(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--small"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "--offload sequential" in result.stdout, result.stdout + result.stderr
