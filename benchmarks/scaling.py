"""Results of 2 KB a second on two cores against one."""

import asyncio
import os
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack

from bodies import small_results
from client import request, send_all
from common import BINARY, UNCACHED_CPU, Row, cores, on_cores, serve
from figures import Target, in_turn, show
from scanner import scanner

TARGET = Target(1.8, 1.95)
RESULTS, CLIENTS, TURNS = 1200, 16, 4

Way = Callable[[list[str]], object]


def post(port: int, texts: list[str]) -> None:
    asyncio.run(send_all(port, (request("/v1/scan", text) for text in texts), CLIENTS))


def ways(stack: ExitStack, number: int) -> dict[str, Way]:
    """Starts both ways in, on this number of cores."""
    program = [*on_cores(cores()[:number]), BINARY]
    options = [f"--threads={number}", *UNCACHED_CPU]
    scan = stack.enter_context(scanner([*program, "scan", "--jsonl", *options]))
    backend = stack.enter_context(serve(*options, program=program))
    return {
        "scan --jsonl": lambda texts: scan.flags([{"text": text} for text in texts]),
        "HTTP API": lambda texts: post(backend.port, texts),
    }


def seconds(way: Way, number: int, texts: list[str]) -> float:
    """The client shares Toolgate's cores, or one side would have a spare for it."""
    every = cores()
    os.sched_setaffinity(0, every[:number])
    try:
        started = time.perf_counter()
        way(texts)
        return time.perf_counter() - started
    finally:
        os.sched_setaffinity(0, every)


def measure(rows: list[Row], args: Namespace) -> None:
    if len(cores()) < 2:
        raise SystemExit("this needs two cores")
    each = max(1, round(RESULTS * args.scale / TURNS))
    texts = small_results(rows, (TURNS + 1) * each)
    warm_up, *shares = (texts[at : at + each] for at in range(0, len(texts), each))
    with ExitStack() as stack:
        sides = {number: ways(stack, number) for number in (1, 2)}
        for name in sides[1]:
            for side in sides.values():
                side[name](warm_up[:100])
            taken = dict.fromkeys(sides, 0.0)
            for turn, share in enumerate(shares):
                for number in in_turn(sides, turn):
                    taken[number] += seconds(sides[number][name], number, share)
            show(name, TURNS * each / taken[2], TURNS * each / taken[1], "a second", TARGET)
