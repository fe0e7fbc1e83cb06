"""`up` as an operator runs it: with a log, audit records, metrics and clients that keep coming."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx2
from programs import BINARY, Running, client, free_port, running, wait_until


@dataclass
class Watched(Running):
    folder: Path
    backend: httpx2.Client

    def log(self):
        return (self.folder / "log").read_text()

    def records(self):
        lines = (self.folder / "audit.jsonl").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def record(self, **wanted):
        """The one record with these fields. It may come a moment after its refusal."""

        def found():
            return [it for it in self.records() if wanted.items() <= it.items()]

        soon(found)
        [record] = found()
        return record

    def counters(self):
        lines = self.backend.get("/metrics").text.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}


@contextlib.contextmanager
def watched(folder, port, *arguments, env=None):
    """`port` is one on which `arguments` make it listen."""
    metrics = free_port()
    command = [BINARY, "up", "--audit", folder / "audit.jsonl", *arguments]
    command += ["--backend-listen", f"127.0.0.1:{metrics}"]
    with (
        (folder / "log").open("a") as log,
        running(command, port, env, stderr=log) as gate,
        client(metrics) as backend,
    ):
        yield Watched(gate.process, gate.port, gate.http, folder, backend)


def watched_upstream(folder, url, *arguments, env=None):
    port = free_port()
    route = ["--upstream", url, "--listen", f"127.0.0.1:{port}"]
    return watched(folder, port, *route, *arguments, env=env)


def soon(condition):
    wait_until(condition, seconds=30)


def reference(response):
    assert response.status_code == 403, response.text
    return response.json()["error"]["id"]


def call_tool(gate, upstream, name, text, path=None):
    """What an MCP client gets when the tool `name` gives `text`."""
    message = {"jsonrpc": "2.0", "id": 1}
    reply = {**message, "result": {"content": [{"type": "text", "text": text}]}}
    path = upstream.will_send(json.dumps(reply), path=path, content_type="application/json")
    call = {**message, "method": "tools/call", "params": {"name": name}}
    return gate.http.post(path, json=call).json()["result"]["content"][0]["text"]


@contextlib.contextmanager
def load(*steps):
    """Repeats each step in a thread of its own, and fails if one ever does.

    It gives a function that waits until each has both begun and ended once more.
    """
    counts, stop = [0] * len(steps), threading.Event()

    def repeat(index):
        while not stop.wait(0.01):
            steps[index]()
            counts[index] += 1

    def go_on():
        before = list(counts)
        soon(
            lambda: (
                any(client.done() for client in clients)
                or all(now >= then + 2 for now, then in zip(counts, before, strict=True))
            )
        )

    with ThreadPoolExecutor(len(steps)) as pool:
        clients = [pool.submit(repeat, index) for index in range(len(steps))]
        try:
            go_on()
            yield go_on
            go_on()
        finally:
            stop.set()
            for it in clients:
                it.result()
