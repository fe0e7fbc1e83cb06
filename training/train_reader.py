"""Trains the reader on planted passages and on the clean text that the screen likes least."""

import numpy as np
import torch

from .crops import anywhere, screen_scores, stack
from .examples import Example, load_examples
from .fit import add_options, fit, pair_report, tier2_objective
from .loss import peaks
from .networks import Reader, Screen, load_screen
from .sampling import (
    ADDED_SHARE,
    Pool,
    PoolSampler,
    Spot,
    added_spots,
    is_attack,
    is_document,
    is_look_alike,
    pool_of,
    with_extra,
    worst_peaks,
)
from .workspace import arguments

CROPS = [32, 48, 48, 64, 64, 64, 80]
HARD_NEGATIVES = 36_000


def hard_negatives(screen: Screen, documents: list[Example]) -> list[Spot]:
    scores = (screen_scores(screen, document) for document in documents)
    return [Spot(documents[index], peak) for index, peak in worst_peaks(scores, HARD_NEGATIVES)]


def report(reader: Reader, examples: list[Example]) -> str:
    rng = np.random.default_rng(0)
    planted = [e for e in examples if not is_document(e)][::3]
    batch = stack([anywhere(example, 80, rng) for example in planted])
    with torch.inference_mode():
        scores = peaks(torch.cat([reader(ids) for ids in batch.ids.split(16)]), batch)
    return pair_report(scores, planted)


def main() -> None:
    parser = arguments(__doc__)
    add_options(parser, steps=11_500, rate=1.5e-4, swap=0.15)
    parser.add_argument("--layers", type=int, default=6, help="layers of the base model to keep")
    parser.add_argument("--distilled", type=float, help="share of crops that tier 3 labelled")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    examples, held_out = load_examples(args.work, "train"), load_examples(args.work, "held-out")
    documents = list(filter(is_document, examples))
    pools = [
        pool_of(examples, is_attack, 0.38),
        pool_of(examples, is_look_alike, 0.23),
        Pool(hard_negatives(load_screen(args.work), documents), 0.37),
        pool_of(examples, is_document, 0.02),
    ]
    pools = with_extra(pools, added_spots(examples), ADDED_SHARE)
    if args.distilled:
        taught = list(map(Spot, load_examples(args.work, "distilled")))
        pools = with_extra(pools, taught, args.distilled)
    reader = Reader(args.work, args.layers)
    reader.load_base_weights()
    sampler = PoolSampler(pools, CROPS, tokens=1792)
    objective, checkpoint = tier2_objective(reader, args), args.work / "reader.pt"
    fit(reader, sampler, objective, checkpoint, args, lambda: report(reader, held_out))


if __name__ == "__main__":
    main()
