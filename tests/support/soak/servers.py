"""The upstream, and the proxy that spoils the backend's replies."""

import asyncio
import contextlib
import random
from collections import Counter

import h11

from soak.cases import CODINGS
from soak.clients import next_event

ALLOW = b'{"score": 0, "findings": []}'


def reply(status, body):
    return b"HTTP/1.1 %d Status\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body)


RUBBISH = [
    b"\x00\xff not HTTP at all\r\n\r\n",
    reply(200, b""),
    reply(200, b"<html>hello</html>"),
    reply(200, b"\xff\xfe" * 50_000),
    reply(200, b'{"score": -1, "findings": []}'),
    reply(200, ALLOW[:-1]),
    reply(200, b"{}"),
    reply(500, ALLOW),
]
# In each hundred callouts.
FAULTS = {"slow": 3, "silent": 1, "full": 1, "dying": 2, "rubbish": 2, "none": 91}


class Server:
    async def listen(self):
        self.server = await asyncio.start_server(self.converse, "127.0.0.1", 0)
        self.port = self.server.sockets[0].getsockname()[1]
        return self

    async def converse(self, reader, writer):
        """`answer` says whether the connection stays open."""
        gone = (OSError, h11.RemoteProtocolError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gone):
            while True:
                connection = h11.Connection(h11.SERVER)
                head = await next_event(connection, reader)
                if not isinstance(head, h11.Request):
                    return
                body = self.buffer_for(head)
                while isinstance(event := await next_event(connection, reader), h11.Data):
                    body += event.data
                if not await self.answer(head, body, reader, writer):
                    return

    def buffer_for(self, head):
        return bytearray()


class Origin(Server):
    """The tools and the LLM."""

    def __init__(self):
        self.cases = {}

    def buffer_for(self, head):
        return self.cases[head.target.decode()].forwarded

    async def answer(self, head, body, reader, writer):
        case = self.cases[head.target.decode()]
        rng, content = case.rng, b"".join(case.pieces)
        kind = "text/event-stream" if case.is_stream else "application/json"
        lines = ["HTTP/1.1 200 OK", f"content-type: {kind}"]
        if case.coding:
            content = CODINGS[case.coding][0](content)
            lines.append(f"content-encoding: {case.coding}")
        if case.is_stream or rng.random() < 0.5:
            lines.append("transfer-encoding: chunked")
            parts = [b"%x\r\n%s\r\n" % (len(it), it) for it in cut(rng, content)]
            parts.append(b"0\r\n" + rng.choice([b"", b"", b"x-checksum: 1\r\n"]) + b"\r\n")
        else:
            lines.append(f"content-length: {len(content)}")
            parts = cut(rng, content)
        start, rest = "\r\n".join([*lines, "", ""]).encode(), b"".join(parts)
        parts = {
            None: [start, *parts],
            "before the head": [],
            "in the head": [start[: rng.randrange(len(start))]],
            "in the body": [start, rest[: rng.randrange(len(rest))]],
            "before the end": [start, *parts[:-1]],
        }[case.upstream_leaves]
        for part in parts:
            writer.write(part)
            await writer.drain()
            await asyncio.sleep(rng.choice([0, 0, 0.002, 0.03]))
        return not case.upstream_leaves


def cut(rng, content):
    cuts = sorted(rng.sample(range(1, len(content)), rng.randrange(5)))
    return [content[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


class FaultyProxy(Server):
    def __init__(self, seed):
        self.rng, self.deck, self.faults = random.Random(seed), [], Counter()
        # None while no backend runs.
        self.backend_port = None

    def next_fault(self):
        if not self.deck:
            self.deck = list(Counter(FAULTS).elements())
            self.rng.shuffle(self.deck)
        return self.deck.pop()

    async def answer(self, head, body, reader, writer):
        fault = self.next_fault() if self.backend_port else "down"
        # A large result's deadline would outlast a short run.
        if fault == "silent" and len(body) > 16 << 10:
            fault = "slow"
        self.faults[fault] += 1
        match fault:
            case "down":
                return False
            case "silent":
                await reader.read()
                return False
            case "full":
                writer.write(reply(429, b'{"error": {"code": "full", "message": "full"}}'))
                return True
            case "rubbish":
                writer.write(self.rng.choice(RUBBISH))
                return True
        answer = b""
        with contextlib.suppress(OSError):
            answer = await self.forward(head, body)
        if not answer.startswith(b"HTTP/1.1 20"):
            self.faults["loading or stopping"] += 1
        if fault == "slow":
            await asyncio.sleep(self.rng.uniform(0.1, 1.5))
        if fault == "dying":
            writer.write(answer[: self.rng.randrange(len(answer) or 1)])
            return False
        writer.write(answer.replace(b"connection: close\r\n", b"", 1))
        # A backend that was killed may have left its answer unfinished.
        return answer.endswith((b"}", b"\r\n\r\n"))

    async def forward(self, head, body):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.backend_port)
        with contextlib.closing(writer):
            headers = [*head.headers, ("connection", "close")]
            request = h11.Request(method=head.method, target=head.target, headers=headers)
            writer.write(h11.Connection(h11.CLIENT).send(request) + body)
            return await reader.read()
