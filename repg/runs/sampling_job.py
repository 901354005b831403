"""Sampling whatever a run still lacks."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..banks.inspection import similarity
from ..guidance import Decoder
from ..guidance.vae_decoders import decoder_for
from ..imaging.pictures import to_uint8
from ..imaging.resizing import resize
from ..settings.record import RECORD
from ..settings.run import Settings
from ..sources.run_folder import TRACED_SEEDS, Run, trace_frames
from ..system import processes
from ..system.errors import is_out_of_memory
from ..system.files import StrPath, sole_writer
from ..system.progress import Progress, silent
from .generator import Generator
from .loading import load_for
from .memory import memory_explained
from .pipeline_generator import PipelineGenerator
from .plan import Plan, make_plan
from .sampler_generator import SamplerGenerator
from .store import Batch, RunStore

_TRACE_SIDE = 256

log = logging.getLogger(__name__)


def sample(settings: Settings | None = None, output: StrPath | None = None, progress: Progress = silent) -> Run:
    """Make or resume the run that `settings` describe. Without `output` it goes under runs/, named after them."""
    plan = make_plan(settings or Settings(), progress)
    readable = re.sub(r"\W+", "-", plan.model.name.rsplit("/", 1)[-1]).strip("-")
    folder = Path(output) if output else Path("runs", f"{readable}-{plan.identity}")
    return carry_out(plan, folder, cache(lambda: load_for(plan)), progress)


def make_generator(plan: Plan, loaded: Any) -> Generator:
    """`loaded` is what the plan's model card loads."""
    return PipelineGenerator(plan, loaded) if plan.model.takes_prompts else SamplerGenerator(plan, loaded)


def carry_out(plan: Plan, folder: Path, load_model: Callable[[], Any], progress: Progress) -> Run:
    # Looked at before the model loads, so that a wrong folder is refused at once and a finished run costs nothing.
    unfinished = processes.on_main(lambda: RunStore(folder, plan).pending)
    with memory_explained(plan), ExitStack() as held:
        generator = make_generator(plan, load_model()) if unfinished else None
        if generator:
            generator.check()
        stores: list[RunStore] = []  # only the main process has one

        def begin() -> list[int]:
            held.enter_context(sole_writer(folder, lock=folder / RECORD))
            stores.append(RunStore(folder, plan))
            stores[0].begin()
            return stores[0].pending

        pending = processes.on_main(begin)
        with ThreadPoolExecutor(1) as writer:  # one batch is written while the next is sampled
            writing: list[Future[None]] = []
            for batch in _Job(plan, generator, progress).batches(pending) if generator else ():
                for write in writing:
                    write.result()
                writing = [writer.submit(store.add, batch) for store in stores]
            processes.on_main(lambda: [write.result() for write in writing])
        unguided = None
        if plan.settings.beside_unguided and plan.guidance:
            twin = replace(plan, settings=replace(plan.settings, strength=0, npz=False), guidance=None)
            unguided = carry_out(twin, folder / "unguided", load_model, lambda _, *done: progress("Unguided", *done))
        return processes.on_main(lambda: stores[0].finish(unguided))


class _Job:
    def __init__(self, plan: Plan, generator: Generator, progress: Progress) -> None:
        self.plan, self.generator, self.progress = plan, generator, progress
        self.size = processes.on_main(lambda: plan.settings.batch or generator.batch_size)
        self.traced, self.done = set(plan.seeds[:TRACED_SEEDS]), 0

    def batches(self, seeds: list[int]) -> Iterator[Batch]:
        self.done = len(self.plan.seeds) - len(seeds)
        size = max(1, min(self.size, -(-len(seeds) // processes.count())))
        for parts in processes.shared_map(
            self._generate_all, [seeds[i : i + size] for i in range(0, len(seeds), size)]
        ):
            yield from parts

    def _generate_all(self, seeds: Sequence[int]) -> list[Batch]:
        """In smaller and smaller batches, if memory runs out."""
        parts: list[Batch] = []
        while seeds:
            try:
                parts.append(self._generate(seeds[: self.size]))
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or min(self.size, len(seeds)) == 1:
                    raise
                self.size = min(self.size, len(seeds)) // 2
                log.warning("Out of memory: going on with batches of %d.", self.size)
            else:
                seeds = seeds[len(parts[-1].seeds) :]
        return parts

    def _generate(self, seeds: Sequence[int]) -> Batch:
        traced = sum(seed in self.traced for seed in seeds)  # seeds ascend, so these come first
        frames: list[Tensor] = []
        step, share, total = 0, len(seeds) * processes.count(), len(self.plan.seeds)

        def watch(x0: Tensor, steps: int) -> None:
            nonlocal step
            if traced and step in trace_frames(steps):
                frames.append(x0[:traced].clone())
            step += 1
            self.progress("Sampling", min(self.done * steps + share * step, total * steps), total * steps)

        start = time.perf_counter()
        images = to_uint8(self.generator.generate(seeds, watch))
        seconds = time.perf_counter() - start
        self.done += share
        traces = {seeds[row]: np.concatenate([self._preview(x0[row, None]) for x0 in frames]) for row in range(traced)}
        blanked = self.generator.blanked
        outcome = self._outcome(images[[seed not in blanked for seed in seeds]])
        return Batch(seeds, images, traces, seconds, self.generator.sigmas, outcome, blanked)

    def _outcome(self, images: np.ndarray) -> dict[str, Any] | None:
        guide, trajectory = self.generator.guide, self.generator.trajectory
        if guide is None or trajectory is None or not len(images):
            return None
        real = guide.bank.real_nearness
        return {
            "aim": guide.wanted.aim or f"none, under the rule {guide.wanted.rule}",
            "target": guide.target_in_words,
            "guided_steps": trajectory.guided_steps,
            "steps": len(trajectory.schedule),
            "nearness": similarity(images, guide.bank, guide.encoder).mean().item(),
            "real_nearness": real and real[0],
        }

    @cached_property
    def _previewer(self) -> Decoder:
        return decoder_for(self.generator.vae, "auto", self.plan.hardware)

    @torch.no_grad()
    def _preview(self, x0: Tensor) -> np.ndarray:
        image = self._previewer(x0)
        scale = min(1, _TRACE_SIDE / max(image.shape[2:]))
        return to_uint8(resize(image, round(image.shape[2] * scale), round(image.shape[3] * scale)))
