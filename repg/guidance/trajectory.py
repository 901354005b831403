"""Guidance for one batch along one schedule: x0 -> decoder -> encoder -> loss -> gradient -> shifted x0."""

import torch
from torch import Tensor

from ..imaging.pictures import check_finite
from ..imaging.resizing import resize
from ..system.errors import RepgError
from ..system.hardware import upload
from .decoders import PIXELS
from .rules import Call, Posterior, Rule
from .schedule import Range, Schedule, Step, size_scale
from .targets import Targets


class Trajectory:
    """What a call does depends on its noise level alone, so a sampler may call it any number of times a step."""

    def __init__(
        self, rule: Rule, targets: Targets, schedule: Schedule, window: Range | None, limits: Range, mask: Tensor | None
    ) -> None:
        self.rule, self.targets, self.schedule = rule, targets, schedule
        self._window, self._limits, self._mask = window, limits, mask
        self._planned: dict[int, Step] | None = None  # known from the first call, which shows the image's size
        self._guided: set[int] = set()
        self._largest = torch.zeros((), device=targets.colour.device)

    @property
    def guided_steps(self) -> int:
        return len(self._guided)

    @torch.inference_mode(False)
    def __call__(self, x: Tensor, x0: Tensor, sigma: float | Tensor, posterior: Posterior | None = None) -> Tensor:
        """The guided x0, where x = x0 + sigma * noise."""
        sigma = float(sigma.flatten()[0] if isinstance(sigma, Tensor) else sigma)
        if self._planned is None:
            self._planned = self._plan(x, x0, posterior)
        step = self._planned.get(self.schedule.index_of(sigma))
        if step is None or not 0 < sigma < torch.inf:
            return x0
        encoder, device = self.rule.encoder, self._largest.device
        call = Call(x.detach().to(device), x0.detach().to(device), sigma, step, self.targets, posterior)
        size = 1 if self.rule.decoder.heavy else encoder.batch_size
        shift = torch.cat([self.rule.shift(call[start : start + size]) for start in range(0, len(x0), size)])
        if self._mask is not None:
            shift = shift * self._mask
        self._guided.add(step.index)
        self._largest = torch.maximum(self._largest, shift.abs().max().float())
        return (x0 + shift.to(x0.device)).to(x0.dtype)

    def finish(self) -> None:
        """Call it after the last step. It raises if guidance failed, or should have acted and did not."""
        if self._planned != {} and not self._guided:
            raise RepgError(
                "The sampler never called RepG at a step that it guides. Use more steps or another sampler."
            )
        check_finite(self._largest)

    def _plan(self, x: Tensor, x0: Tensor, posterior: Posterior | None) -> dict[int, Step]:
        if not self.rule.strength:
            return {}
        if x0.ndim != 4 or x.shape != x0.shape or len(x0) != len(self.targets.seeds):
            raise RepgError("x and x0 must both be (image, channel, height, width), with an image for each seed.")
        if self.rule.decoder is PIXELS and x0.shape[1] not in (1, 3):
            raise RepgError(f"An x0 of {x0.shape[1]} channels is a latent, not an image. Give the guide its `vae`.")
        if self.rule.sampler and posterior is None:
            raise RepgError("The authors' rule needs repg's own ancestral sampler. Here, use relative or eq10.")
        if self._mask is not None:
            masks = resize(self._mask, *x0.shape[2:]).clamp(0, 1)
            self._mask = upload(masks[torch.arange(len(x0)) % len(masks)], self._largest.device)
        window, limits = self._window or self.rule.window(size_scale(*x0.shape[2:])), self._limits
        return self.schedule.guided_steps(window, limits, self.rule.leaves_last_step, widens=not self._window)
