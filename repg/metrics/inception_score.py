"""The Inception Score (Salimans et al., 2016), in ADM's chunks of 5,000."""

import numpy as np
import torch
from torch import Tensor

from .estimate import Estimate

_CHUNK = 5000


def inception_score(logits: Tensor) -> Estimate:
    # A chunk of few classes scores far too low. Ordering by low digits shuffles, the same way from any first order.
    order = (logits.double().std(1) * 997).frac().argsort()
    # ADM gives a last, small chunk the weight of a full one. Here it joins the others, which 50,000 never needs.
    scores, influence = [], np.zeros(len(logits))
    for rows in order.tensor_split(max(1, len(logits) // _CHUNK)):
        log_p = logits[rows].double().log_softmax(1)
        divergence = (log_p.exp() * (log_p - log_p.logsumexp(0) + torch.tensor(len(rows)).double().log())).sum(1)
        scores.append(divergence.mean().exp().item())
        influence[rows] = scores[-1] * (divergence - divergence.mean()).numpy()
    return Estimate(float(np.mean(scores)), influence)
