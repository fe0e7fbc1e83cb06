"""Compares Toolgate, with tier 3 reading every result, and the published recipe on one GPU."""

import argparse
import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import mean

import torch
from client import request, send_all
from common import BINARY, Server, cores, get, positive, read_rows, serve
from figures import p99
from operations import TOKEN_WORK, recipe_work
from recipe import QUESTIONS, Recipe, Speed, padded_length, tokenise

# The recipe has no way to read long results, and each bucket takes it a while to compile.
LONGEST_TEXT = 1024 - len(QUESTIONS)
# How far a row may be from `--about`.
SPREAD = 0.2


def backend(args: argparse.Namespace, device: str) -> AbstractContextManager[Server]:
    """Rows are sent many times, so no verdict may be cached."""
    options = [f"--device={device}", f"--threads={args.threads}", "--tier3-reads=all", "--cache=0"]
    return serve(*options, program=[args.toolgate])


async def load(port: int, texts: list[str], clients: int, seconds: float) -> Speed:
    """Sends all of `texts`, again and again until `seconds` have passed."""
    requests = [request("/v1/scan", text) for text in texts]

    def passes() -> Iterator[bytes]:
        yield from requests
        while time.perf_counter() < started + seconds:
            yield from requests

    started = time.perf_counter()
    times = await send_all(port, passes(), clients)
    return Speed(len(times) / (time.perf_counter() - started), p99(times))


def race(args: argparse.Namespace, texts: list[str], ids: list[list[int]]) -> None:
    ours, theirs = [], []
    # One at a time, so that each has the whole device.
    with backend(args, args.device) as server:
        asyncio.run(load(server.port, texts, max(args.clients), args.seconds / 4))
        for clients in args.clients:
            ours.append(asyncio.run(load(server.port, texts, clients, args.seconds)))
            print(f"Toolgate, {clients} clients: {ours[-1]}", flush=True)
    torch.set_num_threads(args.threads)
    recipe = Recipe(args.device)
    for size in args.batch_sizes:
        try:
            theirs.append(recipe.measure(ids, size, args.seconds))
            print(f"Recipe, batches of {size}: {theirs[-1]}", flush=True)
        except torch.OutOfMemoryError:
            print(f"Recipe, batches of {size}: out of memory")
    if not theirs:
        raise SystemExit("no batch of the recipe's fitted in memory")
    best, baseline = (max(side, key=lambda it: it.results_a_second) for side in (ours, theirs))
    device = torch.cuda.get_device_name() if args.device == "cuda" else "the CPU"
    print(f"At their best, on {device} with {args.threads} threads:")
    print(f"  Toolgate: {best}\n  Recipe: {baseline}")
    print(f"  Ratio: {best.results_a_second / baseline.results_a_second:.2f}")


def count(args: argparse.Namespace, texts: list[str], ids: list[list[int]]) -> None:
    """The backend counts the tokens that it runs, padding and overlap included."""
    with backend(args, "cpu") as server:
        asyncio.run(load(server.port, texts, args.threads, 0))
        metrics = (get(server.port, "/metrics") or b"").decode()
    counted = dict(re.findall(r'^toolgate_tokens_total\{network="(\w+)"\} (\d+)', metrics, re.M))
    tokens = {network: int(counted.get(network, 0)) / len(texts) for network in TOKEN_WORK}
    work = {network: tokens[network] * TOKEN_WORK[network] for network in TOKEN_WORK}
    ours = sum(work.values())

    print("For a result, on average:")
    for network, done in work.items():
        print(f"  {network}: {tokens[network]:.0f} tokens, {done / 1e9:.2f} billion multiply-adds")
    print(f"  Toolgate in all: {ours / 1e9:.2f} billion multiply-adds")
    for name, lengths in {
        "Recipe": [padded_length(row) for row in ids],
        "Recipe without its padding": [len(row) + len(QUESTIONS) for row in ids],
    }.items():
        theirs = mean(map(recipe_work, lengths))
        print(
            f"  {name}: {mean(lengths):.0f} tokens, {theirs / 1e9:.2f} billion multiply-adds, "
            f"{theirs / ours:.2f} times Toolgate's"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("rows", type=Path, help='JSON Lines (or .xz) with "text"')
    add("--about", type=positive, metavar="TOKENS", help="keep rows near this; the recipe had 234")
    add("--count", action="store_true", help="count tokens and operations instead; needs no GPU")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script out")
    add("--clients", type=positive, nargs="+", default=[8, 32, 128, 512], help="for Toolgate")
    add("--batch-sizes", type=positive, nargs="+", default=[1, 4, 16, 64], help="for the recipe")
    add("--seconds", type=float, default=20, help="for each measurement")
    add("--threads", type=positive, default=len(cores()), help="processor threads for each side")
    add("--toolgate", default=BINARY, help="the binary")
    args = parser.parse_args()
    if args.device == "cuda" and not args.count and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, or no driver for CUDA 13. --count needs neither")

    given = [row["text"] for row in read_rows(args.rows)]
    low, high = 1, LONGEST_TEXT
    if args.about:
        low, high = round((1 - SPREAD) * args.about), round((1 + SPREAD) * args.about)
    kept = [row for row in zip(given, tokenise(given), strict=True) if low <= len(row[1]) <= high]
    if not kept:
        parser.error(f"no row has {low} to {high} tokens")
    texts, ids = [text for text, _ in kept], [row for _, row in kept]
    average = mean(map(len, ids))
    print(f"{len(kept)} of {len(given)} rows have {low} to {high} tokens, {average:.0f} on average")
    (count if args.count else race)(args, texts, ids)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        raise SystemExit(error) from None
