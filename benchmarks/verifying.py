"""Times the real Chroma client's query for 20 records of 1 KB, with and without verifying.

Both ways go through envoy/envoy.yaml, one with the filter taken out. Run it with .venv/bin/python.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from typing import Any

import chromadb
from common import BINARY, HOST, Server, example_envoy, free_port, running

RESULTS, QUERIES = 20, 1000
SETTINGS = {"protocol": "chroma", "memory": {"scan": False}}
rng = Random(0)


def client(server: Server) -> Any:
    settings = chromadb.config.Settings(anonymized_telemetry=False)
    return chromadb.HttpClient(HOST, server.port, settings=settings)


def vector(dimensions: int) -> list[float]:
    return [rng.random() for _ in range(dimensions)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000, help="in each collection")
    parser.add_argument("--dimensions", type=int, default=384, help="of each vector")
    args = parser.parse_args()
    os.environ["TOOLGATE_MEMORY_KEYS"] = subprocess.check_output(
        [BINARY, "memory", "key"], text=True
    )

    with contextlib.ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        program = str(Path(sys.executable).with_name("chroma"))
        chroma = [program, "run", f"--host={HOST}", f"--port={port}"]
        direct = client(stack.enter_context(running(chroma, port, folder=folder)))
        # No backend is asked, so none listens.
        plain, gate = (
            client(stack.enter_context(example_envoy(port, free_port(), SETTINGS, wasm)))
            for wasm in (None, "toolgate.wasm")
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
