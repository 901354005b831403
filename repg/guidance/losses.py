"""The paper's two losses, one value for each image.

`similarity` is (image, prototype) cosines, `target` is each image's prototype, and `rivals` marks, for each image,
the prototypes to move away from.
"""

import math

import torch.nn.functional as F
from torch import Tensor


def cosine_loss(similarity: Tensor, target: Tensor) -> Tensor:
    """Eq. 12."""
    return -similarity.gather(1, target[:, None])[:, 0]


def contrastive_loss(similarity: Tensor, target: Tensor, rivals: Tensor, temperature: float) -> Tensor:
    """Eq. 13 as it was meant: -log softmax, over the target and its rivals."""
    logits = similarity / temperature
    own = logits.gather(1, target[:, None])[:, 0]
    # As a softplus the gradient keeps its direction even when the target's probability rounds to 1.
    return F.softplus(logits.masked_fill(~rivals, -math.inf).logsumexp(1) - own)


def miss_probability(contrastive_losses: Tensor, rivals_per_class: float) -> Tensor:
    """1 - p(target), with each rival class counted once however many prototypes it has. Near 0 on arrival."""
    return (contrastive_losses.expm1() / rivals_per_class).log().sigmoid()


def lead(contrastive_losses: Tensor, rivals: float, temperature: float) -> Tensor:
    """The target's cosine less a soft mean of its rivals'. Unlike a probability, it does not depend on their number."""
    return -temperature * (contrastive_losses.expm1() / rivals).log()
