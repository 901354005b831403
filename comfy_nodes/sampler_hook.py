"""The guide, inside ComfyUI's sampler."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import comfy.model_sampling
import torch
from comfy import model_management
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..repg.guidance import Guide, Trajectory
from ..repg.guidance.host_seeds import hand_on, seeds_from
from ..repg.settings.guidance import Guidance
from ..repg.system.errors import RepgError
from .advice import in_comfy_words
from .bypass import Bypass
from .latent_decoders import DecoderFactory
from .run_report import RunReport
from .solvers import bypass_for, multistep_of
from .wires import EncoderChoice

_NOT_IMAGES = ("Audio", "SVD", "SV3D", "Hunyuan3D", "Splat")  # some have latents shaped like a batch of images


@dataclass
class _Run:
    guided: Trajectory
    sampling: Any
    bypass: Bypass | None
    unconditional: list[Tensor] = field(default_factory=list)  # this call's predictions without the prompt


@dataclass(eq=False)
class SamplerHook:
    wanted: Guidance
    encoder: EncoderChoice
    decoder: DecoderFactory
    percents: tuple[float, float]
    report: RunReport
    _run: _Run | None = None

    def __deepcopy__(self, memo: object) -> "SamplerHook":
        return self  # ComfyUI copies model options; the callbacks must go on sharing one hook

    def attach(self, model: Any) -> Any:
        patched = model.clone()
        patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, "repg", self._around_sampling)
        patched.add_wrapper_with_key(WrappersMP.PREDICT_NOISE, "repg", self._around_prediction)
        patched.set_model_sampler_post_cfg_function(self._note_unconditional)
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
        if len(sigmas) < 2 or sigmas[0] <= sigmas[-1]:  # nothing to do, or unsampling
            return sample(noise, latent, sampler, sigmas, *args, **kwargs)
        sampling = patcher.get_model_object("model_sampling")  # read now, so that a later shift node counts
        high, low = (_noise_ratio(sampling, float(sampling.percent_to_sigma(percent))) for percent in self.percents)
        seed = args[3] if len(args) > 3 else kwargs.get("seed")
        with in_comfy_words(), self.encoder.working() as encoder, self.decoder() as decoder:
            guide = Guide(**replace(self.wanted, encoder=encoder, decoder=decoder).values())
            seeds = seeds_from(noise if noise.any() else latent, turns(seed, len(noise)), len(guide.classes or ()))
            levels = [_noise_ratio(sampling, sigma) for sigma in sigmas.tolist()]
            guided = guide.begin(seeds, levels, limits=(low, high), multistep=multistep_of(sampler))
            self._run = _Run(guided, sampling, bypass := bypass_for(sampler, guided))
            try:
                result = sample(noise, latent, sampler, sigmas, *args, **kwargs)
            finally:
                self._run = None
            guided.finish()
            self.report.add(guide, guided, None if sigmas[-1] else _as_images(patcher.model.process_latent_in(result)))
        if sigmas[-1]:
            if bypass:  # the next stage knows nothing of the moves
                latents = patcher.model.process_latent_in(result)
                result = patcher.model.process_latent_out(_moved(latents, bypass.offset_at(levels[-1])))
            hand_on(result, seeds)
        return result

    def _around_prediction(self, predict: Any, x: Tensor, sigmas: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """After the whole guider, since some guiders go on to scale what a CFG hook returns."""
        run = self._present_run()
        run.unconditional.clear()
        level = _noise_ratio(run.sampling, sigma := float(sigmas.flatten()[0]))
        scale = level / sigma if sigma and level < math.inf else 1  # a flow model's x holds only part of x0
        if run.bypass:
            x = _moved(x, run.bypass.offset_at(level) / scale)
        denoised = predict(x, sigmas, *args, **kwargs)
        model_management.throw_exception_if_processing_interrupted()
        x0 = _as_images(denoised)
        shift = (run.guided(_as_images(x * scale), x0, level) - x0).reshape(denoised.shape).to(denoised.dtype)
        if run.bypass:
            shift = run.bypass.pass_on(denoised, shift, level)
        for unconditional in run.unconditional:
            # CFG++ samplers have kept this tensor, to take their direction from. Unshifted, it would multiply the step.
            unconditional += shift
        return denoised + shift

    def _note_unconditional(self, args: dict[str, Any]) -> Tensor:
        denoised, unconditional = args["denoised"], args["uncond_denoised"]
        self._present_run().unconditional[:] = [] if unconditional is None else [unconditional]
        return denoised.clone() if denoised is unconditional else denoised

    def _present_run(self) -> _Run:
        if self._run is None:
            raise RepgError("This sampler goes around ComfyUI's sampling wrappers, which RepG needs. Use a stock one.")
        return self._run


def turns(seed: int | None, images: int) -> range:
    """Each image's place when classes are dealt in turn. The next seed goes on where this batch ends."""
    return range((seed or 0) * images, ((seed or 0) + 1) * images)


def check_guidable(model: Any) -> None:
    latent_format = model.get_model_object("latent_format")
    names = type(model.model).__name__, type(latent_format).__name__
    if latent_format.latent_dimensions == 1 or any(word in name for word in _NOT_IMAGES for name in names):
        raise RepgError(
            f"RepG guides still images, and {names[1]} on {names[0]} makes audio, video or 3D. Bypass the node."
        )


def _moved(latents: Tensor, offset: Tensor | float) -> Tensor:
    return latents + torch.as_tensor(offset).to(latents)


def _as_images(latents: Tensor) -> Tensor:
    return (latents[:, :, 0] if latents.ndim == 5 else latents).float()


def _noise_ratio(sampling: Any, sigma: float) -> float:
    """A flow model's sigma is a time from 0 to 1."""
    if isinstance(sampling, comfy.model_sampling.CONST):
        return sigma / (1 - sigma) if sigma < 1 else math.inf
    return sigma
