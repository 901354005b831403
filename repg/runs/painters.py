"""A plan's networks, loaded and wired together: seeds in, images out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..encoders import reload_encoder
from ..guidance import Guide, Targets
from ..models import Denoiser, Model, Vae, find_model, load_classifier
from ..models.cfg import null_label_cfg, two_network_cfg
from ..models.schedules import respace
from ..sampling.classifier_guidance import ClassifierGuidance
from ..sampling.guided_pipeline import vae_of
from ..sampling.pipeline_hook import PipelineHook
from ..sampling.sampler import Nudge, State, sample_steps, seeded_noise
from ..sampling.steps import plan_steps
from ..sampling.vae_decoders import decoder_for
from ..sources.base import SMALL_IMAGE
from ..sources.containers import open_arrays, reading
from ..system import processes
from ..system.errors import RepgError
from ..system.hardware import upload
from .plan import Plan

Watch = Callable[[Tensor, int], None]
"""Called at each step with the batch's predicted x0 and the number of steps."""

_COMPILE_FROM = 200_000  # image-steps, past which a minute of compiling pays for itself
_CLASSIFIER_SCALES = {64: 1.0, 128: 0.5, 256: 1.0, 512: 4.0}


class Painter(Protocol):
    vae: Vae | None
    batch_size: int

    def paint(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        """The seeds' images, in [-1, 1]."""


def make_painter(plan: Plan, loaded: Any) -> Painter:
    """`loaded` is what the plan's model card loads."""
    return PipelinePainter(plan, loaded) if plan.model.takes_prompts else SamplerPainter(plan, loaded)


class SamplerPainter:
    """Paints with repg's own sampler."""

    def __init__(self, plan: Plan, model: Model) -> None:
        settings, self.plan, self.model, self.vae = plan.settings, plan, model, model.vae
        assert settings.steps and settings.sampler and settings.spacing
        timesteps = respace(len(model.alphas_cumprod), settings.steps, settings.spacing)
        self.steps = plan_steps(model.alphas_cumprod, timesteps, settings.sampler)
        self.batch_size = plan.hardware.batch_size(model.pixels)
        self.denoise = _denoiser(plan, model)
        self.classifier = _classifier_guidance(plan, model) if settings.classifier_methods else None
        self.guide = _guide(plan, model.vae, small_images=model.pixels <= SMALL_IMAGE**2)
        if self.guide:
            self.guide.recipe = self.guide.recipe.reaching(step.sigma for step in self.steps)

    def paint(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        plan, device = self.plan, self.plan.hardware.device
        labels = upload(torch.tensor(_in_turn(plan.labels, seeds)), device) if plan.labels else None
        nudges: list[Nudge] = []
        if self.classifier and labels is not None:
            nudges.append(partial(self.classifier, labels))
        if self.guide:
            targets = self.guide.targets(seeds, plan.targets and _in_turn(plan.targets, seeds))
            nudges.append(partial(_representative_nudge, self.guide, targets))
        noise, condition = seeded_noise(seeds, self.model.shape, device), labels if plan.model.classes else None
        for x0, x in sample_steps(self.denoise, self.steps, noise, condition, nudges, plan.settings.variance):  # noqa: B007
            watch(x0, len(self.steps))
        with torch.no_grad():
            return self.vae.decode(x) if self.vae else x


class PipelinePainter:
    """Paints with a text-to-image pipeline and its own scheduler."""

    def __init__(self, plan: Plan, pipeline: Any) -> None:
        settings, self.plan, self.pipeline, self.vae = plan.settings, plan, pipeline, vae_of(pipeline)
        self.guide = _guide(plan, self.vae, small_images=False)
        width, height = map(int, settings.resolution.split("x")) if settings.resolution else (None, None)
        if any(side % 8 for side in (width, height) if side):
            raise RepgError(f"The resolution {settings.resolution} is not in multiples of 8. Try 768x512.")
        self.batch_size = plan.hardware.batch_size((width or 1024) * (height or 1024))
        given = {
            "num_inference_steps": settings.steps,
            "guidance_scale": settings.cfg,
            "width": width,
            "height": height,
        }
        self.options = {name: value for name, value in given.items() if value is not None}

    def paint(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        if self.guide and self.plan.recipe:
            self.guide.recipe = self.plan.recipe
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        with PipelineHook(
            self.pipeline, self.guide, self.plan.targets and _in_turn(self.plan.targets, seeds), watch
        ).attached():
            output = self.pipeline(
                prompt=[self.plan.settings.prompt] * len(seeds), generator=generators, output_type="pt", **self.options
            )
        return 2 * output.images.float() - 1


def _wants_compiling(plan: Plan) -> bool:
    if plan.settings.compile is not None:
        return plan.settings.compile
    work = len(plan.seeds) * (plan.settings.steps or 0) // processes.count()
    return plan.hardware.device.type == "cuda" and work >= _COMPILE_FROM and find_spec("triton") is not None


def _in_turn(cycle: list[int], seeds: Sequence[int]) -> list[int]:
    return [cycle[seed % len(cycle)] for seed in seeds]


def _guide(plan: Plan, vae: Vae | None, small_images: bool) -> Guide | None:
    if plan.bank is None or plan.recipe is None:
        return None
    spec = replace(plan.bank.encoder, size=plan.bank.encoder.size or plan.settings.size)
    encoder = reload_encoder(spec, plan.settings.encoder_weights, plan.hardware, small_images)
    return Guide(plan.bank, encoder, plan.recipe, decoder_for(vae, plan.settings.decoder, plan.hardware))


def _representative_nudge(guide: Guide, targets: Targets, state: State) -> Tensor | float:
    if not guide.recipe.acts_at(state.step.sigma):
        return 0
    x0, conditional_x0 = state.prediction.x0, state.prediction.conditional_x0
    at = conditional_x0 if guide.recipe.rule == "authors" and conditional_x0 is not None else x0
    return guide.shift(at, state.step.sigma, targets, (state.variance, state.step.x0_weight))


def _denoiser(plan: Plan, model: Model) -> Denoiser:
    settings, compiled = plan.settings, _wants_compiling(plan)
    if compiled:
        model.compile()
    if settings.cfg is None or settings.cfg == 1:
        return model
    if model.null_label is not None:
        return null_label_cfg(model, model.null_label, settings.cfg, settings.cfg_channels)
    card = find_model(str(settings.unconditional))
    other = None if card.classes or card.latent else card.load(plan.hardware)
    if other is None or other.shape != model.shape or not np.array_equal(other.alphas_cumprod, model.alphas_cumprod):
        raise RepgError(
            f"{card.name} is not an unconditional twin of {plan.model.name}. Give one of the same size and schedule."
        )
    if compiled:
        other.compile()
    return two_network_cfg(model, other, settings.cfg)


def _classifier_guidance(plan: Plan, model: Model) -> ClassifierGuidance:
    settings, size, unconditional = plan.settings, model.shape[-1], not plan.model.classes
    classifier = load_classifier(settings.classifier, size, plan.hardware)
    if classifier.classes != len(plan.classes):
        raise RepgError(
            f"The classifier has {classifier.classes} classes, not {len(plan.classes)}. Name them with --class-names."
        )
    scale, decay = 10.0 if unconditional else _CLASSIFIER_SCALES.get(size, 1.0), 0.96 if size <= 64 else 0.94
    similarity = None
    if settings.class_similarity:
        scale = 0.3 if size <= 64 else scale
        similarity = _read_similarity(Path(settings.class_similarity), classifier.classes).to(plan.hardware.device)
    return ClassifierGuidance(
        classifier,
        scale if settings.classifier_scale is None else settings.classifier_scale,
        settings.classifier_methods,
        similarity,
        decay if settings.prog_decay is None else settings.prog_decay,
        unconditional,
    )


def _read_similarity(path: Path, classes: int) -> Tensor:
    with reading(path):
        matrix = torch.from_numpy(open_arrays(path)["arr_0"][...]).float()
    if matrix.shape != (classes, classes) or not (matrix.sum(1) > 0).all():
        raise RepgError(
            f"{path} is not a {classes} x {classes} matrix whose rows have positive sums. Give ProG's own file."
        )
    return matrix
