"""Has tier 3 label each token of some training crops, for `train_reader --distilled`."""

from pathlib import Path

import numpy as np

from ..crops import Crop
from ..examples import Example, load_examples, save_examples
from ..graph import Floats
from ..sampling import Spot, crop, is_document
from ..workspace import ROOT, arguments
from .session import open_session, read_crop
from .windows import LENGTHS, hard_negatives, is_familiar


def translate(window: Crop, chances: Floats, student: Example) -> Example:
    """The window in the student's tokens, each with the chance of the teacher's token there."""
    offsets = window.example.offsets[window.start : window.end]
    kept = (student.offsets >= offsets[0]) & (student.offsets <= offsets[-1])
    taught = chances[offsets.searchsorted(student.offsets[kept], "right") - 1]
    return Example(student.ids[kept], student.offsets[kept], 0, taught=taught)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tier3", type=Path, default=ROOT / "models/tier3", help="the teacher")
    parser.add_argument("--crops", type=int, default=20_000, help="crops to label")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)

    tiers = (load_examples(args.work, "train", tier) for tier in (2, 3))
    pairs = list(zip(*tiers, strict=True))
    students = {id(teacher): student for student, teacher in pairs}
    documents = [pair for pair in pairs if is_document(pair[0])]
    planted = [Spot(teacher) for _, teacher in pairs if not is_document(teacher)]
    session, made = open_session((args.tier3 / "model.onnx").read_bytes()), []
    for spots, share in ((hard_negatives(documents), 0.3), (planted, 0.7)):
        # Tier 3 has nothing to teach in scripts that it hardly knows.
        familiar = [spot for spot in spots if is_familiar(spot.example, spot.centre)]
        for index in rng.permutation(len(familiar))[: round(share * args.crops)]:
            window = crop(familiar[index], max(LENGTHS) - 1, rng)
            chances = 1 / (1 + np.exp(-read_crop(session, window)[:, 1::2].max(axis=1)))
            made.append(translate(window, chances, students[id(window.example)]))
    save_examples(args.work, "distilled", 2, (example for example in made if len(example.ids)))
    print(f"{len(made)} crops labelled")


if __name__ == "__main__":
    main()
