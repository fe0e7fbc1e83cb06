"""What the benchmarks share: rows, and the programs that they start."""

import argparse
import json
import lzma
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BINARY = str(ROOT / "target/release/toolgate")
# The tests' own, or the same files would be fetched twice.
CACHE = Path(os.environ.setdefault("TOOLGATE_CACHE", str(ROOT / "target/cache")))
HOST = "127.0.0.1"
# Results are sent more than once, and no cache is to be timed.
UNCACHED_CPU = ["--cache=0", "--device=cpu"]

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def json_lines(rows: Sequence[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def by_kind(rows: list[Row]) -> dict[str, list[Row]]:
    kinds: dict[str, list[Row]] = {}
    for row in rows:
        kinds.setdefault(row.get("kind", "all"), []).append(row)
    return dict(sorted(kinds.items()))


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def on_cores(chosen: list[int]) -> list[str]:
    """Goes before a command."""
    return ["taskset", "--cpu-list", ",".join(map(str, chosen))]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def accepts(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((HOST, port)) == 0


def get(port: int, path: str) -> bytes | None:
    try:
        with closing(HTTPConnection(HOST, port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
    except ConnectionError:
        return None


@dataclass(frozen=True)
class Server:
    port: int
    pid: int


def processor_seconds(pid: int) -> float:
    """User and system time, of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def running(
    command: list[str],
    port: int,
    is_ready: Callable[[int], object] = accepts,
    folder: Path | None = None,
) -> Iterator[Server]:
    environment = {name: it for name, it in os.environ.items() if name != "TOOLGATE_TOKEN"}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment, cwd=folder) as process,
    ):
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield Server(port, process.pid)
        finally:
            process.terminate()


@contextmanager
def serve(*options: str, program: Sequence[str] = (BINARY,)) -> Iterator[Server]:
    port = free_port()
    command = [*program, "serve", f"--listen={HOST}:{port}", *options]
    with running(command, port, lambda port: get(port, "/readyz")) as server:
        yield server


@contextmanager
def up(upstream: Server, *options: str) -> Iterator[Server]:
    port = free_port()
    addresses = [f"--upstream=http://{HOST}:{upstream.port}", f"--listen={HOST}:{port}"]
    with running([BINARY, "up", *addresses, *options], port) as server:
        yield server


def bench(rows: list[Row], *options: str, program: Sequence[str] = (BINARY,)) -> list[Row]:
    """The lines of `toolgate bench --jsonl`."""
    command = [*program, "bench", "--jsonl", *UNCACHED_CPU, *options, "-"]
    done = subprocess.run(command, input=json_lines(rows), capture_output=True)
    if done.returncode:
        raise SystemExit(f"toolgate bench failed:\n{done.stderr.decode()}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def envoy_binary() -> str:
    """The one that `up` uses."""
    if given := os.environ.get("TOOLGATE_ENVOY") or shutil.which("envoy"):
        return given
    if not any(CACHE.glob("envoy*/envoy")):
        subprocess.run([BINARY, "fetch", "--without-judge", "--max-tier=2"], check=True)
    return str(max(CACHE.glob("envoy*/envoy")))


@contextmanager
def envoy(config: Row, port: int, prefix: Sequence[str] = ()) -> Iterator[Server]:
    """With one worker, and with the filter beside it as toolgate.wasm."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "envoy.json").write_text(json.dumps(config, ensure_ascii=False), "utf-8")
        subprocess.run([BINARY, "filter", folder / "toolgate.wasm"], check=True)
        command = [*prefix, envoy_binary(), "--config-path", "envoy.json", "--disable-hot-restart"]
        command += ["--concurrency", "1", "--log-level", "error"]
        with running(command, port, folder=folder) as server:
            yield server


@contextmanager
def example_envoy(
    upstream: int,
    backend: int,
    settings: Row,
    wasm: str | None = "toolgate.wasm",
    prefix: Sequence[str] = (),
) -> Iterator[Server]:
    """Runs envoy/envoy.yaml on other ports. Without `wasm`, it has no filter."""
    # Here, so that scripts that start no Envoy need only the standard library.
    import yaml

    port, text = free_port(), (ROOT / "envoy/envoy.yaml").read_text()
    for example, real in {8080: port, 8000: upstream, 9200: backend}.items():
        text = text.replace(f"port_value: {example} ", f"port_value: {real} ")
    config = yaml.safe_load(text)
    [chain] = config["static_resources"]["listeners"][0]["filter_chains"]
    filters = chain["filters"][0]["typed_config"]["http_filters"]
    plugin = filters[0]["typed_config"]["config"]
    given = json.loads(plugin["configuration"]["value"])
    plugin["configuration"]["value"] = json.dumps(given | settings)
    plugin["vm_config"]["code"]["local"]["filename"] = wasm
    filters[:] = filters if wasm else filters[1:]
    with envoy(config, port, prefix) as server:
        yield server
