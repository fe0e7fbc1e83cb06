"""An LLM request with 50 old tool results and one new, against one with the new one alone."""

import asyncio
import json
from argparse import Namespace
from contextlib import closing
from statistics import mean, median

from bodies import small_results
from client import connect, request
from common import UNCACHED_CPU, Row, up
from figures import Target, in_turn, show
from pretend import pretend

TARGET = Target(1.5, 1.1)
OLD, NEW = 50, 600
PATH = "/v1/chat/completions"
ANSWER = {"choices": [{"message": {"role": "assistant", "content": "Done."}}]}


def chat(results: dict[str, str]) -> bytes:
    """`results` are by the ids of their calls."""
    messages: list[Row] = [{"role": "user", "content": "Sum these up."}]
    for name, text in results.items():
        call = {"id": name, "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": name, "content": text})
    return request(PATH, json.dumps({"model": "any", "messages": messages}, ensure_ascii=False))


async def race(port: int, texts: list[str]) -> None:
    old = {f"old-{number}": text for number, text in enumerate(texts[:OLD])}
    sides: dict[str, dict[str, str]] = {"long": old, "short": {}}
    times: dict[str, list[float]] = {side: [] for side in sides}
    # One connection, since each of Envoy's workers remembers only its own rulings.
    with closing(await connect(port)) as connection:
        for _ in range(20):
            await connection.time(chat(old))
        for number, text in enumerate(texts[OLD:]):
            # Kinds come in turn too, and each should go first as often as second.
            for side in in_turn(sides, number.bit_count()):
                # Under another id, the same text is judged anew.
                seconds, _ = await connection.time(chat(sides[side] | {f"{side}-{number}": text}))
                times[side].append(1000 * seconds)
    for average in (median, mean):
        show(average.__name__, average(times["long"]), average(times["short"]), "ms", TARGET)


def measure(rows: list[Row], args: Namespace) -> None:
    texts = small_results(rows, OLD + max(1, round(NEW * args.scale)))
    with (
        pretend({PATH: json.dumps(ANSWER)}) as llm,
        up(llm, "--protocol=llm", *UNCACHED_CPU) as gate,
    ):
        asyncio.run(race(gate.port, texts))
