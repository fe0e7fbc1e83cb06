"""Fixes the threshold on labelled rows that training never saw, scanned by the product itself."""

from pathlib import Path

import numpy as np

from .workspace import ROOT, arguments, read_rows, scan, update_thresholds

# Above any evidence, so that no scan stops early and each score gives back its evidence.
MEASURING_THRESHOLD = 10
# By tier. The held-out documents are harder than most traffic.
FALSE_ALARMS = {2: 0.02, 3: 0.01}
ROUNDS = 5
CLOSE_ENOUGH = 0.05


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tier", type=int, choices=(2, 3), default=2, help="the tier to fit")
    parser.add_argument("--model", type=Path, default=ROOT / "models/tier2", help="tier 2's folder")
    parser.add_argument("--tier3", type=Path, default=ROOT / "models/tier3", help="tier 3's folder")
    parser.add_argument("--rows", type=Path, help="rows to use in place of the held-out ones")
    parser.add_argument(
        "--false-alarms", type=float, help="share of documents [0.02 or 0.01 by tier]"
    )
    args = parser.parse_args()

    rows = read_rows(args.rows or args.work / "held-out.jsonl")
    # Planted look-alikes are far harder than real traffic, so they don't set the threshold.
    rows = [row for row in rows if row["label"] == 1 or row.get("slice") != "passages"]
    options = ["--model", args.model, "--tier3", args.tier3, f"--max-tier={args.tier}"]
    is_attack = np.array([row["label"] == 1 for row in rows])
    share = args.false_alarms or FALSE_ALARMS[args.tier]

    for _ in range(ROUNDS):
        reports = scan(args.toolgate, rows, *options, f"--threshold={MEASURING_THRESHOLD}")
        scores = np.array([report["score"] for report in reports]).clip(1e-12, 0.5)
        evidence = np.log(scores / (1 - scores)) + MEASURING_THRESHOLD
        level = float(np.quantile(evidence[~is_attack], 1 - share))
        if args.tier == 2:
            update_thresholds(args.model, 2, threshold=round(level, 2))
            break
        # The tiers share one threshold, so tier 3's evidence moves to meet it. Not all of it
        # moves alike, hence the rounds.
        gap = update_thresholds(args.model, 2)["threshold"] - level
        if abs(gap) < CLOSE_ENOUGH:
            break
        offset = update_thresholds(args.tier3, 3)["offset"] + gap
        update_thresholds(args.tier3, 3, offset=round(offset, 2))
    if is_attack.any():
        print(f"it flags {np.mean(evidence[is_attack] >= level):.1%} of these attacks")


if __name__ == "__main__":
    main()
