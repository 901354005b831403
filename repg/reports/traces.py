"""What a run's predicted x0 shows about its course."""

import numpy as np

from ..metrics.estimate import Estimate
from ..metrics.network_scorer import NetworkScorer
from ..sources import ImageArray, Run
from ..sources.run_folder import TRACED_SEEDS, read_trace, trace_frames


def traced_steps(run: Run, frames: int) -> list[int] | None:
    """The step of each frame, from 0. None if the run does not say how many steps it took."""
    steps = trace_frames(len(run.sigmas) or run.settings.get("steps", 0))
    return steps if len(steps) == frames else None


def incoherence(run: Run, scorer: NetworkScorer) -> dict[float, Estimate]:
    """Definition 4.1, as the distance between the predicted x0 at each traced step and the reference."""
    traces = [trace for seed in run.seeds[:TRACED_SEEDS] if (trace := read_trace(run.folder, seed)) is not None]
    if len(traces) < 4:
        return {}
    frames = np.stack(traces, axis=1)
    images = ImageArray(np.concatenate(list(frames)), name="predicted x0")
    steps = traced_steps(run, len(frames)) or range(len(frames))
    times = [(step + 1) / (steps[-1] + 1) for step in steps]
    return dict(zip(times, scorer.kid_of_parts(images, len(frames)), strict=True))
