"""Defender's processor time against that of `toolgate scan`, each on one thread."""

import hashlib
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import mean

from common import BINARY, ROOT, UNCACHED_CPU, Row, by_kind, processor_seconds
from figures import Target, in_turn, show
from scanner import Scanner, scanner

# Defender reads no further into a string, so longer rows would flatter it.
DEFENDER_LIMIT = 10_000
SCAN = [BINARY, "scan", "--jsonl", "--threads=1", *UNCACHED_CPU]
COMMANDS = {
    "Defender": [sys.executable, str(ROOT / "benchmarks/defender.py")],
    "Tiers 1 and 2": [*SCAN, "--max-tier=2"],
    "The default cascade": SCAN,
}
TARGETS = {"Tiers 1 and 2": Target(10, 20), "The default cascade": Target(2, 5)}


@dataclass(frozen=True)
class Run:
    seconds: float
    flags: list[bool]


def run(side: Scanner, rows: list[Row]) -> Run:
    before = processor_seconds(side.process.pid)
    flags = side.flags(rows)
    return Run(processor_seconds(side.process.pid) - before, flags)


def sample(rows: list[Row], characters: int) -> list[Row]:
    """The same rows each time, whatever their order."""
    chosen = []
    for row in sorted(rows, key=lambda it: hashlib.sha256(ascii(it["text"]).encode()).digest()):
        if characters > 0 and len(row["text"]) <= DEFENDER_LIMIT:
            chosen.append(row)
            characters -= len(row["text"])
    if not chosen:
        raise SystemExit(f"no row has {DEFENDER_LIMIT} characters or fewer")
    return chosen


def share_flagged(rows: list[Row], flags: list[bool], label: int) -> str:
    own = [flag for row, flag in zip(rows, flags, strict=True) if row.get("label") == label]
    return f"{sum(own) / len(own):.1%}" if own else "-"


def measure(rows: list[Row], args: Namespace) -> None:
    kinds = by_kind(sample(rows, args.characters))
    rows = [row for own in kinds.values() for row in own]
    print(f"  {len(rows)} rows, {mean(len(row['text']) for row in rows):.0f} characters each")
    # The first start may fetch or compile things, and is not counted.
    for command in COMMANDS.values():
        with scanner(command):
            pass
    runs: dict[str, list[Run]] = {name: [] for name in COMMANDS}
    with ExitStack() as stack:
        sides = {name: stack.enter_context(scanner(it)) for name, it in COMMANDS.items()}
        start_up = {name: processor_seconds(it.process.pid) for name, it in sides.items()}
        for turn, own in enumerate(kinds.values()):
            for name in in_turn(sides, turn):
                runs[name].append(run(sides[name], own))

    seconds = {name: sum(it.seconds for it in runs[name]) for name in runs}
    whole = {name: seconds[name] + start_up[name] for name in runs}
    for name in runs:
        flags = [flag for it in runs[name] for flag in it.flags]
        print(
            f"  {name}: {start_up[name]:.2f} s to start, "
            f"{1000 * seconds[name] / len(rows):.2f} ms a row, "
            f"caught {share_flagged(rows, flags, 1)}, false alarms {share_flagged(rows, flags, 0)}"
        )
    for name, target in TARGETS.items():
        show(f"{name}, with start-up", whole["Defender"], whole[name], "s", target)
        show(f"{name}, without", seconds["Defender"], seconds[name], "s", target)
        for kind, theirs, ours in zip(kinds, runs["Defender"], runs[name], strict=True):
            show(f"  {kind}", theirs.seconds, ours.seconds, "s")
