"""The filter against one that only holds the body and calls out, with an instant backend."""

import json
import shutil
import subprocess
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice

from bodies import SMALL, results
from client import request
from common import (
    HOST,
    ROOT,
    Row,
    Server,
    by_kind,
    cores,
    example_envoy,
    get,
    on_cores,
    processor_seconds,
)
from figures import Target, in_turn, show
from pretend import pretend

BASELINE = ROOT / "target/baseline/wasm32-wasip1/filter/toolgate_baseline.wasm"
TARGET = Target(0.8, 0.9)
LARGE, BODIES, CLIENTS, TURNS = 65_536, 16, 16, 4
VERDICT = json.dumps({"score": 0.0, "findings": []})
# With phrases of its own, the filter extracts even a large result itself.
SETTINGS: dict[str, Row] = {
    "default": {},
    "own patterns": {"patterns": {"deny": ["a phrase that is in no row"]}},
}


@dataclass
class Total:
    requests: int = 0
    seconds: float = 0
    processor_seconds: float = 0

    def add(self, server: Server, paths: list[str]) -> None:
        """One second of load."""
        command = [*on_cores(cores()[-1:]), "wrk", "-t1", f"-c{CLIENTS}", "-d1s"]
        command += ["-s", str(ROOT / "benchmarks/wrk.lua"), f"http://{HOST}:{server.port}", "--"]
        before = processor_seconds(server.pid)
        output = subprocess.check_output([*command, *(request(it).decode() for it in paths)])
        self.processor_seconds += processor_seconds(server.pid) - before
        requests, microseconds, errors = map(int, output.splitlines()[-1].split())
        if errors or not requests:
            raise SystemExit(f"requests failed:\n{output.decode()}")
        self.requests += requests
        self.seconds += microseconds / 1e6


def race(name: str, sides: dict[str, Server], bodies: dict[str, str], turns: int) -> None:
    # A refusal has status 200 too, so `wrk` would count it.
    for side, server in sides.items():
        if any(get(server.port, path) != body.encode() for path, body in bodies.items()):
            raise SystemExit(f"{name}, {side}: a body did not come through unchanged")
    totals = {side: Total() for side in sides}
    for turn in range(turns):
        for side in in_turn(sides, turn):
            totals[side].add(sides[side], list(bodies))
    baseline = totals.pop("baseline")
    for side, total in totals.items():
        ours, theirs = (it.requests / it.seconds for it in (total, baseline))
        show(f"{name}, {side}", ours, theirs, "a second", TARGET)
        ours, theirs = (1e6 * it.processor_seconds / it.requests for it in (total, baseline))
        busy = " and ".join(f"{it.processor_seconds / it.seconds:.0%}" for it in (total, baseline))
        print(
            f"    Envoy's processor time: {ours:.1f} against {theirs:.1f} µs a request, "
            f"inverse ratio {theirs / ours:.2f} ({TARGET.judge(theirs / ours)}), busy {busy}"
        )
    if baseline.processor_seconds < 0.9 * baseline.seconds:
        print("    Something else held the baseline back, so go by processor time.")


def measure(rows: list[Row], args: Namespace) -> None:
    if not shutil.which("wrk"):
        raise SystemExit("wrk is missing: install it, as with `apt-get install wrk`")
    if not BASELINE.exists():
        raise SystemExit(f"{BASELINE} is missing: benchmarks/run builds it")
    kinds = by_kind(rows)
    cases = {
        (kind, size): {
            f"/{place}/{size}/{number}": body
            for number, body in enumerate(islice(results(kinds[kind], size), BODIES))
        }
        for size in (SMALL, LARGE)
        for place, kind in enumerate([it for it in ("prose", "json") if it in kinds] or kinds)
    }
    # The Envoy under test has a core to itself.
    alone, others = on_cores(cores()[:1]), on_cores(cores()[-1:])
    with ExitStack() as stack:
        start = stack.enter_context
        answers = {path: body for bodies in cases.values() for path, body in bodies.items()}
        tool = start(pretend(answers, others)).port
        verdicts = dict.fromkeys(["/", "/v1/score", "/v1/scan"], VERDICT)
        backend = start(pretend(verdicts, others)).port
        sides = {"baseline": start(example_envoy(tool, backend, {}, str(BASELINE), alone))}
        for name, settings in SETTINGS.items():
            sides[name] = start(example_envoy(tool, backend, settings, prefix=alone))
        # V8 optimises the code that it finds to be hot.
        for server in sides.values():
            Total().add(server, list(answers))
        for (kind, size), bodies in cases.items():
            own = {
                name: it for name, it in sides.items() if size == LARGE or name != "own patterns"
            }
            race(f"{size >> 10} KB of {kind}", own, bodies, max(1, round(TURNS * args.scale)))
