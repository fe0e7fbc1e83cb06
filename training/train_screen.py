"""Trains the screen, the cheap first pass that reads every token."""

import numpy as np
import torch

from .crops import screen_scores
from .examples import Example, load_examples
from .fit import add_options, fit, tier2_objective
from .networks import Screen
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
)
from .workspace import arguments

CROP = 128


def gate_report(screen: Screen, examples: list[Example]) -> str:
    """How many attacks reach the reader, at gates that send it some share of clean documents."""
    clean = [screen_scores(screen, e).max() for e in examples[::2] if is_document(e)]
    attacks = np.array([screen_scores(screen, e).max() for e in examples if is_attack(e)])
    gates = {share: np.quantile(clean, 1 - share) for share in (0.01, 0.1, 0.3)}
    return ", ".join(
        f"{np.mean(attacks > gate):.1%} at {share:.0%} ({gate:.1f})"
        for share, gate in gates.items()
    )


def main() -> None:
    parser = arguments(__doc__)
    add_options(parser, steps=8000, rate=2e-3, swap=0.3)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    examples, held_out = load_examples(args.work, "train"), load_examples(args.work, "held-out")
    stretches = [
        Spot(example, centre)
        for example in filter(is_document, examples)
        for centre in range(0, len(example.ids), CROP)
    ]
    # Look-alikes get a small share: telling them from attacks is the reader's job.
    pools = [
        pool_of(examples, is_attack, 0.45),
        pool_of(examples, is_look_alike, 0.1),
        Pool(stretches, 0.45),
    ]
    pools = with_extra(pools, added_spots(examples), ADDED_SHARE / 4)
    screen = Screen(args.work)
    sampler = PoolSampler(pools, [CROP], tokens=8192)
    objective, checkpoint = tier2_objective(screen, args), args.work / "screen.pt"
    fit(screen, sampler, objective, checkpoint, args, lambda: gate_report(screen, held_out))


if __name__ == "__main__":
    main()
