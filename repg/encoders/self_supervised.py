"""The paper's encoders: ResNet-50s whose feature is the output of their projection head."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torchvision.models import resnet50

from ..system.weights import download, load_strictly, read_checkpoint, weights_hash
from .encoder import Backbone


def _hidden(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]


class _Release(NamedTuple):
    path: str
    prefix: str  # training checkpoints also hold momentum encoders, predictors and queues
    head: Callable[[], list[nn.Module]]
    md5: str | None = None  # its start, where the makers publish it

    @property
    def url(self) -> str:
        return f"https://dl.fbaipublicfiles.com/{self.path}"


RELEASES = {
    "mocov2": _Release(
        "moco/moco_checkpoints/moco_v2_800ep/moco_v2_800ep_pretrain.pth.tar",
        "encoder_q.",
        lambda: [nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 128)],
        "a04e12f8",
    ),
    "mocov3": _Release(
        "moco-v3/r-50-1000ep/r-50-1000ep.pth.tar",
        "base_encoder.",
        lambda: [*_hidden(2048, 4096), nn.Linear(4096, 256, bias=False), nn.BatchNorm1d(256, affine=False)],
    ),
    "simsiam": _Release(
        "simsiam/models/100ep/pretrain/checkpoint_0099.pth.tar",
        "encoder.",
        lambda: [*_hidden(2048, 2048), *_hidden(2048, 2048), nn.Linear(2048, 2048), nn.BatchNorm1d(2048, affine=False)],
    ),
}


def load(name: str, size: int | None, small_images: bool, file: str | None) -> Backbone:
    release = RELEASES[name]
    stored = read_checkpoint(file or download(release.url, release.md5))
    weights = {key.removeprefix(release.prefix): v for key, v in stored.items() if key.startswith(release.prefix)}
    with torch.device("meta"):
        network = resnet50()
        network.fc = nn.Sequential(*release.head())
    load_strictly(network, weights, name)
    return Backbone(network, size or (64 if small_images else 256), weights_hash(weights.values()), random_crop=True)
