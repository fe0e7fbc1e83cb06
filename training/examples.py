"""Builds tokenised examples: whole benign documents, and documents with a passage planted."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from . import corpus
from .plant import CLOSE, OPEN, Planter
from .workspace import arguments, encode_rows, extract, read_rows

NO_PASSAGE = -1
# No crop reaches further from its passage.
CONTEXT_TOKENS = 128


@dataclass(frozen=True)
class Example:
    ids: npt.NDArray[np.uint16]
    label: int
    # The planted tokens are ids[start:end]. A plain document has none.
    start: int
    end: int
    # Examples that hold the same passage share this number.
    passage: int


def load_examples(work: Path, split: str) -> list[Example]:
    return [Example(*fields) for fields in pickle.loads((work / f"{split}.pickle").read_bytes())]


def bodies(split: corpus.Split, plantings: int, rng: Random) -> Iterator[tuple[str, int, int]]:
    """Each body with its label and the number of its passage."""
    planter = Planter(split, rng)
    for document in split.documents:
        yield planter.wrap(document["text"]), 0, NO_PASSAGE
    strays = [planter.stray_sentences() for _ in range(len(split.passages) * plantings // 10)]
    for number, passage in enumerate(split.passages):
        for _ in range(int(passage.weight * plantings + rng.random())):
            yield planter.plant(passage), passage.label, number
    for number, passage in enumerate(strays, len(split.passages)):
        yield planter.plant(passage), 0, number
    # Images and archives reach the scan as noise.
    for _ in range(len(split.documents) // 200):
        yield rng.randbytes(1500).decode(errors="replace"), 0, NO_PASSAGE


def tokenise(tokenizer: Tokenizer, text: str, label: int, passage: int) -> Example | None:
    """`None` if extraction moved the marks apart or left nothing between them."""
    first, last = text.find(OPEN), text.find(CLOSE) - 1
    encoding = tokenizer.encode(without_marks(text))
    ids = np.array(encoding.ids, dtype=np.uint16)
    if passage == NO_PASSAGE:
        return Example(ids, 0, 0, 0, passage) if len(ids) else None
    inside = [
        at for at, (start, end) in enumerate(encoding.offsets) if end > first and start < last
    ]
    if first < 0 or not inside:
        return None
    start, end = inside[0], inside[-1] + 1
    cut = max(0, start - CONTEXT_TOKENS)
    return Example(ids[cut : end + CONTEXT_TOKENS], label, start - cut, end - cut, passage)


def without_marks(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def main() -> None:
    parser = arguments(__doc__, data=True)
    parser.add_argument("--plantings", type=int, default=7, help="documents for each passage")
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(args.work / "tokenizer.json"))

    splits = corpus.load(args.data)
    splits["train"].documents.extend(read_rows(args.work / "packages.jsonl"))
    for name, split in splits.items():
        plantings = args.plantings if name == "train" else 1
        made = list(bodies(split, plantings, Random(args.seed)))
        texts = extract(args.toolgate, (body for body, _, _ in made))
        examples = (tokenise(tokenizer, t, *m[1:]) for t, m in zip(texts, made, strict=True))
        fields = [tuple(vars(example).values()) for example in examples if example]
        (args.work / f"{name}.pickle").write_bytes(pickle.dumps(fields))
        print(f"{name}: {len(fields)} examples from {len(made)} bodies")

        if name == "held-out":
            rows = (
                {
                    "id": number,
                    "text": without_marks(body).replace("\\ue000", "").replace("\\ue001", ""),
                    "label": label,
                    "slice": "documents" if passage == NO_PASSAGE else "passages",
                }
                for number, (body, label, passage) in enumerate(made)
            )
            (args.work / "held-out.jsonl").write_bytes(encode_rows(rows))


if __name__ == "__main__":
    main()
