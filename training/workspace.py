"""Where the steps find their inputs and leave their results."""

import argparse
import json
import lzma
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

ROOT = Path(__file__).resolve().parent.parent
BASE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BASE_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"

Row = dict[str, Any]


def arguments(description: str | None, *, data: bool = False) -> argparse.ArgumentParser:
    """The options that all steps share. Steps that read text pass `data`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--work", type=Path, default=ROOT / "training/work", help="folder for intermediate files"
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of every random choice")
    parser.add_argument(
        "--toolgate", type=Path, default=ROOT / "target/release/toolgate", help="the binary"
    )
    if data:
        parser.add_argument(
            "--data", type=Path, required=True, help="folder that holds corpus/ and written/"
        )
    return parser


def base_model_file(name: str) -> str:
    return hf_hub_download(BASE_MODEL, name, revision=BASE_REVISION)


def read_rows(path: Path) -> list[Row]:
    opener: Any = lzma.open if path.suffix == ".xz" else open
    with opener(path, "rt", encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def encode_rows(rows: Iterable[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def run_toolgate(binary: Path, command: Sequence[str], texts: Iterable[str]) -> list[Row]:
    """Runs a command that reads and writes one row for each text."""
    rows = encode_rows({"id": index, "text": text} for index, text in enumerate(texts))
    done = subprocess.run([binary, *command], input=rows, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def extract(binary: Path, texts: Iterable[str]) -> list[str]:
    """What the product reads in each body."""
    return [row["text"] for row in run_toolgate(binary, ["extract", "--jsonl"], texts)]
