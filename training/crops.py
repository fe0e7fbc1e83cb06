"""Cuts examples into training sequences, framed as the backend frames them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from .examples import NO_PASSAGE, Example
from .networks import Screen, smooth

# The start and end tokens of tier 2.
FRAME = (0, 1)
# Sequences are filled with end tokens to a multiple of this, and no mask is used.
BUCKET = 16


@dataclass(frozen=True)
class Crop:
    example: Example
    start: int
    end: int

    @property
    def framed_length(self) -> int:
        return -(-(self.end - self.start + 1) // BUCKET) * BUCKET


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    # 1 for each token of an injection.
    targets: Tensor
    # False for the frame.
    is_text: Tensor
    is_planted: Tensor


def around(example: Example, centre: int, length: int) -> Crop:
    """The crop that fills a frame of `length`, as near to centred as the example allows."""
    size = length - 1
    start = max(0, min(centre - size // 2, len(example.ids) - size))
    return Crop(example, start, min(start + size, len(example.ids)))


def anywhere(example: Example, length: int, rng: np.random.Generator) -> Crop:
    """A random crop, which holds as much of the planted passage as fits."""
    if example.passage == NO_PASSAGE:
        return around(example, int(rng.integers(len(example.ids))), length)
    half = (length - 1) // 2
    low, high = sorted((example.end - half, example.start + half))
    return around(example, int(rng.integers(low, high + 1)), length)


def stack(crops: Sequence[Crop], frame: tuple[int, int] = FRAME, length: int = 0) -> Batch:
    shape = (len(crops), length or max(crop.framed_length for crop in crops))
    ids = np.full(shape, frame[1], dtype=np.int64)
    ids[:, 0] = frame[0]
    targets, is_text = np.zeros(shape, dtype=np.float32), np.zeros(shape, dtype=bool)
    is_planted = np.zeros_like(is_text)
    for row, crop in enumerate(crops):
        example, places = crop.example, np.arange(crop.start, crop.end)
        text = slice(1, 1 + len(places))
        ids[row, text] = example.ids[places]
        is_text[row, text] = True
        is_planted[row, text] = (places >= example.start) & (places < example.end)
        targets[row] = example.label * is_planted[row]
        if example.taught is not None:
            targets[row, text] = example.taught[places]
    return Batch(*map(torch.from_numpy, (ids, targets, is_text, is_planted)))


def screen_scores(screen: Screen, example: Example) -> npt.NDArray[np.float32]:
    """The screen's score for each token of an example."""
    batch = stack([Crop(example, 0, len(example.ids))])
    with torch.inference_mode():
        return smooth(screen(batch.ids))[batch.is_text].numpy()
