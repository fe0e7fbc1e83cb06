"""Fixes the threshold on labelled rows that training never saw, scanned by the product itself."""

import json
from pathlib import Path

import numpy as np

from .workspace import ROOT, arguments, read_rows, run_toolgate

FORMAT_VERSION = 1


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", type=Path, default=ROOT / "models/tier2", help="folder to use")
    parser.add_argument("--rows", type=Path, help="rows to use in place of the held-out ones")
    parser.add_argument("--false-alarms", type=float, default=0.011, help="share of documents")
    parser.add_argument(
        "--gate", type=float, default=-1.5, help="screen logit that the reader reads"
    )
    parser.add_argument(
        "--screen-weight", type=float, default=0.5, help="screen's share in a score"
    )
    parser.add_argument(
        "--length-penalty", type=float, default=0.4, help="logits for each doubling"
    )
    args = parser.parse_args()

    def write(threshold: float) -> None:
        settings = {
            "version": FORMAT_VERSION,
            "gate": args.gate,
            "screen_weight": args.screen_weight,
            "threshold": round(threshold, 2),
            "length_penalty": args.length_penalty,
        }
        (args.model / "thresholds.json").write_text(json.dumps(settings, indent=2) + "\n")

    # With a threshold of 0, a score's logit is its evidence.
    write(0.0)
    rows = read_rows(args.rows or args.work / "held-out.jsonl")
    command = ["scan", "--jsonl", "--model", str(args.model)]
    answers = run_toolgate(args.toolgate, command, (row["text"] for row in rows))
    scores = np.array([answer["score"] for answer in answers]).clip(1e-6, 1 - 1e-6)
    evidence = np.log(scores / (1 - scores))

    is_attack = np.array([row["label"] == 1 for row in rows])
    # Planted look-alikes are far harder than real traffic, so they don't set the threshold.
    is_document = ~is_attack & np.array([row.get("slice") != "passages" for row in rows])
    threshold = float(np.quantile(evidence[is_document], 1 - args.false_alarms))
    write(threshold)
    caught = np.mean(evidence[is_attack] >= threshold)
    print(f"threshold {threshold:.2f} flags {caught:.1%} of attacks")


if __name__ == "__main__":
    main()
