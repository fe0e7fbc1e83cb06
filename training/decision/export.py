"""Writes tier 3 as a small int8 ONNX file, and checks it against PyTorch."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..crops import anywhere, stack
from ..examples import load_examples
from ..samples import array, sample_inputs
from ..workspace import ROOT, arguments, update_thresholds
from . import base
from .graph import DeciderGraph
from .loss import smoothed
from .network import Adapted, load_decider
from .session import open_session
from .windows import LENGTHS

SAMPLE_CROPS = 64
# The mean difference from PyTorch in a window's highest logits, past which an export is refused.
TOLERANCE = 0.25


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--to", type=Path, default=ROOT / "models/tier3", help="folder to write")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    rng = np.random.default_rng(args.seed)

    def draw(split: str) -> Tensor:
        examples = load_examples(args.work, split, 3)
        chosen = rng.choice(len(examples), SAMPLE_CROPS)
        return stack(
            [anywhere(examples[at], max(LENGTHS) - 1, rng) for at in chosen], base.FRAME
        ).ids

    decider = load_decider(args.work / "decider.pt")
    samples = sample_inputs(decider, draw("train"), (Adapted,))
    model = DeciderGraph(decider, samples).build().SerializeToString()

    ids = draw("held-out")
    [scores] = open_session(model).run(None, {"ids": ids.numpy().astype(np.int32)})
    error = np.abs(scores.max(axis=1) - array(smoothed(decider(ids))).max(axis=1)).mean()
    print(f"Decider: {error:.3f} from PyTorch")
    if error > TOLERANCE:
        raise SystemExit(f"more than {TOLERANCE}, so nothing was written")
    args.to.mkdir(parents=True, exist_ok=True)
    (args.to / "model.onnx").write_bytes(model)
    base.tokenizer().save(str(args.to / "tokenizer.json"), pretty=False)
    update_thresholds(args.to, 3)


if __name__ == "__main__":
    main()
