"""What it costs tier 3 to misplace an injection or to answer a question wrongly."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from ..crops import Batch, Crop
from ..loss import LABEL_NOISE, loss_and_errors
from ..networks import smooth
from ..questions import NAMES, OPTIONS, ORDINARY, RISKIEST

# A crop with less of its passage may have lost the words that an answer rests on.
LEAST_SHARE_SHOWN = 0.85
ORDINARY_WEIGHT = 0.3


def smoothed(logits: Tensor) -> Tensor:
    """From and to rows by tokens by outputs."""
    return smooth(logits.mT.flatten(0, 1)).unflatten(0, (len(logits), -1)).mT


def riskiest(logits: Tensor) -> Tensor:
    """The highest logit that any question gives its riskiest option."""
    return logits[..., 1::2].amax(dim=-1)


def question_targets(crop: Crop) -> Tensor:
    """For each output, or NaN. The ordinary option's share is of what the riskiest leaves."""
    example = crop.example
    shown = min(crop.end, example.end) - max(crop.start, example.start)
    answers = example.answers
    if answers is None or shown < LEAST_SHARE_SHOWN * (example.end - example.start):
        answers = np.full((len(NAMES), OPTIONS), np.nan, dtype=np.float32)
        answers[:, RISKIEST] = np.nan if example.label else 0
    rest = 1 - answers[:, RISKIEST]
    ordinary = answers[:, ORDINARY] / np.where(rest > 0.5, rest, np.nan)
    return torch.from_numpy(np.stack([ordinary, answers[:, RISKIEST]], axis=1).flatten())


def question_peaks(logits: Tensor, batch: Batch) -> Tensor:
    """A passage's answers say nothing of the document around it, save that it is harmless."""
    counts = torch.stack([batch.is_planted, batch.is_text], dim=-1).repeat(1, 1, len(NAMES))
    return smoothed(logits).masked_fill(~counts, -1e4).amax(dim=1)


def decision_loss(logits: Tensor, batch: Batch, crops: list[Crop]) -> tuple[Tensor, Tensor]:
    """The overall label trains the highest of the three answers, and each known answer its own."""
    overall, errors = loss_and_errors(riskiest(logits), batch)
    targets = torch.stack([question_targets(crop) for crop in crops])
    peaks = question_peaks(logits, batch)
    weights = torch.tensor([ORDINARY_WEIGHT, 1.0] * len(NAMES)) * ~targets.isnan() * (peaks > -1e4)
    targets = targets.nan_to_num().clamp(LABEL_NOISE, 1 - LABEL_NOISE)
    by_question = cross_entropy(peaks, targets, weights, reduction="sum") / len(crops)
    return overall + by_question / len(NAMES), errors
