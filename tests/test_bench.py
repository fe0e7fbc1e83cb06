"""`toolgate bench` runs. How fast is not tested."""

import itertools

from programs import answers, rows, toolgate
from samples import CLEAN


def test_bench_times_each_case():
    options = ["--sizes", "200,1000", "--clients", "1,2", "--seconds", 0.02, "--max-tier", 2]
    done = toolgate("bench", *options, "--jsonl", "-", stdin=rows({"text": CLEAN, "kind": "news"}))
    assert done.returncode == 0, done.stderr
    lines = [it for it in answers(done) if "case" in it]
    cases = [it["case"] for it in lines if not it["case"]["repeated"]]
    assert [(it["kind"], it["bytes"], it["through"], it["clients"]) for it in cases] == list(
        itertools.product(["news"], [200, 1000], ["scan", "api", "envoy"], [1, 2])
    )
    for it in lines:
        assert it["measured"]["results"] >= it["case"]["clients"]
        assert 0 < it["measured"]["median_ms"] <= it["measured"]["p99_ms"]
