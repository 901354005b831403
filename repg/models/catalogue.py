"""Models by name, hub id, folder or file."""

import difflib
import re
from dataclasses import replace
from pathlib import Path

import torch

from ..labels.classes import CIFAR10, imagenet_classes
from ..settings.run import MODEL_NAMES, Settings
from ..system.errors import RepgError
from ..system.files import StrPath
from ..system.hardware import Hardware
from ..system.weights import download
from . import diffusers_models, original_files, pipeline_files
from .adm_classifier import NoisyClassifier
from .model import Model, ModelCard, Process

_OPENAI = "https://openaipublic.blob.core.windows.net/diffusion"
_DROPBOX = "https://www.dl.dropboxusercontent.com/scl/fi"
_ADM_SIZES = (64, 128, 256, 512)
_FILE_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors")  # a mistyped path is not sent to the hub

HUB_MODELS = {"cifar10": "google/ddpm-cifar10-32", "dit": "facebook/DiT-XL-2-256", "dit-512": "facebook/DiT-XL-2-512"}
RELEASED_FILES = {
    **{f"adm-{n}": f"{_OPENAI}/jul-2021/{n}x{n}_diffusion.pt" for n in _ADM_SIZES},
    "adm-256-uncond": f"{_OPENAI}/jul-2021/256x256_diffusion_uncond.pt",
    "iddpm-64": f"{_OPENAI}/march-2021/imagenet64_cond_270M_250K.pt",
    **{f"dit-xl-{n}": f"https://dl.fbaipublicfiles.com/DiT/models/DiT-XL-2-{n}x{n}.pt" for n in (256, 512)},
    "sit-xl-256": f"{_DROPBOX}/as9oeomcbub47de5g4be0/SiT-XL-2-256.pt?rlkey=uxzxmpicu46coq3msb17b9ofa&dl=0",
    "repa-xl-256": f"{_DROPBOX}/cxedbs4da5ugjq5wg3zrg/last.pt?rlkey=8otgrdkno0nd89po3dpwngwcc&st=apcc645o&dl=0",
}


def load_model(source: StrPath = "cifar10", vae: str | None = None, hardware: Hardware | None = None) -> Model:
    """One of the models that --pixel and --latent take, to call or to wrap."""
    card = find_model(Settings(pixel=source).pixel, vae)
    if card.takes_prompts:
        raise RepgError(f"{card.name} is a text-to-image pipeline. Load it with diffusers, for repg.guided().")
    return replace(card.load(hardware or Hardware.choose()), name=card.name, classes=card.classes, card=card)


def describe_own(model: object, device: torch.device) -> ModelCard:
    """The card of a model that the user made in Python."""
    if not isinstance(model, Model):
        raise RepgError(f"A {type(model).__name__} is not a model. Give repg.Model(denoiser, shape), or a name.")
    classes, size = tuple(model.classes), model.image_size(device)
    facts = model.name, model.fingerprint(device), model.vae is not None, classes, lambda hardware: model
    card = ModelCard(*facts, bank=_bank_for(classes), image_size=size, has_null_label=model.null_label is not None)
    if known := model.card:
        card = replace(card, bank=known.bank, steps=known.steps, solver_steps=known.solver_steps, cfg=known.cfg)
    return replace(card, process="flow" if model.flow_shift else known.process if known else card.process)


def find_model(source: str, vae: str | None = None) -> ModelCard:
    """Describe a model without loading its weights. Catalogue names win over local paths: write ./dit for a folder."""
    source = next((name for name, repository in HUB_MODELS.items() if source == repository), source)
    if source in MODEL_NAMES:
        return _catalogued(source, vae)
    path = Path(source).expanduser()
    if path.is_file() and pipeline_files.is_checkpoint(path):
        card = pipeline_files.describe_checkpoint(path, vae)
    elif path.is_file():
        card = original_files.describe(path, vae)
    elif path.is_dir() or (re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and path.suffix not in _FILE_SUFFIXES):
        card = diffusers_models.describe(str(path) if path.is_dir() else source, vae)
    else:
        near = difflib.get_close_matches(source, MODEL_NAMES, n=3) or MODEL_NAMES
        raise RepgError(f"There is no model {source!r}. Give a hub id, a folder, a file or one of: {', '.join(near)}.")
    return replace(card, bank=_bank_for(card.classes))


def _bank_for(classes: tuple[str, ...]) -> str | None:
    return {CIFAR10: "cifar10", imagenet_classes(): "imagenet"}.get(classes)


def _catalogued(name: str, vae: str | None) -> ModelCard:
    family = name.partition("-")[0]

    def load(hardware: Hardware) -> Model:
        if name in HUB_MODELS:
            return diffusers_models.describe(HUB_MODELS[name], vae).load(hardware)
        return original_files.load(download(RELEASED_FILES[name]), family, vae, hardware)

    if name == "cifar10":
        return ModelCard(name, name, False, (), load, bank="cifar10", steps=25, solver_steps=15, image_size=(32, 32))
    process: Process = "flow" if family in ("sit", "repa") else "ddpm"
    latent = family == "dit" or process == "flow"
    classes = () if name.endswith("uncond") else imagenet_classes()
    side = next(map(int, re.findall(r"\d+", name)), 256)
    return ModelCard(
        name,
        name,
        latent,
        classes,
        load,
        bank="imagenet",
        cfg=1.5 if latent else 1,
        image_size=(side, side),
        process=process,
    )


def load_classifier(file: str | None, size: int, hardware: Hardware) -> NoisyClassifier:
    """The classifier in `file`, or OpenAI's for images of this size."""
    if file is None and size not in _ADM_SIZES:
        raise RepgError(f"No noisy classifier was released for {size} px. Give one with --classifier.")
    path = Path(file) if file else download(f"{_OPENAI}/jul-2021/{size}x{size}_classifier.pt")
    classifier = original_files.load_classifier(path, hardware)
    if classifier.size != size:
        raise RepgError(f"The classifier is for {classifier.size} px and the model for {size} px. Give one that fits.")
    return classifier
