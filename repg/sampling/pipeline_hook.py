"""Guidance inside any diffusers pipeline, by changing what its own scheduler is told that the model predicted."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..guidance import Guide, Trajectory
from ..guidance.host_seeds import hand_on, seeds_from
from ..models.denoiser import clip
from ..models.diffusers_models import class_names
from ..system.errors import RepgError
from .scheduler_levels import SchedulerLevels


class PipelineHook:
    """Guides each call of `pipeline` while attached. `seeds` are for a caller that knows each image's."""

    def __init__(
        self,
        pipeline: Any,
        guide: Guide | None,
        watch: Callable[[Tensor, int], None] | None = None,
        seeds: Sequence[int] | None = None,
    ) -> None:
        if guide and guide.rule.sampler:
            raise RepgError("The authors' rule needs repg's own ancestral sampler. Here, use relative or eq10.")
        self.pipeline, self.guide, self.watch, self.seeds = pipeline, guide, watch, seeds
        self.scheduler, self.levels = pipeline.scheduler, SchedulerLevels(pipeline.scheduler)
        self.batches: list[Trajectory] = []
        self._arguments: dict[str, Any] = {}  # of the pipeline's present call
        self._trajectory: Trajectory | None = None
        self._latents: Tensor | None = None
        self._positions: Tensor | None = None
        self._turn = self._steps = self._patch_rows = 0

    @property
    def guided_steps(self) -> int:
        return sum(batch.guided_steps for batch in self.batches)

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(_calls_wrapped(self.pipeline, self._call))
            undo.enter_context(_wrapped(self.scheduler, "set_timesteps", self._set_timesteps))
            undo.enter_context(_wrapped(self.scheduler, "step", self._step))
            if (transformer := getattr(self.pipeline, "transformer", None)) is not None:
                undo.enter_context(transformer.register_forward_pre_hook(self._note_patches, with_kwargs=True))
            yield
        self._check_scheduler()

    def _check_scheduler(self) -> None:
        if self.pipeline.scheduler is not self.scheduler:
            raise RepgError(
                "The pipeline's scheduler was replaced while guided, which ends guidance. Replace it first."
            )

    def _call(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._check_scheduler()
        self._arguments, self._trajectory = inspect.signature(call).bind(*args, **kwargs).arguments, None
        result = call(*args, **kwargs)
        if self.guide and self._trajectory is None:
            raise RepgError(f"{type(self.pipeline).__name__} never stepped its scheduler, so repg cannot guide it.")
        if self._trajectory and self._latents is not None:
            self._trajectory.finish()
            if self._trajectory.schedule.levels[-1]:
                hand_on(self._unpack(self._latents), self._trajectory.targets.seeds)
        return result

    def _set_timesteps(self, set_timesteps: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._trajectory, self._positions, self._steps, self._patch_rows = None, None, 0, 0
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
        # DiT's pipeline steps both halves of its CFG batch and keeps the first. More channels are a learned variance.
        images, channels = len(self._arguments.get("class_labels", sample)), sample.shape[1]
        output = self._unpack(model_output[:images, :channels]).float()
        fed = self.levels.model_input(self._unpack(sample[:images]).float(), timestep)
        if (guided := self._guided_output(fed, output, float(timestep))) is not output:
            model_output = model_output.clone()
            model_output[:images, :channels] = self._pack(guided, sample)
        if self._trajectory and self._trajectory.guided_steps:
            self.levels.hold_to_second_order()
        result = step(model_output, timestep, sample, *args, **kwargs)
        self._latents = result[0]
        return result

    def _guided_output(self, fed: Tensor, output: Tensor, timestep: float) -> Tensor:
        (signal, _), (from_input, from_output) = self.levels.mixture(timestep), self.levels.x0_weights(timestep)
        x0 = from_input * fed + from_output * output
        seen = clip(x0) if self.scheduler.config.get("clip_sample") else x0
        guided = seen
        if self.guide:
            self._trajectory = self._trajectory or self._begin(self.guide, fed, timestep)
            guided = self._trajectory(fed / (signal or 1), seen, self.levels.sigma(timestep))
        if self.watch:
            self._steps = self._steps or len(self.levels.timesteps_from(timestep))
            self.watch(seen, self._steps)
        return output if guided is seen else output + (guided - x0) / from_output

    def _begin(self, guide: Guide, start: Tensor, timestep: float) -> Trajectory:
        """Classes are dealt in turn: to the prompts if there are several, and otherwise to the images of all calls."""
        prompts = self._arguments.get("prompt")
        copies = len(start) // len(prompts) if isinstance(prompts, list) and len(prompts) > 1 else 1
        turns = [self._turn + image // copies for image in range(len(start))]
        self._turn = turns[-1] + 1
        seeds = self.seeds or seeds_from(start, turns, len(guide.classes or ()))
        sigmas = self.levels.schedule(timestep, self._arguments.get("denoising_end"))
        self.batches.append(guide.begin(seeds, sigmas, self._labelled_classes(guide), multistep=self.levels.multistep))
        return self.batches[-1]

    def _labelled_classes(self, guide: Guide) -> list[str] | None:
        """The bank's names for a DiT's labels, unless the user chose what to guide toward or the bank lacks them."""
        labels = self._arguments.get("class_labels")
        if labels is None or guide.wanted.classes or guide.wanted.target:
            return None
        words = {label: word for word, label in self.pipeline.labels.items()}  # it keeps no id2label
        names = class_names(words, self.pipeline.transformer.config.num_embeds_ada_norm)
        matches = [guide.bank.class_list.match(names[label]) for label in torch.as_tensor(labels).tolist()]
        return None if None in matches else [guide.bank.classes[match] for match in matches if match is not None]

    def _note_patches(self, transformer: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Some latents are a row of 2x2 patches, whose layout only the transformer is told.

        Flux's gets their positions, and Qwen-Image's each image's (frames, rows, columns).
        """
        self._positions = kwargs.get("img_ids")
        if shapes := kwargs.get("img_shapes"):
            self._patch_rows = int(np.ravel(shapes[0])[1])  # some pipelines list reference images after it

    def _unpack(self, latents: Tensor) -> Tensor:
        if not self._patch_rows and (positions := self._positions) is not None:
            self._patch_rows = int(positions[positions[..., 0] == 0][:, 1].max()) + 1  # others are a reference image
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


@contextmanager
def _calls_wrapped(owner: Any, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Python looks for `__call__` on the class alone, so the object belongs to a subclass for a while."""
    original = type(owner)

    @wraps(original.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original.__call__.__get__(self), *args, **kwargs)

    owner.__class__ = type(original.__name__, (original,), {"__call__": call, "__module__": original.__module__})
    try:
        yield
    finally:
        owner.__class__ = original
