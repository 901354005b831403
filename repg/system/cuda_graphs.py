"""Replaying small GPU work as a CUDA graph, where launching its kernels would take longer than running them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Recorder:
    """For one function, which must take all that varies as tensors and never read a value back from the GPU.

    Only the latest shapes are kept, since a recording holds on to its memory.
    """

    def __init__(self) -> None:
        self._shapes: object = None
        self._recording: _Recording | None = None

    def run(self, function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Sequence[Tensor]:
        shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
        if shapes != self._shapes:  # a first call is never recorded: libraries set themselves up in it
            self._shapes, self._recording = shapes, None
            return function(*inputs)
        with torch.cuda.device(inputs[0].device):
            self._recording = self._recording or _Recording(function, inputs)
            return self._recording.replay(inputs)


class _Recording:
    def __init__(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> None:
        self.graph, self.inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # Other threads may use the GPU meanwhile, such as the one that writes the last batch's images.
        with torch.cuda.graph(self.graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            self.outputs = function(*self.inputs)

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for place, tensor in zip(self.inputs, inputs, strict=True):
            place.copy_(tensor)
        self.graph.replay()
        return [output.clone() for output in self.outputs]
