"""Times the real Chroma client's query for 20 records of 1 KB, with and without verifying.

Both ways go through envoy/envoy.yaml, one with the filter taken out. Run it with .venv/bin/python.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import chromadb
import yaml
from compare import BINARY, FOLDER

RESULTS, QUERIES = 20, 1000
SETTINGS = {"protocol": "chroma", "buffer_limit_bytes": 10 << 20, "memory": {"scan": False}}
rng = Random(0)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(command: list[Any], port: int, folder: Path) -> Iterator[Any]:
    """Gives a client of the server that `command` starts."""
    with subprocess.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL) as it:
        try:
            while it.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            settings = chromadb.config.Settings(anonymized_telemetry=False)
            yield chromadb.HttpClient("127.0.0.1", port, settings=settings)
        finally:
            it.terminate()


def envoy(program: str, store: int, has_filter: bool, folder: Path) -> Any:
    port, text = free_port(), (FOLDER.parent / "envoy/envoy.yaml").read_text()
    config = yaml.safe_load(text.replace("8080 ", f"{port} ").replace("8000 ", f"{store} "))
    [chain] = config["static_resources"]["listeners"][0]["filter_chains"]
    filters = chain["filters"][0]["typed_config"]["http_filters"]
    filters[0]["typed_config"]["config"]["configuration"]["value"] = json.dumps(SETTINGS)
    filters[:] = filters if has_filter else filters[1:]
    options = ["--disable-hot-restart", "--concurrency", 1, "--log-level", "error"]
    return running([program, "--config-yaml", json.dumps(config), *options], port, folder)


def vector(dimensions: int) -> list[float]:
    return [rng.random() for _ in range(dimensions)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cached = max(FOLDER.parent.glob("target/cache/envoy*/envoy"), default="envoy")
    parser.add_argument("--envoy", default=cached, help="by default, the one that the tests use")
    parser.add_argument("--records", type=int, default=10_000, help="in each collection")
    parser.add_argument("--dimensions", type=int, default=384, help="of each vector")
    args = parser.parse_args()
    os.environ["TOOLGATE_MEMORY_KEYS"] = subprocess.check_output(
        [BINARY, "memory", "key"], text=True
    )

    with contextlib.ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        subprocess.run([BINARY, "filter", folder / "toolgate.wasm"], check=True)
        chroma = [
            Path(sys.executable).with_name("chroma"),
            "run",
            "--host=127.0.0.1",
            f"--port={port}",
        ]
        direct = stack.enter_context(running(chroma, port, folder))
        plain, gate = (
            stack.enter_context(envoy(args.envoy, port, it, folder)) for it in (False, True)
        )
        ways = {
            "direct": direct.create_collection("unsigned", embedding_function=None),
            "Envoy": plain.get_collection("unsigned"),
            "Envoy and the filter": gate.create_collection("signed", embedding_function=None),
        }
        for start in range(0, args.records, 500):
            ids = [str(number) for number in range(start, start + 500)]
            texts = ["".join(rng.choices("etaoin shrdlu", k=1000)) for _ in ids]
            batch = (
                ids,
                [vector(args.dimensions) for _ in ids],
                [{"source": "mail", "day": 7}] * len(ids),
                texts,
            )
            for name in ("direct", "Envoy and the filter"):
                ways[name].add(*batch)

        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(QUERIES):
            for name, notes in ways.items():
                query, started = vector(args.dimensions), time.perf_counter()
                assert len(notes.query([query], n_results=RESULTS)["ids"][0]) == RESULTS
                times[name].append(1000 * (time.perf_counter() - started))
    medians = {name: statistics.median(all) for name, all in times.items()}
    for name, median in medians.items():
        print(f"{name}: median {median:.2f} ms")
    added = (medians["Envoy and the filter"] - medians["Envoy"]) / medians["direct"]
    print(f"Verifying adds {added:.1%} of a direct query's time.")


if __name__ == "__main__":
    main()
