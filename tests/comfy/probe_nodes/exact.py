"""A denoiser and an encoder so simple that guidance's whole effect can be measured."""

import comfy.latent_formats
import comfy.model_base
import comfy.supported_models_base
import timm
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io

from .tiny_models import empty_latent


class Pixels(comfy.latent_formats.LatentFormat):
    latent_channels, spacial_downscale_ratio = 3, 1


class Gaussian(comfy.model_base.BaseModel):
    """The exact denoiser of Gaussian images with the spectrum of photographs, on Stable Diffusion's noise levels."""

    def __init__(self, latent_format):
        config = comfy.supported_models_base.BASE({"disable_unet_model_creation": True})
        config.latent_format = latent_format
        super().__init__(config)
        self.diffusion_model = torch.nn.Linear(1, 1)  # ComfyUI wants some weights to load
        self.diffusion_model.dtype = torch.float32

    def _apply_model(self, x, sigma, *args, **kwargs):
        down, across = (torch.fft.fftfreq(side, device=x.device) for side in x.shape[2:])
        power = 0.013 / torch.hypot(down[:, None], across).clamp_min(1 / max(x.shape[2:])) ** 2
        return torch.fft.ifft2(torch.fft.fft2(x) * power / (power + sigma[:, None, None, None] ** 2)).real


class GaussianModel(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        inputs = [io.String.Input("shape"), io.String.Input("latent_format", optional=True)]
        outputs = [io.Model.Output(), io.Conditioning.Output(), io.Latent.Output()]
        return io.Schema("GaussianModel", inputs=inputs, outputs=outputs)

    @classmethod
    def execute(cls, shape, latent_format=None):
        model = Gaussian(getattr(comfy.latent_formats, latent_format)() if latent_format else Pixels())
        cpu = torch.device("cpu")
        return io.NodeOutput(ModelPatcher(model, cpu, cpu), [[torch.zeros(1, 1, 1), {}]], empty_latent(shape))


class RowMeans(torch.nn.Module):
    """The means of four bands of the image, and a constant so large that a cosine is linear in them."""

    def forward(self, images):
        return F.pad(F.adaptive_avg_pool2d(images, (4, 1)).mean(1).flatten(1), (0, 1), value=1000.0)


@timm.models.register_model
def row_means(**unused):
    return RowMeans()
