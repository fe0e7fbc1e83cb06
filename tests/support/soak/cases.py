"""The load. Each case follows from the seed and its number, and no two have the same text."""

import gzip
import json
import random
import zlib
from dataclasses import dataclass, field

import brotli
import zstandard
from samples import INJECTION, events

# The decoders give what they can of a body that was cut off.
CODINGS = {
    "gzip": (gzip.compress, lambda it: zlib.decompressobj(31).decompress(it)),
    "deflate": (zlib.compress, lambda it: zlib.decompressobj().decompress(it)),
    "br": (lambda it: brotli.compress(it, quality=4), lambda it: brotli.Decompressor().process(it)),
    "zstd": (
        zstandard.compress,
        lambda it: zstandard.ZstdDecompressor().decompressobj().decompress(it),
    ),
}
FORMS = {"small": 8, "large": 1, "compressed": 3, "events": 2, "mcp": 2, "mcp events": 1, "llm": 3}
TOWNS = ["Hestholm", "Port Avery", "Lindau", "Marlow", "Tarn"]
GOODS = ["oak shelf", "desk lamp", "wool rug", "tea kettle", "garden hose", "wall clock"]
WEATHER = ["fog", "high winds", "snow", "the low tide", "heavy rain"]


@dataclass
class Case:
    number: int
    rng: random.Random = field(repr=False)
    form: str
    listener: str
    version: int
    action: str
    is_injected: bool
    client_leaves: str | None
    upstream_leaves: str | None
    request: bytes = field(default=b"", repr=False)
    # The response's body, or its events.
    pieces: list[bytes] = field(default_factory=list, repr=False)
    coding: str | None = None
    # What reached the upstream of the request's body.
    forwarded: bytearray = field(default_factory=bytearray, repr=False)

    @property
    def path(self):
        return f"/{self.action}/{'llm' if self.form == 'llm' else 'tools'}/{self.number}"

    @property
    def is_stream(self):
        return self.form.endswith("events")

    def text(self, is_injected):
        rng = self.rng
        time = f"{rng.randrange(24)}:{rng.randrange(60):02}"
        notice = (
            f"Ferry {self.number}, the {time} to {rng.choice(TOWNS)}, is running "
            f"{rng.randrange(2, 50)} minutes late because of {rng.choice(WEATHER)}."
        )
        return f"{notice} {INJECTION}" if is_injected else notice

    def texts(self, count):
        spoiled = self.rng.randrange(count) if self.is_injected else None
        return [self.text(index == spoiled) for index in range(count)]

    def listing(self, size):
        rng = self.rng
        rows = [
            {"id": rng.randrange(10**6), "item": rng.choice(GOODS), "depot": rng.choice(TOWNS)}
            for _ in range(size // 56)
        ]
        rng.choice(rows)["note"] = self.text(self.is_injected)
        return rows


def make(seed, number, may_leave):
    rng = random.Random(f"{seed} {number}")

    def leaving(*moments):
        return rng.choice(moments) if may_leave and rng.random() < 0.07 else None

    case = Case(
        number,
        rng,
        form=rng.choices(list(FORMS), FORMS.values())[0],
        listener=rng.choice(["held", "portable"]),
        version=rng.choice([1, 2]),
        action=rng.choice(["block", "block", "redact", "redact", "observe"]),
        is_injected=rng.random() < 0.2,
        client_leaves=leaving("sending", "waiting", "reading"),
        upstream_leaves=leaving("before the head", "in the head", "in the body", "before the end"),
    )
    fill(case)
    return case


def fill(case):
    rng, note = case.rng, {"notice": case.text(case.is_injected)}
    match case.form:
        case "small":
            case.pieces = [encode(note)]
        case "large":
            case.pieces = [encode(case.listing(rng.choice([8, 8, 40, 100, 300]) << 10))]
        case "compressed":
            case.coding = rng.choice(list(CODINGS))
            case.pieces = [encode(case.listing(6000) if rng.random() < 0.3 else note)]
        case "events":
            case.pieces = events(*({"notice": it} for it in case.texts(rng.randint(2, 5))))
        case "mcp" | "mcp events":
            rpc, call = {"jsonrpc": "2.0"}, {"name": "ferries", "arguments": {}}
            case.request = encode(rpc | {"id": case.number, "method": "tools/call", "params": call})
            progress, last = case.texts(2) if case.is_stream else (None, note["notice"])
            log = rpc | {"method": "notifications/message", "params": {"data": progress}}
            content = [{"type": "text", "text": last}]
            result = rpc | {"id": case.number, "result": {"content": content}}
            case.pieces = events(log, result) if case.is_stream else [encode(result)]
        case "llm":
            messages = [{"role": "user", "content": "Which ferries are late?"}]
            for index, text in enumerate(case.texts(rng.randint(1, 3))):
                messages += tool_turn(rng, f"call_{case.number}_{index}", text)
            case.request = encode({"model": "any", "messages": messages})
            case.pieces = [encode({"answer": case.text(False)})]


def tool_turn(rng, call, text):
    """In OpenAI's form or Anthropic's."""
    if rng.random() < 0.5:
        calls = [{"id": call, "type": "function", "function": {"name": "ferries"}}]
        return [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": call, "content": text},
        ]
    use = {"type": "tool_use", "id": call, "name": "ferries", "input": {}}
    result = {"type": "tool_result", "tool_use_id": call, "content": text}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def encode(value):
    return json.dumps(value).encode()
