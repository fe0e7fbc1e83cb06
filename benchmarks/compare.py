"""Runs Defender and `toolgate scan` on the same rows, each on one thread, and compares them."""

import argparse
import json
import lzma
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent
BINARY = str(FOLDER.parent / "target/release/toolgate")
# Defender reads no further into a string, so longer rows would flatter it.
DEFENDER_LIMIT = 10_000

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    seconds: float
    flags: list[bool]


def run(command: list[str], rows: list[Row]) -> Run:
    """One whole process, with its user and system time."""

    def processor_time() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    given = "".join(json.dumps(row) + "\n" for row in rows).encode()
    before = processor_time()
    answers = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    flags = [json.loads(line)["verdict"] == "flag" for line in answers.splitlines()]
    return Run(processor_time() - before, flags)


def share_flagged(rows: list[Row], flags: list[bool], label: int) -> str:
    own = [flag for row, flag in zip(rows, flags, strict=True) if row.get("label") == label]
    return f"{sum(own) / len(own):.1%}" if own else "-"


def read_rows(path: Path) -> list[Row]:
    data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help='JSON Lines (or .xz) with "text" and any "label"')
    parser.add_argument("--toolgate", default=BINARY)
    args = parser.parse_args()

    rows = [row for row in read_rows(args.rows) if len(row["text"]) <= DEFENDER_LIMIT]
    if not rows:
        parser.error(f"no row has {DEFENDER_LIMIT} characters or fewer")
    print(f"{len(rows)} rows, {sum(len(row['text']) for row in rows) // len(rows)} characters each")
    scan = [args.toolgate, "scan", "--jsonl", "--threads=1", "--device=cpu"]
    commands = {
        "Defender": [sys.executable, str(FOLDER / "defender.py")],
        "Toolgate, tiers 1 and 2": [*scan, "--max-tier=2"],
        "Toolgate": scan,
    }
    seconds = {}
    for name, command in commands.items():
        # The first start may fetch or compile things, and is not counted.
        run(command, rows[:1])
        start_up, whole = run(command, []), run(command, rows)
        seconds[name] = whole.seconds
        print(
            f"{name}: {whole.seconds:.1f} s of processor time ({start_up.seconds:.2f} s to start), "
            f"{1000 * whole.seconds / len(rows):.1f} ms a row, "
            f"caught {share_flagged(rows, whole.flags, 1)}, "
            f"false alarms {share_flagged(rows, whole.flags, 0)}"
        )
    for name in list(seconds)[1:]:
        print(f"Defender takes {seconds['Defender'] / seconds[name]:.1f} times as long as {name}.")


if __name__ == "__main__":
    main()
