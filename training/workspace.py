"""Where the steps find their inputs and leave their results."""

import argparse
import json
import lzma
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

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
        parser.add_argument("--data", type=Path, help="folder that holds corpus/ and written/")
    return parser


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


def scan(binary: Path, rows: Sequence[Row], *options: str | Path) -> list[Row]:
    """The product's report on each row."""
    command = ["scan", "--jsonl", *map(str, options)]
    return run_toolgate(binary, command, (row["text"] for row in rows))


def update_thresholds(folder: Path, tier: int, **changes: Any) -> Row:
    """A folder that has no thresholds yet starts from the shipped ones."""
    path = folder / "thresholds.json"
    source = path if path.exists() else ROOT / f"models/tier{tier}/thresholds.json"
    settings: Row = {**json.loads(source.read_text(encoding="utf-8-sig")), **changes}
    path.write_text(json.dumps(settings, indent=2) + "\n")
    return settings


def extract(binary: Path, texts: Iterable[str]) -> list[str]:
    """What the product reads in each body."""
    return [row["text"] for row in run_toolgate(binary, ["extract", "--jsonl"], texts)]
