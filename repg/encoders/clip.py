"""Any open_clip model. These also embed text, so a bank can be made from words."""

import torch
from torch import Tensor

from ..system.errors import RepgError, explained
from ..system.files import hub_cache
from ..system.hub import cached_file, hashes_checked
from ..system.weights import downloading, load_strictly, read_checkpoint
from .encoder import Backbone
from .timm_models import trained_weights_hash


def load(name: str, size: int | None, small_images: bool, file: str | None) -> Backbone:
    with explained("open_clip is not installed", "Run: pip install open_clip_torch"):
        import open_clip

    architecture, _, tag = name.removeprefix("open_clip:").partition("/")
    known = architecture in open_clip.list_models()
    release = open_clip.get_pretrained_cfg(architecture, tag) if known else {}
    if not known or not (release or (file and not tag)):
        raise RepgError(
            f"There is no encoder {name!r}. Give a pair from open_clip.list_pretrained(): open_clip:ViT-B-32/openai."
        )
    repository = release.get("hf_hub", "").rpartition("/")[0]
    cached = repository and cached_file(repository, "open_clip_model.safetensors")  # open_clip would ask the hub first
    with downloading(f"the open_clip model {architecture}/{tag}"), hashes_checked(repository):
        model = open_clip.create_model(
            architecture,
            pretrained=None if file else str(cached or tag),
            force_quick_gelu=release.get("quick_gelu", False),  # open_clip only warns when this does not match
            force_image_size=size,
            cache_dir=hub_cache(),
        ).eval()
    if file:
        load_strictly(model, read_checkpoint(file), name)

    @torch.no_grad()
    def embed_text(texts: list[str]) -> Tensor:
        with downloading(f"the tokenizer of {architecture}"):
            tokenizer = open_clip.get_tokenizer(architecture, cache_dir=hub_cache())
        return torch.cat([model.encode_text(tokens) for tokens in tokenizer(texts).split(64)]).float()

    preprocessing = open_clip.get_model_preprocess_cfg(model) | release
    side = model.visual.image_size
    return Backbone(
        model.visual,
        side if isinstance(side, int) else side[0],
        trained_weights_hash(model.visual),
        tuple(preprocessing["mean"]),
        tuple(preprocessing["std"]),
        embed_text=embed_text,
    )
