"""An HTTP client that does little. A library in Python would be slower than what it times."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from common import HOST


def request(path: str, body: str | None = None) -> bytes:
    if body is None:
        return f"GET {path} HTTP/1.1\r\nhost: {HOST}\r\n\r\n".encode()
    data = body.encode(errors="replace")
    head = f"POST {path} HTTP/1.1\r\nhost: {HOST}\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(data)}\r\n\r\n".encode() + data


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def time(self, request: bytes) -> tuple[float, bool]:
        """The seconds that it took, and whether the result was blocked."""
        sent = time.perf_counter()
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"content-length: (\d+)", head):
            body = await self.reader.readexactly(int(length[1]))
        else:
            while size := int(await self.reader.readline(), 16):
                await self.reader.readexactly(size + 2)
            body = await self.reader.readline()
        seconds, status = time.perf_counter() - sent, int(head.split(maxsplit=2)[1])
        # A failure is quick, and must not count as a result.
        if status not in (200, 403):
            raise ConnectionError(f"a result got no verdict: {status} {body[:300]!r}")
        return seconds, status == 403

    def close(self) -> None:
        self.writer.close()


async def connect(port: int) -> Connection:
    return Connection(*await asyncio.open_connection(HOST, port))


async def send_all(port: int, requests: Iterator[bytes], clients: int) -> list[float]:
    """Each client takes the next request when it has its answer. Gives each one's seconds."""
    times: list[float] = []

    async def client() -> None:
        with closing(await connect(port)) as connection:
            for request in requests:
                times.append((await connection.time(request))[0])

    await asyncio.gather(*(client() for _ in range(clients)))
    return times
