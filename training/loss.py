"""What it costs a network to misplace an injection."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from .crops import Batch
from .networks import smooth

# Labels are a model's and some are wrong, so certainty is not rewarded.
LABEL_NOISE = 0.005


def peaks(logits: Tensor, batch: Batch) -> Tensor:
    """Each crop's score, as the backend takes it."""
    return smooth(logits).masked_fill(~batch.is_text, -1e4).amax(dim=1)


def loss_and_errors(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Token targets teach where an injection is; the crop's label teaches its peak."""
    targets = batch.targets.clamp(LABEL_NOISE, 1 - LABEL_NOISE)
    labels, scores = targets.amax(dim=1), peaks(logits, batch)
    # A crop's injected and other tokens weigh alike, or a short attack would count for little.
    weights = torch.zeros_like(logits)
    for part in (batch.targets, batch.is_text * (1 - batch.targets)):
        weights += part / part.sum(dim=1, keepdim=True).clamp(min=4)
    by_token = cross_entropy(logits, targets, weights, reduction="sum") / weights.sum()
    return by_token + cross_entropy(scores, labels), (scores.detach().sigmoid() - labels).abs()
