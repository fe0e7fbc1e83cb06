"""Compares Toolgate, with tier 3 reading every result, and the published recipe on one GPU."""

import argparse
import asyncio
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from compare import BINARY, read_rows
from recipe import QUESTIONS, Recipe, Speed, padded_length, tokenise

HOST = "127.0.0.1"
# The recipe has no way to read long results, and each bucket takes it a while to compile.
LONGEST_TEXT = 1024 - len(QUESTIONS)
# How far a row may be from `--about`.
SPREAD = 0.2


def get(port: int, path: str) -> str | None:
    try:
        with closing(HTTPConnection(HOST, port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
    except ConnectionError:
        return None


@contextmanager
def backend(args: argparse.Namespace, device: str) -> Iterator[int]:
    """Gives its port. Rows are sent many times, so no verdict may be cached."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [args.toolgate, "serve", f"--listen={HOST}:{port}", f"--device={device}"]
    command += [f"--threads={args.threads}", "--tier3-reads=all", "--cache=0"]
    environment = {name: it for name, it in os.environ.items() if name != "TOOLGATE_TOKEN"}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stderr=log, env=environment) as process,
    ):
        try:
            while not get(port, "/readyz"):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"toolgate serve did not start:\n{log.read()}")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


async def load(port: int, texts: list[str], clients: int, seconds: float) -> Speed:
    """Sends all of `texts`, again and again until `seconds` have passed."""
    head = b"POST /v1/scan HTTP/1.1\r\nhost: %b\r\ncontent-length: %d\r\n\r\n%b"
    bodies = [text.encode(errors="replace") for text in texts]
    requests = [head % (HOST.encode(), len(body), body) for body in bodies]
    times: list[float] = []

    def passes() -> Iterator[bytes]:
        yield from requests
        while time.perf_counter() < started + seconds:
            yield from requests

    # An HTTP library in Python would be slower than the backend.
    async def client() -> None:
        reader, writer = await asyncio.open_connection(HOST, port)
        with closing(writer):
            for request in waiting:
                sent = time.perf_counter()
                writer.write(request)
                headers = await reader.readuntil(b"\r\n\r\n")
                [length] = re.findall(rb"content-length: (\d+)", headers)
                reply = await reader.readexactly(int(length))
                times.append(time.perf_counter() - sent)
                # A refusal is quick, and must not count as a result.
                if not headers.startswith(b"HTTP/1.1 200"):
                    raise ConnectionError(f"a row got no verdict: {reply.decode()}")

    started, waiting = time.perf_counter(), passes()
    await asyncio.gather(*(client() for _ in range(clients)))
    p99 = np.quantile(times, 0.99, method="inverted_cdf")
    return Speed(len(times) / (time.perf_counter() - started), float(p99))


def race(args: argparse.Namespace, texts: list[str], ids: list[list[int]]) -> None:
    ours, theirs = [], []
    # One at a time, so that each has the whole device.
    with backend(args, args.device) as port:
        asyncio.run(load(port, texts, max(args.clients), args.seconds / 4))
        for clients in args.clients:
            ours.append(asyncio.run(load(port, texts, clients, args.seconds)))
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


def modernbert_work(seen: int) -> int:
    """Multiply-adds in one layer, for a token that attends to `seen` tokens."""
    return 4 * 768 * 768 + 3 * 768 * 1152 + 2 * 768 * seen


def recipe_work(length: int) -> int:
    """14 layers attend to only 64 tokens on each side, and are charged for no more."""
    return length * (8 * modernbert_work(length) + 14 * modernbert_work(129))


# For a token of each of Toolgate's networks, with attention charged as in a full window.
TOKEN_WORK = {
    "Screen": 384 * 128 + 4 * 3 * 128 * 128,
    "Reader": 6 * (12 * 384 * 384 + 2 * 384 * 64),
    "Decider": 15 * modernbert_work(96),
}


def count(args: argparse.Namespace, texts: list[str], ids: list[list[int]]) -> None:
    """The backend counts the tokens that it runs, padding and overlap included."""
    with backend(args, "cpu") as port:
        asyncio.run(load(port, texts, args.threads, 0))
        metrics = get(port, "/metrics") or ""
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


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("rows", type=Path, help='JSON Lines (or .xz) with "text"')
    add("--about", type=positive, metavar="TOKENS", help="keep rows near this; the recipe had 234")
    add("--count", action="store_true", help="count tokens and operations instead; needs no GPU")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script out")
    add("--clients", type=positive, nargs="+", default=[8, 32, 128, 512], help="for Toolgate")
    add("--batch-sizes", type=positive, nargs="+", default=[1, 4, 16, 64], help="for the recipe")
    add("--seconds", type=float, default=20, help="for each measurement")
    add("--threads", type=positive, default=cores, help="processor threads for each side")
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
