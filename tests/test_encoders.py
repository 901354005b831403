import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import manifest_weights, picture, randomised
from PIL import Image
from torchvision.models import resnet50

import repg
from repg.encoders.damping import damped_backward
from repg.encoders.extractor import EncoderExtractor
from repg.imaging.resizing import resize

CPU = repg.Hardware.choose("cpu", "float32")
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def test_dinov2_matches_its_publishers_implementation():
    from transformers import Dinov2Model

    images = torch.rand(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    expected = Dinov2Model.from_pretrained("facebook/dinov2-small")((images - MEAN) / STD).pooler_output
    assert torch.allclose(repg.load_encoder(hardware=CPU)(2 * images - 1), expected, atol=1e-3)


@pytest.mark.parametrize("size", [(7, 11), (50, 90)])
def test_resize_matches_pillow(size):
    image = np.random.default_rng(0).random((20, 30), np.float32)
    expected = np.asarray(Image.fromarray(image).resize(size[::-1], Image.BICUBIC))
    assert np.allclose(resize(torch.from_numpy(image)[None, None], *size)[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(("size", "tolerance"), [(24, 1e-5), (90, 2e-2)])  # large images are shrunk in 8 bits
def test_building_and_guiding_see_the_same_features(tiny, size, tolerance):
    image = np.asarray(picture(0, size))[None]
    bank = repg.build_bank(repg.ImageArray(image), tiny.encoder, select="closest")
    guiding = tiny.encoder(torch.tensor(image, device=tiny.encoder.hardware.device).permute(0, 3, 1, 2) / 127.5 - 1)
    assert torch.allclose(bank.prototypes, guiding.cpu(), atol=tolerance)


def head_by_hand(name, w, x):
    def linear(x, i):
        return F.linear(x, w[f"fc.{i}.weight"], w.get(f"fc.{i}.bias"))

    def norm(x, i):
        return F.batch_norm(
            x, w[f"fc.{i}.running_mean"], w[f"fc.{i}.running_var"], w.get(f"fc.{i}.weight"), w.get(f"fc.{i}.bias")
        )

    if name == "mocov2":
        return linear(linear(x, 0).relu(), 2)
    hidden = norm(linear(norm(linear(x, 0), 1).relu(), 3), 4)
    return hidden if name == "mocov3" else norm(linear(hidden.relu(), 6), 7)


@pytest.mark.parametrize(
    ("name", "manifest", "prefix", "width"),
    [
        ("mocov2", "mocov2", "module.encoder_q.", 128),
        ("mocov3", "mocov3-r50", "module.base_encoder.", 256),
        ("simsiam", "simsiam", "module.encoder.", 2048),
    ],
)
def test_the_papers_encoders(tmp_path, name, manifest, prefix, width):
    stored = randomised(manifest_weights(manifest, "cpu"))
    torch.save(
        {"epoch": 800, "arch": "resnet50", "state_dict": stored},
        tmp_path / "a.pth.tar",
        _use_new_zipfile_serialization=name != "mocov2",
    )
    encoder = repg.load_encoder(name, 64, tmp_path / "a.pth.tar", CPU)

    weights = {key.removeprefix(prefix): value for key, value in stored.items() if key.startswith(prefix)}
    trunk = resnet50().eval()
    trunk.fc = torch.nn.Identity()
    trunk.load_state_dict({key: value for key, value in weights.items() if not key.startswith("fc.")})
    images = torch.rand(2, 3, 64, 64)
    assert encoder.width == width
    assert torch.allclose(encoder(2 * images - 1), head_by_hand(name, weights, trunk((images - MEAN) / STD)), atol=1e-4)

    crops = [EncoderExtractor(encoder).load(repg.ImageArray(np.asarray(picture(0, 300))[None]), 0) for _ in range(2)]
    assert crops[0].shape == (64, 64, 3) and np.array_equal(*crops)


def test_moco_with_or_without_module_prefix_but_never_in_part(tmp_path):
    stored = {key.removeprefix("module."): value for key, value in manifest_weights("mocov2", "cpu").items()}
    torch.save({"state_dict": stored | {"queue": torch.zeros(1)}}, tmp_path / "a.pt")
    assert repg.load_encoder("mocov2", 64, tmp_path / "a.pt", CPU).width == 128
    with pytest.raises(repg.RepgError, match="do not fit mocov3"):
        repg.load_encoder("mocov3", 64, tmp_path / "a.pt", CPU)


def test_openai_clip_gets_quick_gelu_and_its_own_statistics(monkeypatch, tiny_clip):
    import open_clip

    monkeypatch.setitem(
        open_clip.pretrained._PRETRAINED, "ViT-S-32-alt", {"openai": open_clip.get_pretrained_cfg("ViT-B-32", "openai")}
    )
    encoder = repg.load_encoder(f"{tiny_clip[0]}/openai", weights=tiny_clip[1], hardware=CPU)
    assert encoder.spec.mean == (0.48145466, 0.4578275, 0.40821073)
    assert "QuickGELU" in {type(module).__name__ for module in encoder.modules()}


@pytest.mark.parametrize("family", ["test_vit", "test_resnet", "test_convnext", "clip"])
def test_damping_changes_only_the_backward_pass(family, tiny_clip):
    import timm

    torch.manual_seed(0)
    network = (
        repg.load_encoder(tiny_clip[0], None, tiny_clip[1], CPU).network
        if family == "clip"
        else timm.create_model(family).eval()
    )
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)  # some branches start at zero
    x = torch.randn(1, 3, *[224 if family == "clip" else 160] * 2, requires_grad=True)
    with damped_backward(network, 0.5):
        damped = network(x)
    plain = network(x)
    assert torch.equal(damped, plain)
    assert not torch.allclose(
        *(torch.autograd.grad(output[0, 0], x)[0] for output in (damped, plain)), rtol=1e-2, atol=0
    )
