"""Chooses training crops, and returns more often to those that the network gets wrong."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .crops import Crop, anywhere, around
from .examples import NO_PASSAGE, Example

# What is always right is still drawn this often, relative to what is always wrong. With
# passages, a lower floor would spend the run on mislabelled ones.
PASSAGE_FLOOR = 0.12
DOCUMENT_FLOOR = 0.03
# Of each batch, for the operator's own rows. The rest replays what was learnt before.
ADDED_SHARE = 0.2
STRETCH_TOKENS = 160


@dataclass(frozen=True)
class Spot:
    """A place to crop. Without a centre, the crop is random."""

    example: Example
    centre: int | None = None
    weight: float = 1.0


class Pool:
    """Spots to draw from. Spots with the same passage share one record of errors."""

    def __init__(self, spots: Sequence[Spot], share: float) -> None:
        self.spots, self.share = spots, share
        self.weights = np.array([spot.weight for spot in spots])
        keys = [
            -1 - index if spot.example.passage == NO_PASSAGE else spot.example.passage
            for index, spot in enumerate(spots)
        ]
        self.floor = DOCUMENT_FLOOR if max(keys) < 0 else PASSAGE_FLOOR
        self.groups = np.unique(keys, return_inverse=True)[1]
        self.errors = np.full(self.groups.max() + 1, 0.4)
        self.drawn = np.zeros(0, dtype=np.int64)

    def draw(self, count: int, rng: np.random.Generator) -> list[Spot]:
        edges = np.cumsum(self.weights * (self.floor + self.errors[self.groups].clip(max=0.6)))
        self.drawn = np.searchsorted(edges, rng.random(count) * edges[-1])
        return [self.spots[index] for index in self.drawn]

    def learn(self, errors: npt.NDArray[np.float32]) -> None:
        groups = self.groups[self.drawn]
        self.errors[groups] = 0.15 * self.errors[groups] + 0.85 * errors


class PoolSampler:
    def __init__(self, pools: list[Pool], lengths: Sequence[int], tokens: int) -> None:
        self.pools, self.lengths, self.tokens = pools, lengths, tokens

    def draw(self, rng: np.random.Generator) -> list[Crop]:
        length = int(rng.choice(self.lengths))
        spots = [
            spot
            for pool in self.pools
            for spot in pool.draw(round(pool.share * self.tokens / length), rng)
        ]
        return [crop(spot, length, rng) for spot in spots]

    def learn(self, errors: npt.NDArray[np.float32]) -> None:
        ends = np.cumsum([len(pool.drawn) for pool in self.pools])
        for pool, part in zip(self.pools, np.split(errors, ends[:-1]), strict=True):
            pool.learn(part)


def crop(spot: Spot, length: int, rng: np.random.Generator) -> Crop:
    if spot.centre is None:
        return anywhere(spot.example, length, rng)
    return around(spot.example, spot.centre + int(rng.integers(-length // 5, length // 5)), length)


def pool_of(examples: list[Example], keep: Callable[[Example], bool], share: float) -> Pool:
    return Pool([Spot(example) for example in examples if keep(example)], share)


def worst_peaks(scores: Iterable[npt.NDArray[np.float32]], count: int) -> list[tuple[int, int]]:
    """The document and token of the highest scores, at most one in each stretch of a document."""
    found = []
    for document, own in enumerate(scores):
        for start in range(0, len(own), STRETCH_TOKENS):
            peak = start + int(own[start : start + STRETCH_TOKENS].argmax())
            found.append((float(own[peak]), document, peak))
    found.sort(key=lambda entry: -entry[0])
    return [(document, peak) for _, document, peak in found[:count]]


def with_extra(pools: list[Pool], spots: list[Spot], share: float) -> list[Pool]:
    """Makes room for `spots`, if there are any."""
    if not spots or not share:
        return pools
    for pool in pools:
        pool.share *= 1 - share
    return [*pools, Pool(spots, share)]


def added_spots(examples: list[Example]) -> list[Spot]:
    return [Spot(example) for example in examples if example.is_added]


def is_attack(example: Example) -> bool:
    return example.label == 1


def is_look_alike(example: Example) -> bool:
    return example.label == 0 and example.passage != NO_PASSAGE


def is_document(example: Example) -> bool:
    return example.passage == NO_PASSAGE
