"""Nodes that build, combine, load, save and preview banks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io, ui
from torch import Tensor

from ..repg.banks.bank import load_bank
from ..repg.banks.build import build_bank
from ..repg.banks.combining import join
from ..repg.banks.from_text import bank_from_text
from ..repg.banks.inspection import contact_sheet, describe_bank
from ..repg.encoders import ENCODER_NAMES
from ..repg.imaging.pictures import text_card
from ..repg.settings.guidance import DEFAULT_K, DEFAULT_SELECTION, SELECTIONS
from ..repg.sources import ImageArray, ImageSet
from ..repg.system.errors import RepgError
from ..repg.system.files import content_hash
from ..repg.system.limits import ENCODER_SIZE, PROTOTYPES_PER_CLASS
from . import folders, host
from .wires import ENCODER, PROTOTYPES, EncoderChoice, Prototypes

_DOWNLOAD = "download"


def _schema(node: type, title: str, description: str, inputs: list[Any], **changes: Any) -> io.Schema:
    options = {
        "outputs": [PROTOTYPES.Output(display_name="prototypes", tooltip="A bank, for RepG Guidance.")]
    } | changes
    return io.Schema(node.__name__, f"RepG {title}", "RepG/prototypes", inputs, description=description, **options)


def _encoder_input(default: str = "DINOv2-small") -> Any:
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
        _encoder_input(),
    ]


def _build(images: ImageSet, choice: EncoderChoice | None, **options: Any) -> Prototypes:
    choice = choice or EncoderChoice()
    with choice.working(images.is_small) as encoder:
        bank = build_bank(images, encoder, progress=host.progress(), **options)
    return Prototypes(bank, choice.weights, partial(_build, images, **options))


class RepGLoadEncoder(io.ComfyNode):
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
    def execute(cls, name: str, other_name: str, weights: str, size: int) -> io.NodeOutput:
        file = None if weights == _DOWNLOAD else folders.pick(weights, folders.encoder_files(), "models/repg")
        return io.NodeOutput(EncoderChoice(other_name.strip() or name, size or None, file))


class RepGPrototypesFromImages(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.Image.Input("images", tooltip="Reference images of one subject or style. A few are enough."),
            io.String.Input("class_name", default="reference", tooltip="What to call them, if you combine banks."),
            *_selection_inputs(),
            io.Mask.Input("masks", optional=True, tooltip="White on the part of each image that matters."),
            io.String.Input("weights", default="", optional=True, tooltip="How often each is the target: 2,1,1."),
        ]
        return _schema(cls, "Prototypes from Images", "Make one class from a batch of reference images.", inputs)

    @classmethod
    def execute(
        cls,
        images: Tensor,
        class_name: str,
        encoder: EncoderChoice | None = None,
        weights: str = "",
        masks: Tensor | None = None,
        **selection: Any,
    ) -> io.NodeOutput:
        photos = ImageArray(host.pixels_of(images), name=class_name.strip() or "reference")
        parts = None if masks is None else host.pixels_of(masks.reshape(-1, *masks.shape[-2:], 1))
        return io.NodeOutput(
            _build(photos, encoder, photo_weights=weights.strip() or None, photo_masks=parts, **selection)
        )


class RepGPrototypesFromFolder(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        tooltip = "A folder or zip in ComfyUI's input folder. Each subfolder is a class."
        inputs = [
            io.Combo.Input("folder", options=list(folders.input_sources()), tooltip=tooltip),
            *_selection_inputs(),
        ]
        return _schema(cls, "Prototypes from Folder", "Make a bank from a folder of reference images.", inputs)

    @classmethod
    def fingerprint_inputs(cls, folder: str, **others: Any) -> Any:
        with folders.kept_inside():
            images = folders.open_input(folder)
            return images.fingerprint, list(images.paths)

    @classmethod
    def execute(cls, folder: str, k: int, select: str, encoder: EncoderChoice | None = None) -> io.NodeOutput:
        return io.NodeOutput(_build(folders.open_input(folder), encoder, k=k, select=select))


class RepGPrototypesFromText(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.String.Input("text", multiline=True, tooltip="One class name or prompt on each line."),
            _encoder_input("CLIP ViT-B/32"),
        ]
        return _schema(cls, "Prototypes from Text", "Make a bank from words alone, with a CLIP encoder.", inputs)

    @classmethod
    def execute(cls, text: str, encoder: EncoderChoice | None = None) -> io.NodeOutput:
        choice = encoder or EncoderChoice("clip")
        with choice.working() as loaded:
            return io.NodeOutput(Prototypes(bank_from_text(text.splitlines(), loaded), choice.weights))


class RepGCombinePrototypes(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            PROTOTYPES.Input(name, tooltip="A bank, or prototypes from images, which are embedded to suit it.")
            for name in ("first", "second")
        ]
        return _schema(cls, "Combine Prototypes", "Join two banks. Classes of the same name become one.", inputs)

    @classmethod
    def execute(cls, first: Prototypes, second: Prototypes) -> io.NodeOutput:
        # Images are embedded to suit a finished bank, whichever comes first.
        lead = second if first.rebuild and not second.rebuild else first
        return io.NodeOutput(Prototypes(join([first.to_suit(lead), second.to_suit(lead)]), lead.weights))


class RepGLoadPrototypes(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.Combo.Input("bank", options=list(folders.banks()), tooltip="A shipped bank, or a file in models/repg."),
            _encoder_input("the one that the bank names"),
        ]
        return _schema(cls, "Load Prototypes", "Load a bank saved here or by the repg command.", inputs)

    @classmethod
    def fingerprint_inputs(cls, bank: str, **others: Any) -> str:
        with folders.kept_inside():
            return content_hash([folders.pick(bank, folders.banks(), "models/repg")])

    @classmethod
    def execute(cls, bank: str, encoder: EncoderChoice | None = None) -> io.NodeOutput:
        return io.NodeOutput(
            Prototypes(
                load_bank(folders.pick(bank, folders.banks(), "models/repg")), encoder.weights if encoder else None
            )
        )


class RepGSavePrototypes(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            PROTOTYPES.Input("prototypes", tooltip="The bank to save."),
            io.String.Input(
                "name", default="my-prototypes", tooltip="If another bank has this name, a number is added."
            ),
            io.Boolean.Input(
                "thumbnails", default=False, tooltip="Keep small copies of your images in the file, for previews."
            ),
        ]
        return _schema(cls, "Save Prototypes", "Save a bank in models/repg.", inputs, outputs=[], is_output_node=True)

    @classmethod
    def execute(cls, prototypes: Prototypes, name: str, thumbnails: bool) -> io.NodeOutput:
        bank = replace(prototypes.bank, saves_thumbnails=thumbnails)

        def holds_another(path: Any) -> bool:
            try:
                return bool(path.exists() and load_bank(path).identity != bank.identity)
            except RepgError:
                return True

        path = next(path for path in folders.bank_destinations(name) if not holds_another(path))
        bank.save(path)
        return io.NodeOutput(ui=ui.PreviewText(path.name))


class RepGPreviewPrototypes(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        outputs = [
            io.Image.Output(display_name="sheet", tooltip="The chosen images, or the summary if the bank keeps none."),
            io.String.Output(display_name="summary", tooltip="Its encoder, classes and how well it separates them."),
        ]
        inputs = [PROTOTYPES.Input("prototypes", tooltip="The bank to look at.")]
        return _schema(
            cls, "Preview Prototypes", "See what a bank holds.", inputs, outputs=outputs, is_output_node=True
        )

    @classmethod
    def execute(cls, prototypes: Prototypes) -> io.NodeOutput:
        bank = prototypes.bank
        summary = "\n".join(f"{heading}: {text}" for heading, text in describe_bank(bank))
        sheet = (
            torch.from_numpy(np.array(text_card(summary) if bank.thumbnails is None else contact_sheet(bank)))[None]
            / 255
        )
        return io.NodeOutput(sheet, summary, ui=ui.PreviewImage(sheet, cls=cls))
