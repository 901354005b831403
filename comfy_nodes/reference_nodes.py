"""The common case: reference images in, a guided MODEL out."""

from typing import Any

import folder_paths
import nodes
import numpy as np
import torch
from comfy_api.latest import io
from torch import Tensor

from ..repg.system.errors import RepgError
from . import host
from .guidance_nodes import colour_input, guided_model, guided_output, model_input, strength_input, vae_input
from .node import RepGNode, findable
from .prototype_nodes import encoder_input, from_photos, prototypes_output, weights_input
from .wires import EncoderChoice

_SLOTS = range(1, 5)
_NO_IMAGE = "none"


class RepGReferenceGuidance(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        images = "A reference image of any shape, or a batch of them. It is never cropped."
        inputs = [
            model_input(),
            strength_input(),
            vae_input(),
            *(io.Image.Input(f"image_{n}", optional=True, tooltip=images) for n in _SLOTS),
            *(io.Mask.Input(f"mask_{n}", optional=True, tooltip=f"White where image_{n} matters.") for n in _SLOTS),
            colour_input(),
            weights_input(),
            encoder_input(),
        ]
        schema = io.Schema(
            "RepGReferenceGuidance",
            "Reference Guidance (RepG)",  # the node search puts first what starts with the word
            "RepG",
            inputs,
            [guided_output(), prototypes_output()],
            description="Make any model's pictures resemble a few reference images, with no adapter and no training.",
            not_idempotent=True,  # its MODEL reports to this very node
        )
        return findable(schema, ["representative guidance", "reference", "image prompt", "style", "ipadapter"])

    @classmethod
    def run(
        cls,
        model: Any,
        strength: float,
        vae: Any = None,
        colour: float | None = None,
        weights: str = "",
        encoder: EncoderChoice | None = None,
        **slots: Tensor,
    ) -> io.NodeOutput:
        photos: list[np.ndarray] = []
        masks: list[np.ndarray] = []
        for number in _SLOTS:
            if len(images := slots.get(f"image_{number}", torch.zeros(0))):
                photos += list(host.pixels_of(images))
                masks += _mask_for_each(len(images), slots.get(f"mask_{number}"), number)
            elif len(slots.get(f"mask_{number}", ())):
                raise RepgError(f"mask_{number} has no image. Connect image_{number}, or disconnect the mask.")
        if not photos:
            raise RepgError("There is no reference image. Choose a picture in a node that is connected to image_1.")
        name = f"{len(photos)} reference{'s' * (len(photos) > 1)}"
        any_masked = not all(mask.min() == 255 for mask in masks)
        prototypes = from_photos(photos, name, masks if any_masked else None, weights, encoder, k=len(photos))
        return io.NodeOutput(guided_model(model, prototypes, strength, "resemble", vae=vae, colour=colour), prototypes)


def _mask_for_each(images: int, masks: Tensor | None, number: int) -> list[np.ndarray]:
    pixels = host.mask_pixels(torch.ones(8, 8) if masks is None else masks)
    if len(pixels) not in (1, images):
        raise RepgError(f"mask_{number} has {len(pixels)} masks for {images} images. Give one each, or one for all.")
    return [pixels[index % len(pixels)] for index in range(images)]


class RepGLoadReference(RepGNode):
    """Load Image always holds some picture, so a spare one in a template would count as a reference."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        files = nodes.LoadImage.INPUT_TYPES()["required"]["image"][0]
        tooltip = "Drop a picture on the node. Left at none, it adds no reference."
        return io.Schema(
            "RepGLoadReference",
            "RepG Load Reference",
            "RepG",
            [io.Combo.Input("image", options=[_NO_IMAGE, *files], upload=io.UploadType.image, tooltip=tooltip)],
            [
                io.Image.Output(tooltip="For Reference Guidance (RepG)."),
                io.Mask.Output(tooltip="What you painted in the mask editor."),
            ],
            description="Load Image, but it may be left empty.",
        )

    @classmethod
    def validate_inputs(cls, image: str) -> bool | str:
        found = image == _NO_IMAGE or folder_paths.exists_annotated_filepath(image)
        return found or f"There is no {image} in ComfyUI's input folder. Drop the picture on this node again."

    @classmethod
    def fingerprint_inputs(cls, image: str) -> str:
        return image if image == _NO_IMAGE else nodes.LoadImage.IS_CHANGED(image)

    @classmethod
    def run(cls, image: str) -> io.NodeOutput:
        if image == _NO_IMAGE:
            return io.NodeOutput(torch.zeros(0, 8, 8, 3), torch.zeros(0, 8, 8))
        return io.NodeOutput(*nodes.LoadImage().load_image(image))
