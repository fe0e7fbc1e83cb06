"""The share of one core's int8 peak that inference reaches."""

import re
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import mean

from bodies import SMALL
from common import BINARY, Row, bench, cores, on_cores
from operations import TOKEN_WORK

SECONDS = 3


def measured_gigahertz() -> float | None:
    """Most virtual machines have no counter of cycles."""
    if not shutil.which("perf"):
        return None
    command = ["perf", "stat", "-x,", "-e", "cycles:u,task-clock"]
    command += [sys.executable, "-c", "sum(range(50_000_000))"]
    counts = subprocess.run(command, capture_output=True, text=True).stderr
    cycles = re.search(r"^(\d+),,cycles", counts, re.M)
    milliseconds = re.search(r"^([\d.]+),msec,task-clock", counts, re.M)
    return int(cycles[1]) / float(milliseconds[1]) / 1e6 if cycles and milliseconds else None


def clock(given: float | None) -> tuple[float, str]:
    """In GHz, with where that came from."""
    if given:
        return given, "given"
    if measured := measured_gigahertz():
        return measured, "measured"
    if stated := re.search(r"cpu MHz\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text()):
        return float(stated[1]) / 1000, "nominal; if it boosts, give --ghz or shares are too high"
    raise SystemExit("the clock is unknown: give --ghz")


def measure(rows: list[Row], args: Namespace) -> None:
    gigahertz, source = clock(args.ghz)
    peak = gigahertz * args.multiply_adds
    print(f"  Clock: {gigahertz:.2f} GHz ({source})")
    print(f"  Peak: 1 core x clock x {args.multiply_adds} = {peak:.0f} billion multiply-adds/s")
    print("  Times include extraction and tokenising.")
    options = [f"--sizes={SMALL}", "--through=scan", "--clients=8", "--threads=1"]
    options.append(f"--seconds={SECONDS * args.scale}")
    lines = bench(rows, *options, program=[*on_cores(cores()[:1]), BINARY])
    # Billions of multiply-adds, and seconds, for a result.
    costs = {}
    for line in (it for it in lines if "case" in it):
        tokens = zip(line["measured"]["tokens"], TOKEN_WORK.values(), strict=True)
        work = sum(number * each for number, each in tokens) / 1e9
        costs[line["case"]["kind"]] = work, 1 / line["measured"]["per_second"]
    costs["mean"] = mean(it[0] for it in costs.values()), mean(it[1] for it in costs.values())
    for kind, (work, seconds) in costs.items():
        print(
            f"  {kind}: {work:.3f} billion in {1000 * seconds:.2f} ms, "
            f"{work / seconds:.0f} billion/s, {work / seconds / peak:.1%} of the peak"
        )
