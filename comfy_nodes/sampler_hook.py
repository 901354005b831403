"""The guide, inside ComfyUI's sampler."""

import math
from dataclasses import dataclass
from typing import Any

import comfy.model_sampling
from comfy import model_management
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..repg.banks.bank import Bank
from ..repg.guidance import Guide, Recipe, Targets, seeds_from
from ..repg.imaging.pictures import check_finite
from ..repg.imaging.resizing import resize
from ..repg.system.errors import RepgError
from .latent_decoders import Lender
from .wires import Prototypes

_NOT_IMAGES = ("Audio", "SVD", "SV3D", "Hunyuan3D", "Splat")  # some have latents shaped like a batch of images


@dataclass
class _Run:
    guide: Guide
    targets: Targets
    sampling: Any
    window: tuple[float, float]
    guided_calls: int = 0


@dataclass(eq=False)
class SamplerHook:
    prototypes: Prototypes
    classes: list[int] | None  # taken in turn by a batch's images
    recipe: Recipe
    decoder: Lender
    percents: tuple[float, float] = (0, 1)
    mask: Tensor | None = None
    negatives: Bank | None = None
    _run: _Run | None = None

    def __deepcopy__(self, memo: object) -> "SamplerHook":
        return self  # ComfyUI copies model options; both callbacks must go on sharing one hook

    def attach(self, model: Any) -> Any:
        patched = model.clone()
        patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, "repg", self._around_sampling)
        patched.set_model_sampler_post_cfg_function(self._after_cfg)
        return patched

    def _around_sampling(
        self, sample: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        patcher = sample.class_obj.model_patcher
        if noise.ndim not in (4, 5) or noise.shape[2:-2] not in ((), (1,)):
            kind = type(patcher.model).__name__
            raise RepgError(
                f"RepG guides still images, and this {kind} latent is video or audio. Use one frame, or bypass it."
            )
        if len(sigmas) < 2:
            return sample(noise, latent, sampler, sigmas, *args, **kwargs)
        sampling = patcher.get_model_object("model_sampling")  # read now, so that a later shift node counts
        high, low = (float(sampling.percent_to_sigma(percent)) for percent in self.percents)
        levels = [_noise_ratio(sampling, sigma) for sigma in sigmas[:-1].tolist() if low <= sigma <= high]
        if not levels:
            raise RepgError(
                "No sampling step lies between RepG's start and end percent. Widen them, or bypass the node."
            )
        with self.prototypes.encoder.working() as encoder, self.decoder() as decoder:
            guide = Guide(
                self.prototypes.bank,
                encoder,
                self.recipe.reaching(levels),
                decoder,
                self.negatives,
            )
            classes = self.classes and [self.classes[i % len(self.classes)] for i in range(len(noise))]
            targets = guide.targets(seeds_from(noise if noise.any() else latent), classes)
            self._run = run = _Run(guide, targets, sampling, (low, high))
            try:
                result = sample(noise, latent, sampler, sigmas, *args, **kwargs)
            finally:
                self._run = None
        if not run.guided_calls:
            raise RepgError(
                "This sampler or guider never let RepG act. Use more steps or another sampler, or bypass the node."
            )
        return result

    def _after_cfg(self, args: dict[str, Any]) -> Tensor:
        denoised, sigma, run = args["denoised"], float(args["sigma"].flatten()[0]), self._run
        if run is None:
            raise RepgError(
                "This sampler goes around ComfyUI's sampling wrappers, which RepG needs. Use a stock sampler."
            )
        level = _noise_ratio(run.sampling, sigma)
        if not (run.window[0] <= sigma <= run.window[1] and run.guide.recipe.acts_at(level)):
            return denoised
        model_management.throw_exception_if_processing_interrupted()
        x0 = (denoised[:, :, 0] if denoised.ndim == 5 else denoised).float()
        shift = run.guide.shift(x0.to(run.guide.device), level, run.targets).to(x0.device)
        if self.mask is not None:
            mask = resize(self.mask.reshape(-1, 1, *self.mask.shape[-2:]).to(x0), *x0.shape[2:]).clamp(0, 1)
            shift = shift * mask[[image % len(mask) for image in range(len(x0))]]
        check_finite(shift)
        run.guided_calls += 1
        return denoised + shift.reshape(denoised.shape).to(denoised.dtype)


def check_guidable(model: Any) -> None:
    latent_format = model.get_model_object("latent_format")
    names = type(model.model).__name__, type(latent_format).__name__
    if latent_format.latent_dimensions == 1 or any(word in name for word in _NOT_IMAGES for name in names):
        raise RepgError(
            f"RepG guides still images, and {names[1]} on {names[0]} makes audio, video or 3D. Bypass the node."
        )


def _noise_ratio(sampling: Any, sigma: float) -> float:
    """A flow model's sigma is a time from 0 to 1."""
    if isinstance(sampling, comfy.model_sampling.CONST):
        return sigma / (1 - sigma) if sigma < 1 else math.inf
    return sigma
