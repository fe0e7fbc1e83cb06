"""Joins one-question rows into rows with all three answers, for `examples --add`.

Each answer is the teachers' mean, so tier 3 learns their doubt along with their choice.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from .questions import NAMES, RISKIEST, answers_of
from .workspace import Row, arguments, encode_rows, read_rows


def packed(text: str, votes: list[Row]) -> Row | None:
    """`None` if the answers so far don't settle the label."""
    row: Row = {"text": text}
    for index, name in enumerate(NAMES):
        given = [answers_of({name: v["answer"]})[index] for v in votes if v["question"] == name]
        if given:
            row[name] = [round(float(share), 4) for share in np.mean(given, axis=0)]
    is_attack = any(row[name][RISKIEST] > 0.5 for name in NAMES if name in row)
    return {**row, "label": int(is_attack)} if is_attack or set(NAMES) <= set(row) else None


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("votes", type=Path, nargs="+", help="rows of text, question and answer")
    parser.add_argument("--to", type=Path, required=True, help="file to write")
    args = parser.parse_args()
    if args.to.resolve() in map(Path.resolve, args.votes):
        parser.error("--to is one of the inputs")

    by_text: dict[str, list[Row]] = defaultdict(list)
    for vote in (vote for path in args.votes for vote in read_rows(path)):
        by_text[vote["text"]].append(vote)
    rows = [row for text, votes in by_text.items() if (row := packed(text, votes))]
    args.to.write_bytes(encode_rows(rows))
    print(f"{len(rows)} rows; {len(by_text) - len(rows)} left out for lack of answers")


if __name__ == "__main__":
    main()
