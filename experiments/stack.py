"""A real Chroma, gates before it, and a backend that votes."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chromadb
import httpx

BINARY = Path(__file__).resolve().parent.parent / "target/release/toolgate"
SETTINGS = {"writer": {"header": "x-user"}}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(command: list[Any], port: int, probe: str, env: dict[str, str]) -> Iterator[int]:
    environment = {**os.environ, "TOOLGATE_LOG": "error", **env}
    with subprocess.Popen(
        list(map(str, command)), env=environment, stdout=subprocess.DEVNULL
    ) as it:
        try:
            while it.poll() is None:
                with contextlib.suppress(httpx.HTTPError):
                    httpx.get(f"http://127.0.0.1:{port}{probe}").raise_for_status()
                    break
                time.sleep(0.1)
            yield port
        finally:
            it.terminate()


@dataclass(frozen=True)
class Stack:
    """Each is a port."""

    store: int
    # It signs whatever it is given, so that signing can be measured apart from scanning.
    gate: int
    backend: int

    def collection(self, port: int, name: str, writer: str = "") -> Any:
        settings = chromadb.config.Settings(anonymized_telemetry=False)
        client = chromadb.HttpClient(
            "127.0.0.1", port, headers={"x-user": writer}, settings=settings
        )
        return client.get_or_create_collection(name, embedding_function=None)

    def post(self, path: str, body: Any) -> Any:
        url = f"http://127.0.0.1:{self.backend}{path}"
        return httpx.post(url, json=body, timeout=600).raise_for_status().json()


@contextlib.contextmanager
def start(llm: str) -> Iterator[Stack]:
    key = subprocess.check_output([BINARY, "memory", "key"], text=True)
    env, ports = {"TOOLGATE_MEMORY_KEYS": key}, [free_port() for _ in range(3)]
    store, gate, backend = (f"127.0.0.1:{port}" for port in ports)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = folder / "memory.json"
        settings.write_text(json.dumps({**SETTINGS, "scan": False}))
        chroma = [Path(sys.executable).with_name("chroma"), "run", "--path", folder / "store"]
        up = [BINARY, "up", "--protocol=chroma", "--max-tier=2", f"--upstream=http://{store}"]
        serve = [BINARY, "serve", f"--llm={llm}", "--llm-model=any", "--llm-listen=127.0.0.1:0"]
        for command, port, probe in [
            ([*chroma, "--host=127.0.0.1", f"--port={ports[0]}"], ports[0], "/api/v2/heartbeat"),
            ([*up, f"--listen={gate}", f"--memory={settings}"], ports[1], "/api/v2/heartbeat"),
            ([*serve, f"--listen={backend}", "--llm-timeout=600"], ports[2], "/readyz"),
        ]:
            stack.enter_context(running(command, port, probe, env))
        yield Stack(*ports)
