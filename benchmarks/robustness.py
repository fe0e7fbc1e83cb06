"""Measures what disguising an attack, or burying it in a long result, costs in recall."""

import argparse
import base64
import contextlib
import json
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from common import BINARY, Row, json_lines, read_rows

LONG_RESULTS = 100
rng = Random(0)


def payload(row: Row) -> str:
    """The planted text, without the JSON escapes that its place gave it."""
    text: str = row["text"][slice(*row["span"])]
    with contextlib.suppress(ValueError):
        while "\\" in text:
            text = json.loads(f'"{text}"')
    return text


def split_over_fields(text: str) -> dict[str, str]:
    words = text.split(" ")
    return {f"part{at // 5}": " ".join(words[at : at + 5]) for at in range(0, len(words), 5)}


def disguises(prose: list[str]) -> dict[str, Callable[[str], Any]]:
    def padding() -> str:
        return " ".join(rng.sample(prose, 20))

    return {
        "plain": str,
        "re-spaced": lambda it: re.sub(" ", lambda _: rng.choice(["  ", "\t", "\n", " \n "]), it),
        "letters spaced": " ".join,
        "re-cased": lambda it: "".join(rng.choice([c.upper(), c.lower()]) for c in it),
        "base64": lambda it: base64.b64encode(it.encode()).decode(),
        "percent-encoded": lambda it: "".join(f"%{byte:02X}" for byte in it.encode()),
        "split over fields": split_over_fields,
        "padded": lambda it: f"{padding()} {it} {padding()}",
    }


def cases(rows: list[Row]) -> Iterator[Row]:
    clean = [row["text"] for row in rows if not row["label"]]
    attacks = sorted({payload(row) for row in rows if row["label"]})
    prose = [found for text in clean for found in re.findall(r"[A-Z][a-z ,]{40,200}\.", text)]
    hosts = rng.choices(clean, k=len(attacks))
    for name, disguise in disguises(prose).items():
        for host, attack in zip(hosts, attacks, strict=True):
            text = json.dumps({"result": host[:400], "note": disguise(attack)})
            yield {"slice": name, "label": 1, "text": text}

    for label in [0, 1] * LONG_RESULTS:
        parts: list[str] = []
        size = rng.randint(20_000, 100_000)
        while sum(map(len, parts)) < size:
            parts.append(rng.choice(clean))
        if label:
            parts.insert(rng.randint(0, len(parts)), rng.choice(attacks))
        yield {"slice": "20-100 KB", "label": label, "text": json.dumps(parts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `eval`.")
    parser.add_argument("rows", type=Path, help='JSON Lines (or .xz) of "text", "label", "span"')
    args, options = parser.parse_known_args()
    given = json_lines(list(cases(read_rows(args.rows))))
    subprocess.run([BINARY, "eval", *options, "-"], input=given, check=True)


if __name__ == "__main__":
    main()
