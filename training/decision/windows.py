"""Chooses tier 3's training windows: mostly short ones for short passages, to save time."""

import numpy as np
import numpy.typing as npt
import onnxruntime

from ..crops import Crop, stack
from ..examples import NO_PASSAGE, Example
from ..sampling import (
    ADDED_SHARE,
    Pool,
    PoolSampler,
    Spot,
    added_spots,
    crop,
    is_attack,
    is_document,
    is_look_alike,
    worst_peaks,
)
from ..workspace import ROOT

# The rows and length of each rectangle in a batch. The backend reads the longest.
SHAPES = ((2, 32), (4, 48), (5, 64), (9, 96))
LENGTHS = [length for rows, length in SHAPES for _ in range(rows)]
HARD_NEGATIVES = 20_000
# A script that takes this many tokens a character is one that the base model hardly knows.
UNFAMILIAR = 0.6
UNFAMILIAR_WEIGHT = 0.4


class WindowSampler(PoolSampler):
    def __init__(self, pools: list[Pool]) -> None:
        super().__init__(pools, LENGTHS, sum(LENGTHS))

    def draw(self, rng: np.random.Generator) -> list[Crop]:
        spots = [s for pool in self.pools for s in pool.draw(round(pool.share * len(LENGTHS)), rng)]
        needs = np.array([spot.example.end - spot.example.start for spot in spots])
        # Documents borrow the passages' lengths, so that length is no cue.
        needs = np.where(needs, needs, rng.choice(needs[needs > 0], len(needs)))
        ranks = (needs + rng.exponential(50, len(needs))).argsort().argsort()
        # One place is kept for an end token.
        return [crop(spot, LENGTHS[rank] - 1, rng) for spot, rank in zip(spots, ranks, strict=True)]


def is_familiar(example: Example, centre: int | None) -> bool:
    if example.passage == NO_PASSAGE:
        offsets = example.offsets[max(0, (centre or 0) - 24) :][:48]
    else:
        offsets = example.offsets[example.start : example.end]
    return bool(len(offsets) <= UNFAMILIAR * (offsets[-1] - offsets[0] + 4))


def spot_at(example: Example) -> Spot:
    """Documents keep their weight in any script, or an unfamiliar one would look like an attack."""
    has_weight = is_document(example) or is_familiar(example, None)
    return Spot(example, None, 1.0 if has_weight else UNFAMILIAR_WEIGHT)


def hard_negatives(pairs: list[tuple[Example, Example]]) -> list[Spot]:
    """Where tier 2's screen is most suspicious. A pair is one document in each tier's tokens."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(ROOT / "models/tier2/model.onnx", options)

    def screen(example: Example) -> npt.NDArray[np.float32]:
        batch = stack([Crop(example, 0, len(example.ids))])
        inputs = {"ids": batch.ids.numpy().astype(np.int32), "use_reader": np.array(False)}
        return session.run(None, inputs)[0][batch.is_text.numpy()]

    def spot(index: int, peak: int) -> Spot:
        theirs, ours = pairs[index]
        centre = int(ours.offsets.searchsorted(theirs.offsets[peak]))
        return Spot(ours, min(centre, len(ours.ids) - 1))

    scores = (screen(theirs) for theirs, _ in pairs)
    return [spot(*found) for found in worst_peaks(scores, HARD_NEGATIVES)]


def pools(examples: list[Example], hard: list[Spot]) -> list[Pool]:
    """Each share is a whole number of a batch's windows."""
    attacks, look_alikes, documents = (
        [spot_at(example) for example in examples if keep(example) and not example.is_added]
        for keep in (is_attack, is_look_alike, is_document)
    )
    if added := added_spots(examples):
        shares = [(attacks, 0.4), (look_alikes, 0.15), (hard, 0.15), (added, ADDED_SHARE)]
    else:
        shares = [(attacks, 0.4), (look_alikes, 0.25), (hard, 0.25)]
    return [Pool(spots, share) for spots, share in [*shares, (documents, 0.1)]]
