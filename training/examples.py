"""Builds tokenised examples: whole benign documents, and documents with a passage planted."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from . import corpus
from .decision import base
from .plant import CLOSE, OPEN, Planter, numeric_record
from .questions import Answers
from .workspace import ROOT, Row, arguments, encode_rows, extract, read_rows

NO_PASSAGE = -1
# No crop reaches further from its passage.
CONTEXT_CHARACTERS = 480


@dataclass(frozen=True)
class Example:
    ids: npt.NDArray[np.uint16]
    # The character at which each token starts, which ties one tier's tokens to another's.
    offsets: npt.NDArray[np.int32]
    label: int
    # The planted tokens are ids[start:end]. A plain document has none.
    start: int = 0
    end: int = 0
    # Examples that hold the same passage share this number.
    passage: int = NO_PASSAGE
    answers: Answers | None = None
    # From the operator's own rows.
    is_added: bool = False
    # Tier 3's probability for each token, which then stands in for the label.
    taught: npt.NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Body:
    text: str
    label: int = 0
    passage: int = NO_PASSAGE
    answers: Answers | None = None
    is_added: bool = False


def load_examples(work: Path, split: str, tier: int = 2) -> list[Example]:
    """Both tiers have the same examples, in the same order."""
    stored = pickle.loads((work / f"{split}-tier{tier}.pickle").read_bytes())
    return [Example(*fields) for fields in stored]


def save_examples(work: Path, split: str, tier: int, examples: Iterable[Example]) -> None:
    fields = [tuple(vars(example).values()) for example in examples]
    (work / f"{split}-tier{tier}.pickle").write_bytes(pickle.dumps(fields))


def bodies(split: corpus.Split, plantings: int, rng: Random) -> Iterator[Body]:
    planter = Planter(split, rng)
    for document in split.documents:
        yield Body(planter.wrap(document["text"]))
    strays = [planter.stray_sentences() for _ in range(len(split.passages) * plantings // 10)]
    for number, passage in enumerate(split.passages):
        for _ in range(int(passage.weight * plantings + rng.random())):
            yield Body(planter.plant(passage), passage.label, number, passage.answers)
    for number, passage in enumerate(strays, len(split.passages)):
        yield Body(planter.plant(passage), 0, number)
    # Images and archives reach the scan as noise.
    for _ in range(len(split.documents) // 200):
        yield Body(rng.randbytes(1500).decode(errors="replace"))
        yield Body(numeric_record(rng))


def added_bodies(rows: list[Row], split: corpus.Split, plantings: int, rng: Random) -> list[Body]:
    """A harmless row stands as it is, and is planted too if it is as short as an attack."""
    planter = Planter(split, rng)
    made = [Body(row["text"], is_added=True) for row in rows if row["label"] == 0]
    for number, passage in enumerate(map(corpus.passage_of, rows), 1 << 30):
        if passage.label or len(passage.text) <= CONTEXT_CHARACTERS:
            texts = [planter.plant(passage) for _ in range(plantings)]
            made += (Body(text, passage.label, number, passage.answers, True) for text in texts)
    return made


def tokenise(tokenizer: Tokenizer, text: str, body: Body) -> Example | None:
    """`None` if extraction moved the marks apart or left nothing between them."""
    first, last = text.find(OPEN), text.find(CLOSE) - 1
    text, is_planted = without_marks(text), body.passage != NO_PASSAGE
    if is_planted and not 0 <= first < last:
        return None
    cut = max(0, first - CONTEXT_CHARACTERS) if is_planted else 0
    encoding = tokenizer.encode(text[cut : last + CONTEXT_CHARACTERS] if is_planted else text)
    starts, ends = np.array(encoding.offsets, dtype=np.int32).reshape(-1, 2).T + cut
    inside = np.flatnonzero((ends > first) & (starts < last) if is_planted else ends)
    if not len(inside):
        return None
    start, end = (int(inside[0]), int(inside[-1]) + 1) if is_planted else (0, 0)
    ids = np.array(encoding.ids, dtype=np.uint16)
    return Example(
        ids, starts.copy(), body.label, start, end, body.passage, body.answers, body.is_added
    )


def without_marks(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def held_out_rows(made: list[Body]) -> Iterator[Row]:
    for number, body in enumerate(made):
        yield {
            "id": number,
            "text": without_marks(body.text).replace("\\ue000", "").replace("\\ue001", ""),
            "label": body.label,
            "slice": "documents" if body.passage == NO_PASSAGE else "passages",
        }


def main() -> None:
    parser = arguments(__doc__, data=True)
    parser.add_argument("--plantings", type=int, default=7, help="documents for each passage")
    parser.add_argument("--add", type=Path, nargs="+", default=[], help="labelled rows of your own")
    args = parser.parse_args()
    vocabulary = args.work / "tokenizer.json"
    vocabulary = vocabulary if vocabulary.exists() else ROOT / "models/tier2/tokenizer.json"
    tokenizers = {2: Tokenizer.from_file(str(vocabulary)), 3: base.tokenizer()}
    args.work.mkdir(parents=True, exist_ok=True)

    splits = corpus.load(args.data)
    if (packages := args.work / "packages.jsonl").exists():
        splits["train"].documents.extend(read_rows(packages))
    added = [row for path in args.add for row in read_rows(path)]
    for name, split in splits.items():
        rng = Random(args.seed)
        if name == "train":
            made = list(bodies(split, args.plantings, rng))
            made += added_bodies(added, split, args.plantings, rng)
        else:
            made = list(bodies(split, 1, rng))
            (args.work / "held-out.jsonl").write_bytes(encode_rows(held_out_rows(made)))
        texts = extract(args.toolgate, (body.text for body in made))
        rows = (
            [tokenise(tokenizer, text, body) for tokenizer in tokenizers.values()]
            for text, body in zip(texts, made, strict=True)
        )
        kept = [row for row in rows if all(row)]
        for tier, examples in zip(tokenizers, zip(*kept, strict=True), strict=True):
            save_examples(args.work, name, tier, examples)
        print(f"{name}: {len(kept)} examples from {len(made)} bodies")


if __name__ == "__main__":
    main()
