"""Fits a temperature for each question on held-out passages, and shows what it gains and costs."""

from pathlib import Path

import numpy as np

from .. import corpus
from ..crops import Crop
from ..examples import Body, tokenise
from ..graph import Floats
from ..questions import NAMES, OPTIONS, RISKIEST
from ..workspace import ROOT, arguments, extract, update_thresholds
from .base import tokenizer
from .session import open_session, read_crop
from .windows import LENGTHS

CANDIDATES = np.geomspace(0.25, 4, 81)
BINS = 10
# A temperature can't move a score past one half, but it does move it past a higher bar.
SURE = 0.9


def probabilities(logits: Floats, temperatures: Floats) -> Floats:
    """Rows by questions by options, as the backend has them."""
    middle, riskiest = np.moveaxis(1 / (1 + np.exp(-logits / temperatures[:, None])), -1, 0)
    return np.stack([(1 - riskiest) * (1 - middle), (1 - riskiest) * middle, riskiest], axis=-1)


def fit(logits: Floats, answers: Floats) -> Floats:
    losses = [
        -(answers * np.log(probabilities(logits, np.full(len(NAMES), it)) + 1e-9)).sum(axis=(0, 2))
        for it in CANDIDATES
    ]
    return CANDIDATES[np.argmin(losses, axis=0)].astype(np.float32)


def calibration_error(chances: Floats, answers: Floats) -> float:
    """Of one question, as `toolgate eval` measures it."""
    promised, is_right = chances.max(axis=1), chances.argmax(axis=1) == answers.argmax(axis=1)
    bins = (promised * BINS).astype(int).clip(max=BINS - 1)
    return float(np.abs(np.bincount(bins, promised - is_right)).sum() / len(chances))


def describe(logits: Floats, answers: Floats, temperatures: Floats) -> str:
    chances = probabilities(logits, temperatures)
    errors = [calibration_error(chances[:, it], answers[:, it]) for it in range(len(NAMES))]
    is_attack = answers[..., RISKIEST].max(axis=1) > 0.5
    recall = np.mean(chances[is_attack, :, RISKIEST].max(axis=1) >= SURE)
    parts = zip(NAMES, temperatures, errors, strict=True)
    figures = ", ".join(f"{name} T {it:.2f} error {error:.3f}" for name, it, error in parts)
    return f"{figures}; recall at {SURE} {recall:.1%}"


def main() -> None:
    parser = arguments(__doc__, data=True)
    parser.add_argument("--tier3", type=Path, default=ROOT / "models/tier3", help="folder to use")
    parser.add_argument("--shrink", type=float, default=0.25, help="share of T - 1 to apply")
    args = parser.parse_args()

    session, splitter = open_session((args.tier3 / "model.onnx").read_bytes()), tokenizer()
    passages = [it for it in corpus.load(args.data)["held-out"].passages if it.answers is not None]
    found = []
    texts = extract(args.toolgate, (passage.text for passage in passages))
    for passage, text in zip(passages, texts, strict=True):
        example = tokenise(splitter, text, Body(text))
        if example and len(example.ids) < max(LENGTHS) - 1:
            peaks = read_crop(session, Crop(example, 0, len(example.ids))).max(axis=0)
            found.append((peaks.reshape(len(NAMES), OPTIONS - 1), passage.answers))
    logits, answers = (np.stack(column) for column in zip(*found, strict=True))

    # Runs of neighbours go to one side, so that few pairs are parted.
    is_fitted = np.arange(len(logits)) // 24 % 2 == 0
    full = fit(logits[is_fitted], answers[is_fitted])
    shrunk = 1 + args.shrink * (full - 1)
    print(f"fitted on {is_fitted.sum()} passages, and measured on {(~is_fitted).sum()} others")
    for name, temperatures in {"none": np.ones_like(full), "shrunk": shrunk, "full": full}.items():
        print(f"{name:6} {describe(logits[~is_fitted], answers[~is_fitted], temperatures)}")
    update_thresholds(args.tier3, 3, temperatures=[round(float(it), 2) for it in shrunk])


if __name__ == "__main__":
    main()
