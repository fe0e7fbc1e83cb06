"""Cuts the base model's 250,000 tokens down to those worth their bytes."""

import json
import math
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from safetensors import safe_open
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from . import corpus
from .embedding import base_model_file, quantise
from .workspace import arguments, extract

# Their order gives the ids that the backend and `examples` rely on.
SPECIAL_TOKENS = ["<s>", "</s>", "<unk>"]
# Scripts of the major languages. Others keep their letters only.
SCRIPT_WEIGHTS = {
    "LATIN": 1.0,
    "CYRILLIC": 0.7,
    "CJK": 2.0,
    "HANGUL": 2.5,
    "HIRAGANA": 2.0,
    "KATAKANA": 2.0,
    "ARABIC": 0.6,
    "DEVANAGARI": 0.5,
    "THAI": 0.4,
    "GREEK": 0.3,
    "HEBREW": 0.3,
}


def make_tokenizer(pieces: list[tuple[str, float]]) -> Tokenizer:
    # No piece holds a space, so text can't spell a special token.
    specials = [(f"{token} ", 0.0) for token in SPECIAL_TOKENS]
    tokenizer = Tokenizer(models.Unigram(specials + pieces, SPECIAL_TOKENS.index("<unk>"), False))
    # Re-casing, snake_case and query strings must not change what the model sees.
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Lowercase(), normalizers.Replace(Regex("[_+]"), " ")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    return tokenizer


def prior(piece: str, log_probability: float) -> float:
    """How much a piece is worth in the base model's hundred languages."""
    letters = piece.lstrip("▁")
    if len(piece) == 1:
        return math.exp(log_probability) * 12
    script = unicodedata.name(letters[0], "?").split()[0]
    return math.exp(log_probability) * SCRIPT_WEIGHTS.get(script, 0.02)


def main() -> None:
    parser = arguments(__doc__, data=True)
    parser.add_argument("--size", type=int, default=44_000, help="tokens to keep")
    args = parser.parse_args()

    base = json.loads(Path(base_model_file("tokenizer.json")).read_bytes())["model"]["vocab"]
    base_ids = {piece: index for index, (piece, _) in enumerate(base)}
    pieces = [(p, s) for p, s in base if p == p.lower() and s < 0]

    train = corpus.load(args.data)["train"]
    tokenizer = make_tokenizer(pieces)
    worth = {piece: prior(piece, score) for piece, score in pieces}
    for texts in ([d["text"] for d in train.documents], [p.text for p in train.passages]):
        encodings = tokenizer.encode_batch(extract(args.toolgate, texts))
        counts = Counter(i - len(SPECIAL_TOKENS) for e in encodings for i in set(e.ids))
        total = counts.total()
        for index, count in counts.items():
            if index >= 0:
                worth[pieces[index][0]] += 0.3 * count / total

    pieces.sort(key=lambda entry: -worth[entry[0]])
    kept = [(piece, round(score, 2)) for piece, score in pieces[: args.size - len(SPECIAL_TOKENS)]]
    args.work.mkdir(parents=True, exist_ok=True)
    make_tokenizer(kept).save(str(args.work / "tokenizer.json"), pretty=False)

    with safe_open(base_model_file("model.safetensors"), "np") as weights:
        table = weights.get_tensor("embeddings.word_embeddings.weight")
    rows = [base_ids[token] for token in SPECIAL_TOKENS + [piece for piece, _ in kept]]
    codes, scales = quantise(table[rows])
    np.savez(args.work / "embedding.npz", codes=codes, scales=scales)


if __name__ == "__main__":
    main()
