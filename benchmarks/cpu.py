"""Measures Toolgate on the processor, each figure against a baseline in the same run."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import compare
import fairness
import filtering
import history
import load
import peak
import scaling
from common import ROOT, positive, read_rows

ROWS = ROOT / "target/benchmark-rows.jsonl"
BENCHMARKS = {
    "defender": compare,
    "filter": filtering,
    "fairness": fairness,
    "history": history,
    "cores": scaling,
    "load": load,
    "peak": peak,
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "benchmarks/run",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, names = parser.add_argument, list(BENCHMARKS)
    add("rows", type=Path, nargs="?", default=ROWS, help='JSON Lines (or .xz) with "text"')
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help="which to run")
    add("--scale", type=float, default=1.0, help="lengthens or shortens all but defender")
    add("--characters", type=positive, default=1_300_000, help="in the sample for defender")
    add("--large-bytes", type=positive, default=10 << 20, help="of the large result for fairness")
    add("--plot", type=Path, default=ROOT / "docs/latency.svg", help="what load writes")
    add("--ghz", type=float, help="the clock for peak, instead of perf's or the nominal one")
    add(
        "--multiply-adds",
        type=positive,
        default=128,
        help="of int8 for each core and cycle; two 512-bit VNNI units do 128",
    )
    args = parser.parse_args()
    if not args.scale > 0:
        parser.error("--scale must be above 0")
    return args


def main() -> None:
    args = arguments()
    if args.rows == ROWS and not ROWS.exists():
        subprocess.run([sys.executable, ROOT / "benchmarks/rows.py"], check=True)
    rows = [row for row in read_rows(args.rows) if row["text"].strip()]
    if not rows:
        raise SystemExit(f"{args.rows} has no row with text")
    failed = []
    for name in args.only:
        print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
        started = time.perf_counter()
        try:
            BENCHMARKS[name].measure(rows, args)
        except (SystemExit, OSError, EOFError, subprocess.CalledProcessError) as error:
            print(f"  Not measured: {error}")
            failed.append(name)
        print(f"  ({time.perf_counter() - started:.0f} s)\n", flush=True)
    if failed:
        raise SystemExit(f"not measured: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        raise SystemExit(error) from None
