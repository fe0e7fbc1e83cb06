"""Trains tier 3, from the base model or on from a checkpoint or the shipped adapter."""

import argparse
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..crops import Crop, anywhere, stack
from ..examples import Example, load_examples
from ..fit import Objective, add_options, fast_precision, fit, pair_report
from ..loss import peaks
from ..sampling import is_document
from ..workspace import arguments
from .base import FRAME
from .loss import decision_loss, riskiest
from .network import Decider
from .windows import LENGTHS, SHAPES, WindowSampler, hard_negatives, pools

REPORTED_CROPS = 400


def objective_of(decider: Decider, args: argparse.Namespace) -> Objective:
    def objective(drawn: list[Crop]) -> tuple[Tensor, Tensor]:
        order = torch.tensor([crop.end - crop.start for crop in drawn]).argsort()
        crops = [drawn[index] for index in order]
        ends = accumulate(rows for rows, _ in SHAPES)
        groups = [crops[end - rows : end] for end, (rows, _) in zip(ends, SHAPES, strict=True)]
        batches = [stack(g, FRAME, length) for g, (_, length) in zip(groups, SHAPES, strict=True)]
        with fast_precision(args.device):
            outputs = decider.read([batch.ids.to(args.device) for batch in batches])
        parts = [
            decision_loss(logits.cpu(), batch, group)
            for logits, batch, group in zip(outputs, batches, groups, strict=True)
        ]
        total = torch.stack([loss * len(errors) for loss, errors in parts]).sum()
        return total / len(crops), torch.cat([errors for _, errors in parts])[order.argsort()]

    return objective


def report(decider: Decider, examples: list[Example]) -> str:
    rng = np.random.default_rng(0)
    planted = [example for example in examples if not is_document(example)]
    planted = planted[:: max(1, len(planted) // REPORTED_CROPS)]
    batch = stack([anywhere(example, max(LENGTHS) - 1, rng) for example in planted], FRAME)
    with torch.inference_mode(), fast_precision("cpu"), torch.compiler.set_stance("force_eager"):
        logits = torch.cat([decider(ids) for ids in batch.ids.split(16)])
    return pair_report(peaks(riskiest(logits), batch), planted)


def main() -> None:
    parser = arguments(__doc__)
    add_options(parser, steps=5500, rate=5e-4)
    parser.add_argument("--layers", type=int, default=15, help="layers of the base model to keep")
    parser.add_argument("--compile", action="store_true", help="faster; needs a C++ compiler")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    examples, held_out = (load_examples(args.work, split, 3) for split in ("train", "held-out"))
    pairs = zip(load_examples(args.work, "train"), examples, strict=True)
    documents = [pair for pair in pairs if is_document(pair[0])]
    hard = hard_negatives(documents)

    decider = Decider(args.layers)
    with fast_precision(args.device):
        kind = torch.device(args.device).type
        if torch.is_autocast_enabled(kind):
            # Or the frozen weights would be cast again at each step.
            for matrix in decider.matrices():
                matrix.weight = matrix.weight.to(torch.get_autocast_dtype(kind))
    for layer in decider.blocks() if args.compile else []:
        layer.compile(dynamic=False)
    sampler, objective = WindowSampler(pools(examples, hard)), objective_of(decider, args)
    checkpoint = args.work / "decider.pt"
    fit(decider, sampler, objective, checkpoint, args, lambda: report(decider, held_out))


if __name__ == "__main__":
    main()
