"""Guidance inside any diffusers pipeline, by changing what its own scheduler is told that the model predicted."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..guidance import Guide, Targets, seeds_from
from ..imaging.pictures import check_finite
from ..models.model import clip, predicted_x0, x0_weights
from ..system.errors import RepgError


class PipelineHook:
    """Guides each call of `pipeline` while attached. `classes` are the bank's, taken in turn by a batch's images."""

    def __init__(
        self,
        pipeline: Any,
        guide: Guide | None,
        classes: Sequence[int] | None,
        watch: Callable[[Tensor, int], None] | None = None,
    ) -> None:
        if guide and guide.recipe.rule == "authors":
            raise RepgError(
                "The authors' rule needs repg's own ancestral sampler. With a pipeline, use relative or eq10."
            )
        self.pipeline, self.guide, self.classes, self.watch = pipeline, guide, classes, watch
        self.scheduler, self.recipe = pipeline.scheduler, guide and guide.recipe
        flows = "FlowMatch" in type(self.scheduler).__name__
        self.predicts = "flow_prediction" if flows else self.scheduler.config.get("prediction_type", "epsilon")
        if self.predicts != "flow_prediction" and not hasattr(self.scheduler, "alphas_cumprod"):
            raise RepgError(
                f"repg cannot read the noise levels of {type(self.scheduler).__name__}. Use another scheduler."
            )
        self._targets: Targets | None = None
        self._patch_rows = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(_wrapped(self.scheduler, "set_timesteps", self._begin))
            undo.enter_context(_wrapped(self.scheduler, "step", self._step))
            if transformer := getattr(self.pipeline, "transformer", None):
                undo.enter_context(transformer.register_forward_pre_hook(self._note_patches, with_kwargs=True))
            yield
        if self.pipeline.scheduler is not self.scheduler:
            raise RepgError(
                "The pipeline's scheduler was replaced while guided, which ends guidance. Replace it first."
            )

    def _begin(self, set_timesteps: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._targets = None
        return set_timesteps(*args, **kwargs)

    def _step(
        self,
        step: Callable[..., Any],
        /,
        model_output: Tensor,
        timestep: Any,
        sample: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        channels = sample.shape[1]  # any more in the output are a learned variance
        x, output = self._unpack(sample).float(), self._unpack(model_output[:, :channels]).float()
        signal, noise = self._mixture(float(timestep))
        if self.predicts != "flow_prediction":  # Euler-type schedulers keep x at another scale
            x = self.scheduler.scale_model_input(x, timestep)
        sigma = noise / signal if signal else math.inf
        x0 = predicted_x0(self.predicts, x, output, signal, noise) if signal or self.predicts != "epsilon" else x
        seen = clip(x0) if self.scheduler.config.get("clip_sample") else x0
        if self.watch:
            self.watch(seen, len(self.scheduler.timesteps))
        if self.guide and self._targets is None:
            self._start(self.guide, x)
        if self.guide and self._targets and self.guide.recipe.acts_at(sigma):
            seen = seen + self.guide.shift(seen.to(self.guide.device), sigma, self._targets).to(seen.device)
            check_finite(seen)
            output = output + (seen - x0) / x0_weights(self.predicts, signal, noise)[1]
            model_output = torch.cat([self._pack(output, sample).to(model_output.dtype), model_output[:, channels:]], 1)
        return step(model_output, timestep, sample, *args, **kwargs)

    def _start(self, guide: Guide, x: Tensor) -> None:
        assert self.recipe
        timesteps = self.scheduler.timesteps[getattr(self.scheduler, "begin_index", None) or 0 :]  # img2img starts late
        mixtures = map(self._mixture, timesteps.tolist())
        guide.recipe = self.recipe.reaching(noise / signal for signal, noise in mixtures if signal)
        classes = self.classes and [self.classes[i % len(self.classes)] for i in range(len(x))]
        self._targets = guide.targets(seeds_from(x), classes)

    def _mixture(self, timestep: float) -> tuple[float, float]:
        """(signal, noise) such that the model's input is signal * x0 + noise * epsilon."""
        if self.predicts == "flow_prediction":
            time = min(timestep / self.scheduler.config.num_train_timesteps, 1)
            return 1 - time, time
        table = self.scheduler.alphas_cumprod
        abar = float(np.interp(timestep, np.arange(len(table)), table.float().cpu().numpy()))
        return abar**0.5, (1 - abar) ** 0.5

    def _note_patches(self, transformer: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Flux's latents are a row of 2x2 patches. Only the positions given to its transformer tell their layout."""
        if (positions := kwargs.get("img_ids")) is not None:
            self._patch_rows = int(positions[positions[..., 0] == 0][:, 1].max()) + 1  # others are a reference image

    def _unpack(self, latents: Tensor) -> Tensor:
        if latents.ndim == 3 and self._patch_rows:
            return rearrange(latents, "n (h w) (c p q) -> n c (h p) (w q)", h=self._patch_rows, p=2, q=2)
        if latents.ndim != 4:
            raise RepgError(
                f"repg cannot read the latents of {type(self.pipeline).__name__} as images. Use an image pipeline."
            )
        return latents

    def _pack(self, latents: Tensor, like: Tensor) -> Tensor:
        return latents if like.ndim == 4 else rearrange(latents, "n c (h p) (w q) -> n (h w) (c p q)", p=2, q=2)


@contextmanager
def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original, own = getattr(owner, name), name in vars(owner)
    # Pipelines read a scheduler's signatures to decide what to pass, so `wraps` matters.
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))
    try:
        yield
    finally:
        setattr(owner, name, original) if own else delattr(owner, name)
