"""The pretrained model that tier 3 adapts, and how its text is tokenised."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

BASE_MODEL = "answerdotai/ModernBERT-base"
BASE_REVISION = "8949b909ec900327062f0ebf497f51aef5e6f0c8"
WEIGHTS_FILE = "model.safetensors"
# The start and end tokens.
FRAME = (50281, 50282)


def base_file(name: str) -> Path:
    return Path(hf_hub_download(BASE_MODEL, name, revision=BASE_REVISION))


def tokenizer() -> Tokenizer:
    """Case and the width of a gap change no token, and no text can spell a special one."""
    settings = json.loads(base_file("tokenizer.json").read_text())
    made = Tokenizer.from_str(json.dumps({**settings, "added_tokens": [], "post_processor": None}))
    made.normalizer = normalizers.Sequence(
        [
            normalizers.Lowercase(),
            normalizers.Replace(Regex(r"[^\S\n]+"), " "),
            normalizers.Replace(Regex(r" ?\n[ \n]*"), "\n "),
        ]
    )
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return made
