"""Clients that can leave at any moment, and keep every byte that they were given."""

import asyncio
import contextlib
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions
import h11

PATIENCE = 90


@dataclass
class Seen:
    status: int | None = None
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray, repr=False)
    # "whole", "broken", "left" or "stuck".
    ending: str | None = None
    has_begun: asyncio.Event = field(default_factory=asyncio.Event, repr=False)
    has_ended: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    def begin(self, status, headers):
        self.status, self.headers = int(status), dict(headers)
        self.has_begun.set()

    def end(self, ending):
        self.ending = self.ending or ending
        self.has_begun.set()
        self.has_ended.set()

    async def wait(self, case):
        """Until the response ends, or the client leaves."""
        moment = self.has_begun if case.client_leaves == "reading" else self.has_ended
        pause = {"sending": 0.01, "waiting": 0.3}.get(case.client_leaves)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(moment.wait(), pause * case.rng.random() if pause else PATIENCE)
        self.end("left" if case.client_leaves else "stuck")


def request(case):
    """Its method, its headers, and as much of its body as is sent."""
    if not case.request:
        return "GET", [], b""
    headers = [("content-type", "application/json"), ("content-length", str(len(case.request)))]
    cut = case.rng.randrange(len(case.request)) if case.client_leaves == "sending" else None
    return "POST", headers, case.request[:cut]


async def next_event(connection, reader):
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(1 << 16))
    return event


class Http1:
    def __init__(self, port):
        self.port, self.idle = port, []

    async def ask(self, case):
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        connection, seen = h11.Connection(h11.CLIENT), Seen()
        method, headers, body = request(case)
        head = h11.Request(method=method, target=case.path, headers=[("host", "tools"), *headers])
        writer.write(connection.send(head) + connection.send(h11.Data(body)))
        if body == case.request:
            connection.send(h11.EndOfMessage())
        reading = asyncio.create_task(self.read(connection, reader, seen))
        await seen.wait(case)
        reading.cancel()
        if connection.our_state is connection.their_state is h11.DONE:
            self.idle.append((reader, writer))
        else:
            writer.close()
        return seen

    async def read(self, connection, reader, seen):
        with contextlib.suppress(OSError, h11.RemoteProtocolError):
            while True:
                match await next_event(connection, reader):
                    case h11.Response(status_code=status, headers=headers):
                        seen.begin(status, headers)
                    case h11.Data(data=data):
                        seen.body += data
                    case h11.EndOfMessage():
                        return seen.end("whole")
                    case _:
                        break
        seen.end("broken")

    def close(self):
        for _, writer in self.idle:
            writer.close()


class Http2:
    """All its requests share one connection, which no fault may end."""

    def __init__(self, reader, writer):
        self.writer, self.streams = writer, {}
        self.connection = h2.connection.H2Connection(h2.config.H2Configuration())
        self.connection.initiate_connection()
        self.reading = asyncio.create_task(self.read(reader))

    async def ask(self, case):
        assert not self.reading.done(), "Envoy ended an HTTP/2 connection"
        method, headers, body = request(case)
        target = {":method": method, ":scheme": "http", ":authority": "tools", ":path": case.path}
        stream = self.connection.get_next_available_stream_id()
        seen = self.streams[stream] = Seen()
        self.connection.send_headers(stream, [*target.items(), *headers], not case.request)
        if body:
            self.connection.send_data(stream, body, end_stream=body == case.request)
        self.flush()
        await seen.wait(case)
        del self.streams[stream]
        with contextlib.suppress(h2.exceptions.StreamClosedError):
            self.connection.reset_stream(stream, h2.errors.ErrorCodes.CANCEL)
        self.flush()
        return seen

    async def read(self, reader):
        while data := await reader.read(1 << 16):
            for event in self.connection.receive_data(data):
                seen = self.streams.get(getattr(event, "stream_id", None), Seen())
                match event:
                    case h2.events.ResponseReceived(headers=headers):
                        seen.begin(dict(headers)[b":status"], headers)
                    case h2.events.DataReceived(data=data, flow_controlled_length=length):
                        seen.body += data
                        self.connection.acknowledge_received_data(length, event.stream_id)
                    case h2.events.StreamEnded():
                        seen.end("whole")
                    case h2.events.StreamReset():
                        seen.end("broken")
            self.flush()
        for seen in self.streams.values():
            seen.end("broken")

    def flush(self):
        self.writer.write(self.connection.data_to_send())

    def close(self):
        self.reading.cancel()
        self.writer.close()
