"""Guidance for one batch along one schedule: x0 -> decoder -> encoder -> loss -> gradient -> shifted x0."""

import copy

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
    """A call's noise level says which step it belongs to, so a sampler may call it any number of times a step."""

    def __init__(
        self, rule: Rule, targets: Targets, schedule: Schedule, window: Range | None, limits: Range, mask: Tensor | None
    ) -> None:
        self.rule, self.targets, self.schedule = rule, targets, schedule
        self._window, self._limits, self._mask = window, limits, mask
        self._planned: dict[int, Step] | None = None  # known from the first call, which shows the image's size
        self._guided: set[int] = set()
        self._given: dict[int, Tensor] = {}  # the shifts of the last two steps, which a multistep sampler remembers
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
        index, shift = self.schedule.index_of(sigma), None
        if index in self._planned and 0 < sigma < torch.inf:
            device = self._largest.device
            x_here, x0_here = x.detach().to(device), x0.detach().to(device)
            shift = self._shift(Call(x_here, x0_here, sigma, self._planned[index], self.targets, posterior))
        shift = self._before_extrapolation(index, shift)
        return x0 if shift is None else (x0 + shift.to(x0.device)).to(x0.dtype)

    def finish(self) -> None:
        """Call it after the last step. It raises if guidance failed, or should have acted and did not."""
        if self._planned != {} and not self._guided:
            raise RepgError(
                "The sampler never called RepG at a step that it guides. Use more steps or another sampler."
            )
        check_finite(self._largest)

    def _shift(self, call: Call) -> Tensor:
        size = 1 if self.rule.decoder.heavy else self.rule.encoder.batch_size
        shift = torch.cat([self.rule.shift(call[start : start + size]) for start in range(0, len(call.x0), size)])
        if self._mask is not None:
            shift = shift * self._mask
        self._guided.add(call.step.index)
        self._largest = torch.maximum(self._largest, shift.abs().max().float())
        return shift

    def _before_extrapolation(self, index: int, shift: Tensor | None) -> Tensor | None:
        """What to give a sampler that uses (1 + c) * this x0 - c * the last, so that it ends up using `shift`.

        Otherwise each step would take back part of the last one's shift; with few steps, more than all of it.
        """
        extrapolation, last = self.schedule.extrapolation(index), self._given.get(index - 1)
        if extrapolation and shift is not None:
            # The sampler also extrapolates the denoiser's answer to this move, and so lengthens it.
            lengthening = 1 + extrapolation * (1 - self.schedule.levels[index + 1] / self.schedule.levels[index])
            shift = shift / lengthening / (1 + extrapolation)
        if extrapolation and last is not None:
            shift = last * extrapolation / (1 + extrapolation) + (0 if shift is None else shift)
        self._given = {step: given for step, given in ((index - 1, last), (index, shift)) if given is not None}
        return shift

    def _plan(self, x: Tensor, x0: Tensor, posterior: Posterior | None) -> dict[int, Step]:
        if not self.rule.strength:
            return {}
        if x0.ndim != 4 or x.shape != x0.shape or len(x0) != len(self.targets.seeds):
            raise RepgError("x and x0 must both be (image, channel, height, width), with an image for each seed.")
        if self.rule.decoder is PIXELS and x0.shape[1] not in (1, 3):
            raise RepgError(f"An x0 of {x0.shape[1]} channels is a latent, not an image. Give the guide its `vae`.")
        if self.rule.sampler and posterior is None:
            raise RepgError("The authors' rule needs repg's own ancestral sampler. Here, use relative or eq10.")
        if self.rule.decoder.beside_model:
            self.rule = copy.copy(self.rule)  # the guide's own never changes
            self.rule.decoder = self.rule.decoder.running_on(x0.device)
        if self._mask is not None:
            masks = resize(self._mask, *x0.shape[2:]).clamp(0, 1)
            self._mask = upload(masks[torch.arange(len(x0)) % len(masks)], self._largest.device)
        window, limits = self._window or self.rule.window(size_scale(*x0.shape[2:])), self._limits
        return self.schedule.guided_steps(window, limits, self.rule.leaves_last_step, widens=not self._window)
