"""repg's own models (CIFAR-10, ADM, DiT, SiT) as a MODEL for the stock KSampler."""

from typing import Any

import comfy.conds
import comfy.latent_formats
import comfy.model_base
import comfy.sd
import comfy.supported_models_base
import torch
from comfy import model_management
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io
from torch import Tensor, nn

from ..repg.labels.classes import EVERY_CLASS, ClassList
from ..repg.models import Model, find_model
from ..repg.settings.run import MODEL_NAMES
from ..repg.system.errors import RepgError
from . import folders, host
from .node import RepGNode
from .sampler_hook import turns

_LABEL = "repg_label"


class _Pixels(comfy.latent_formats.LatentFormat):
    latent_channels, spacial_downscale_ratio = 3, 1

    def __init__(self) -> None:
        self.latent_rgb_factors = torch.eye(3).tolist()


class _NoisePredictor(nn.Module):
    dtype = torch.float32  # of its input; the model casts to its own
    sigma = 1.0  # of the present call

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.network = model, model.denoiser.network  # type: ignore[attr-defined]  # as a child, ComfyUI can move and free it

    def forward(self, x: Tensor, timesteps: Tensor, y: Tensor | None = None, **unused: Any) -> Tensor:
        if x.shape[1:] != self.model.shape:
            side = max(self.model.image_size(x.device))
            raise RepgError(f"This model draws {side}x{side} images. Use the latent from RepG Load Model.")
        x = x * (1 + self.sigma**2) ** 0.5
        return (x - self.model(x, self.sigma, None if y is None else y.long())) / self.sigma


class RepGModel(comfy.model_base.BaseModel):
    def __init__(self, model: Model, classes: tuple[str, ...]) -> None:
        config = comfy.supported_models_base.BASE({"disable_unet_model_creation": True})
        config.latent_format = (
            comfy.latent_formats.SD15(model.vae.network.config.scaling_factor) if model.vae else _Pixels()
        )
        super().__init__(config)
        self.diffusion_model, self.classes, self.null_label = _NoisePredictor(model), classes, model.null_label
        # ComfyUI's own "linear" schedule is a different one.
        self.model_sampling.set_sigmas(torch.from_numpy(model.sigmas.copy()))

    def _apply_model(self, x: Tensor, sigma: Tensor, *args: Any, **conditions: Any) -> Tensor:
        self.diffusion_model.sigma = float(sigma[0])  # ComfyUI would round it to a timestep
        return super()._apply_model(x, sigma, *args, **conditions)

    def extra_conds(self, **given: Any) -> dict[str, Any]:
        if not self.classes:
            return {}
        if given.get(_LABEL) is None:
            raise RepgError("This model is conditioned on a class, not on text. Use RepG Class Conditioning.")
        labels = [given[_LABEL][turn % len(given[_LABEL])] for turn in turns(given.get("seed"), len(given["noise"]))]
        return {"y": comfy.conds.CONDRegular(torch.tensor(labels))}


class RepGLoadModel(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            "RepGLoadModel",
            "RepG Load Model",
            "RepG/models",
            description="Load the CIFAR-10 model or one of the paper's, for the stock KSampler.",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=[*MODEL_NAMES, *folders.denoisers()],
                    tooltip="Downloaded on first use, or in models/repg/denoisers.",
                ),
                io.Int.Input("batch_size", default=4, min=1, max=4096, tooltip="The images in the empty latent."),
            ],
            outputs=[
                io.Model.Output(tooltip="For RepG Guidance or a sampler."),
                io.Vae.Output(tooltip="For VAE Decode; a pixel model's does nothing."),
                io.Latent.Output(tooltip="An empty latent of the model's size."),
            ],
        )

    @classmethod
    def run(cls, name: str, batch_size: int) -> io.NodeOutput:
        card = find_model(name if name in MODEL_NAMES else str(folders.pick(name, folders.denoisers(), "models/repg")))
        if card.takes_prompts:
            raise RepgError(f"{name} is a text-to-image pipeline. Load it with ComfyUI's own checkpoint loader.")
        model = card.load(host.hardware())
        weights = model.vae.network.to("cpu").state_dict() if model.vae else {"pixel_space_vae": torch.tensor(1.0)}
        offload = model_management.unet_offload_device()
        patcher = ModelPatcher(RepGModel(model, card.classes).to(offload), host.hardware().device, offload)
        return io.NodeOutput(patcher, comfy.sd.VAE(sd=weights), {"samples": torch.zeros(batch_size, *model.shape)})


class RepGClassConditioning(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            "RepGClassConditioning",
            "RepG Class Conditioning",
            "RepG/models",
            description="Tell a model from RepG Load Model which class to draw.",
            inputs=[
                io.Model.Input("model", tooltip="From RepG Load Model."),
                io.String.Input(
                    "class_name", default="", tooltip="A name, index or WordNet id. Blank draws each class in turn."
                ),
            ],
            outputs=[
                io.Conditioning.Output(display_name="positive", tooltip="The class."),
                io.Conditioning.Output(
                    display_name="negative", tooltip="DiT's or SiT's null class. Other models have none: use cfg 1."
                ),
            ],
        )

    @classmethod
    def run(cls, model: Any, class_name: str) -> io.NodeOutput:
        own = model.model
        if not isinstance(own, RepGModel):
            raise RepgError(
                "This model takes text, not a class. Use CLIP Text Encode, or a model from RepG Load Model."
            )
        if class_name.strip() and not own.classes:
            raise RepgError(
                "This model is unconditional. Leave the class blank here, and give it to RepG Guidance with aim steer."
            )
        labels = ClassList(own.classes, "the model").select([class_name.strip() or EVERY_CLASS])
        negative = labels if own.null_label is None else [own.null_label]
        return io.NodeOutput(*([[torch.zeros(1, 1, 1), {_LABEL: side}]] for side in (labels, negative)))
