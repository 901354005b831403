"""Nodes that build, combine, load, save and preview banks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io, ui
from torch import Tensor

from ..repg.banks.bank import Bank, load_bank
from ..repg.banks.build import build_bank
from ..repg.banks.choice import BankMaker
from ..repg.banks.combining import join
from ..repg.banks.from_text import bank_from_text
from ..repg.banks.inspection import contact_sheet, describe_bank
from ..repg.encoders import ENCODER_NAMES
from ..repg.imaging.pictures import text_card
from ..repg.settings.guidance import DEFAULT_K, DEFAULT_SELECTION, SELECTIONS, BankOptions
from ..repg.sources import ImageSet, open_images
from ..repg.system.errors import RepgError
from ..repg.system.files import content_hash
from ..repg.system.limits import ENCODER_SIZE, PROTOTYPES_PER_CLASS
from . import folders, host, node_text
from .node import RepGNode, findable
from .wires import ENCODER, PROTOTYPES, WHAT_PROTOTYPES_ARE, EncoderChoice, Prototypes

_DOWNLOAD = "download"
_NO_FOLDER = "(no folder of images in input)"


def _schema(node: type, title: str, description: str, inputs: list[Any], **changes: Any) -> io.Schema:
    options = {"outputs": [prototypes_output()]} | changes
    schema = io.Schema(node.__name__, f"RepG {title}", "RepG/prototypes", inputs, description=description, **options)
    return findable(schema, ["reference bank"])


def prototypes_output() -> Any:
    return PROTOTYPES.Output(
        display_name="prototypes", tooltip="A bank: to guide with, save, preview or score against."
    )


def weights_input() -> Any:
    tooltip = "How often each image is the target, such as 2,1,1. Blank is equally often."
    return io.String.Input("weights", default="", optional=True, tooltip=tooltip)


def encoder_input(default: str = "DINOv2-small") -> Any:
    return ENCODER.Input("encoder", optional=True, tooltip=f"From RepG Load Encoder. Default: {default}.")


def _selection_inputs() -> list[Any]:
    return [
        io.Int.Input(
            "k", default=DEFAULT_K, min=1, max=PROTOTYPES_PER_CLASS, tooltip="The most prototypes for each class."
        ),
        io.Combo.Input(
            "select",
            options=list(SELECTIONS),
            default=DEFAULT_SELECTION,
            tooltip="How they are chosen. kmeans keeps the most variety.",
        ),
        encoder_input(),
    ]


def _build(images: ImageSet, choice: EncoderChoice | None, **options: Any) -> Prototypes:
    choice = choice or EncoderChoice()
    with choice.working(images.is_small) as encoder:
        bank = build_bank(images, encoder, progress=host.progress(), **options)
    return Prototypes(bank, choice.weights, partial(_build, images, **options))


def from_photos(
    photos: Sequence[np.ndarray],
    name: str,
    masks: Sequence[np.ndarray] | None,
    weights: str,
    choice: EncoderChoice | None,
    **selection: Any,
) -> Prototypes:
    """One class, from uint8 pictures of any shapes."""
    images = open_images(photos)
    images.name = name
    return _build(images, choice, photo_weights=weights.strip() or None, photo_masks=masks, **selection)


def _combine(first: Prototypes, second: Prototypes, choice: EncoderChoice | None = None) -> Prototypes:
    """Images are embedded to suit a finished bank, whichever comes first."""
    if choice and first.rebuild:
        first = first.rebuild(choice)
    lead = second if first.rebuild and not second.rebuild else first
    bank = join([first.to_suit(lead).bank, second.to_suit(lead).bank])
    return Prototypes(bank, lead.weights, lead.rebuild and partial(_combine, first, second))


class RepGLoadEncoder(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.Combo.Input(
                "name", options=list(ENCODER_NAMES), tooltip="Downloaded on first use. Only clip reads text."
            ),
            io.String.Input("other_name", default="", tooltip="In place of name: timm:MODEL or open_clip:MODEL/TAG."),
            io.Combo.Input(
                "weights", options=[_DOWNLOAD, *folders.encoder_files()], tooltip="Or a file in models/repg/encoders."
            ),
            io.Int.Input(
                "size", default=0, min=0, max=ENCODER_SIZE, tooltip="The pixels that it looks at. 0 is its default."
            ),
        ]
        output = ENCODER.Output(display_name="encoder", tooltip="For the nodes that build or load prototypes.")
        return _schema(cls, "Load Encoder", "Choose the network that compares images.", inputs, outputs=[output])

    @classmethod
    def run(cls, name: str, other_name: str, weights: str, size: int) -> io.NodeOutput:
        file = None if weights == _DOWNLOAD else folders.pick(weights, folders.encoder_files(), "models/repg")
        choice = EncoderChoice(other_name.strip() or name, size or None, file)
        with choice.working():  # so that a mistake or a download shows on this node
            return io.NodeOutput(choice)


class RepGPrototypesFromImages(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.Image.Input("images", tooltip="Reference images of one subject or style. A few are enough."),
            io.String.Input("class_name", default="reference", tooltip="What to call them, if you combine banks."),
            *_selection_inputs(),
            io.Mask.Input("masks", optional=True, tooltip="White on the part of each image that matters."),
            weights_input(),
        ]
        return _schema(cls, "Prototypes from Images", "Make one class from a batch of reference images.", inputs)

    @classmethod
    def run(
        cls,
        images: Tensor,
        class_name: str,
        encoder: EncoderChoice | None = None,
        weights: str = "",
        masks: Tensor | None = None,
        **selection: Any,
    ) -> io.NodeOutput:
        if not len(images):
            raise RepgError("There is no image. Choose a picture in the node that is connected to images.")
        photos, parts = list(host.pixels_of(images)), None if masks is None else list(host.mask_pixels(masks))
        return io.NodeOutput(
            from_photos(photos, class_name.strip() or "reference", parts, weights, encoder, **selection)
        )


class RepGPrototypesFromFolder(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        tooltip = "A folder or zip in ComfyUI's input folder. Each subfolder is a class."
        inputs = [
            io.Combo.Input("folder", options=[*folders.input_sources()] or [_NO_FOLDER], tooltip=tooltip),
            *_selection_inputs(),
        ]
        return _schema(cls, "Prototypes from Folder", "Make a bank from a folder of reference images.", inputs)

    @classmethod
    def validate_inputs(cls, folder: str) -> bool | str:
        """`run` checks any other name against the list, and says what there is to choose from."""
        return folder != _NO_FOLDER or "Put a folder of images in ComfyUI's input folder, press R, and choose it."

    @classmethod
    def fingerprint_inputs(cls, folder: str, **others: Any) -> Any:
        with folders.kept_inside():
            images = folders.open_input(folder)
            return images.fingerprint, list(images.paths)

    @classmethod
    def run(cls, folder: str, k: int, select: str, encoder: EncoderChoice | None = None) -> io.NodeOutput:
        return io.NodeOutput(_build(folders.open_input(folder), encoder, k=k, select=select))


class RepGPrototypesFromText(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.String.Input("text", multiline=True, tooltip="One class name or prompt on each line."),
            encoder_input("CLIP ViT-B/32"),
        ]
        return _schema(cls, "Prototypes from Text", "Make a bank from words alone, with a CLIP encoder.", inputs)

    @classmethod
    def run(cls, text: str, encoder: EncoderChoice | None = None) -> io.NodeOutput:
        choice = encoder or EncoderChoice("clip")
        with choice.working() as loaded:
            return io.NodeOutput(Prototypes(bank_from_text(text.splitlines(), loaded), choice.weights))


class RepGCombinePrototypes(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [PROTOTYPES.Input(name, tooltip=WHAT_PROTOTYPES_ARE) for name in ("first", "second")]
        return _schema(cls, "Combine Prototypes", "Join two banks. Classes of the same name become one.", inputs)

    @classmethod
    def run(cls, first: Prototypes, second: Prototypes) -> io.NodeOutput:
        return io.NodeOutput(_combine(first, second))


class RepGLoadPrototypes(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.Combo.Input("bank", options=list(folders.banks()), tooltip="A shipped bank, or a file in models/repg."),
            ENCODER.Input(
                "encoder",
                optional=True,
                tooltip="Only for weights from a file. It must be the one that built the bank.",
            ),
        ]
        return _schema(cls, "Load Prototypes", "Load a bank saved here or by the repg command.", inputs)

    @classmethod
    def fingerprint_inputs(cls, bank: str, **others: Any) -> str:
        with folders.kept_inside():
            return content_hash([folders.pick(bank, folders.banks(), "models/repg")])

    @classmethod
    def run(cls, bank: str, encoder: EncoderChoice | None = None) -> io.NodeOutput:
        choice = encoder or EncoderChoice()
        weights = str(choice.weights) if choice.weights else None
        options = BankOptions(encoder=encoder and encoder.name, size=choice.size, encoder_weights=weights)
        loaded = BankMaker(options).make(load_bank(folders.pick(bank, folders.banks(), "models/repg")))
        prototypes = Prototypes(loaded, choice.weights)
        if loaded.encoder.own_weights and not weights:
            raise RepgError(
                f"This bank was built with {loaded.encoder.name} weights from a file. "
                "Choose that file in RepG Load Encoder, and connect it here."
            )
        if encoder:
            with prototypes.encoder.working() as network:
                network.spec.check_fits(loaded.encoder)
        return io.NodeOutput(prototypes)


class RepGSavePrototypes(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            PROTOTYPES.Input("prototypes", tooltip=f"What to save. {WHAT_PROTOTYPES_ARE}"),
            io.String.Input("name", default="my-prototypes", tooltip="The file's name, in models/repg."),
            io.Boolean.Input(
                "thumbnails", default=False, tooltip="Keep small copies of your images in the file, for previews."
            ),
            io.Boolean.Input(
                "overwrite",
                default=False,
                optional=True,
                tooltip="Replace another bank of this name. Otherwise a number is added to the name.",
            ),
        ]
        return _schema(cls, "Save Prototypes", "Save a bank in models/repg.", inputs, outputs=[], is_output_node=True)

    @classmethod
    def fingerprint_inputs(cls, **inputs: Any) -> float:
        return float("nan")  # never cached: the file may have been deleted or replaced

    @classmethod
    def run(cls, prototypes: Prototypes, name: str, thumbnails: bool, overwrite: bool = False) -> io.NodeOutput:
        bank, asked = replace(prototypes.bank, saves_thumbnails=thumbnails), next(folders.bank_destinations(name))
        path = next(path for path in folders.bank_destinations(name) if overwrite or not _holds_another(path, bank))
        bank.save(path)
        why = "" if path == asked else f"\n{asked.name} is another bank.\nTurn on overwrite to replace it."
        node_text.show(f"Saved as {path.name}{why}")
        return io.NodeOutput(ui=ui.PreviewText(path.name))


def _holds_another(path: Path, bank: Bank) -> bool:
    try:
        return path.exists() and load_bank(path).identity != replace(bank, origin=None).identity  # files keep no origin
    except RepgError:
        return True


class RepGPreviewPrototypes(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        outputs = [
            io.Image.Output(display_name="sheet", tooltip="The chosen images, or the summary if the bank keeps none."),
            io.String.Output(display_name="summary", tooltip="Its encoder, classes and how well it separates them."),
        ]
        inputs = [PROTOTYPES.Input("prototypes", tooltip=f"What to look at. {WHAT_PROTOTYPES_ARE}")]
        return _schema(
            cls, "Preview Prototypes", "See what a bank holds.", inputs, outputs=outputs, is_output_node=True
        )

    @classmethod
    def run(cls, prototypes: Prototypes) -> io.NodeOutput:
        bank = prototypes.bank
        summary = "\n".join(f"{heading}: {text}" for heading, text in describe_bank(bank))
        sheet = (
            torch.from_numpy(np.array(text_card(summary) if bank.thumbnails is None else contact_sheet(bank)))[None]
            / 255
        )
        node_text.show(summary)
        return io.NodeOutput(sheet, summary, ui=ui.PreviewImage(sheet, cls=cls))
