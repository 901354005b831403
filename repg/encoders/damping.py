"""The skip gradient method (Wu et al., 2020): a backward pass that prefers an encoder's skip connections.

The gradient then follows shapes more, and the encoder's private quirks less. The forward pass is unchanged.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

# The layers that end a residual branch, by the names that timm, open_clip and torchvision give them.
_BRANCH_ENDS = (("ls1", "ls2"), ("ls_1", "ls_2"), ("drop_path1", "drop_path2"), ("bn3",), ("bn2",), ("drop_path",))


@contextmanager
def damped_backward(network: nn.Module, factor: float) -> Iterator[None]:
    """In graphs built inside this block, the gradient through each residual branch is multiplied by `factor`."""

    def damp(module: nn.Module, inputs: object, branch: Tensor) -> None:
        branch.register_hook(lambda gradient: gradient * factor)

    with ExitStack() as hooks:
        for layer in _branch_ends(network) if factor != 1 else []:
            hooks.enter_context(layer.register_forward_hook(damp))
        yield


def _branch_ends(network: nn.Module) -> Iterator[nn.Module]:
    for block in network.modules():
        children = dict(block.named_children())
        if block is not network:  # a stem may use the same names
            names = next((names for names in _BRANCH_ENDS if all(name in children for name in names)), ())
            yield from (children[name] for name in names)
