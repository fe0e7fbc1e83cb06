"""Small results through `toolgate up` while a large one is being scanned, against alone."""

import asyncio
import time
from argparse import Namespace
from collections.abc import Iterable
from contextlib import closing
from itertools import count, takewhile
from statistics import median

from bodies import results, small_results
from client import Connection, connect, request
from common import UNCACHED_CPU, Row, by_kind, up
from figures import Target, p99, show
from pretend import pretend

TARGET = Target(2, 1.2)
# Small results a second, and the least time for each side.
RATE, SECONDS = 25, 25
# None comes again unless the large one takes over two minutes.
DIFFERENT = 120 * RATE


async def steadily(port: int, numbers: Iterable[int]) -> list[float]:
    """Sends on time even if earlier answers are late, so that a stall counts in full."""
    idle: list[Connection] = []

    async def send(number: int) -> float:
        connection = idle.pop(0) if idle else await connect(port)
        seconds, _ = await connection.time(request(f"/{number % DIFFERENT}"))
        idle.append(connection)
        return 1000 * seconds

    # Several, so that some share an Envoy worker with the large result.
    idle.extend([await connect(port) for _ in range(16)])
    started, sent = time.perf_counter(), []
    for number in numbers:
        sent.append(asyncio.create_task(send(number)))
        await asyncio.sleep(started + len(sent) / RATE - time.perf_counter())
    times = await asyncio.gather(*sent)
    for connection in idle:
        connection.close()
    return times


async def keep_scanning(port: int, seconds: float) -> list[tuple[float, bool]]:
    scans: list[tuple[float, bool]] = []
    while sum(taken for taken, _ in scans) < seconds:
        with closing(await connect(port)) as connection:
            scans.append(await connection.time(request("/large")))
    return scans


async def race(port: int, seconds: float) -> None:
    """Both sides get the same results. Those alone go partly before and partly after."""
    half = int(RATE * seconds / 2)
    await steadily(port, range(-RATE, 0))
    alone = await steadily(port, range(half))
    large = asyncio.create_task(keep_scanning(port, seconds))
    beside = await steadily(port, takewhile(lambda _: not large.done(), count()))
    scans = await large
    alone += await steadily(port, range(half, len(beside)))
    print(
        f"  {len(beside)} small results, {RATE} a second, beside {len(scans)} large of "
        f"{median(taken for taken, _ in scans):.1f} s each "
        f"({sum(is_blocked for _, is_blocked in scans)} blocked)"
    )
    show("p99", p99(beside), p99(alone), "ms", TARGET)
    show("median", median(beside), median(alone), "ms")
    show("slowest", max(beside), max(alone), "ms")


def measure(rows: list[Row], args: Namespace) -> None:
    answers = {f"/{number}": it for number, it in enumerate(small_results(rows, DIFFERENT))}
    # From the other end, so that it starts with other rows than the small ones.
    answers["/large"] = next(results(by_kind(rows).get("json", rows)[::-1], args.large_bytes))
    with pretend(answers) as tool, up(tool, *UNCACHED_CPU) as gate:
        asyncio.run(race(gate.port, SECONDS * args.scale))
