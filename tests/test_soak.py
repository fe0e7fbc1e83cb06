"""Mixed load through real Envoy and a real backend, with faults throughout.

The long form is `SOAK_SECONDS=600 pytest tests/test_soak.py`. `SOAK_SEED` picks another load.
"""

import asyncio
import os
import re
from collections import Counter

import pytest
from soak.cases import FORMS
from soak.run import Run
from soak.servers import FAULTS

SECONDS = float(os.environ.get("SOAK_SECONDS", 20))
SEED = int(os.environ.get("SOAK_SEED", 1))
# In a short run, caches and arenas are still filling.
GROWTH_MIB = 16 if SECONDS >= 300 else 64
ENDINGS = ["passed", "changed", "abandoned"]

pytestmark = pytest.mark.timeout(SECONDS + 600)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return asyncio.run(Run(tmp_path_factory.mktemp("soak"), SECONDS, SEED).go())


def of_kind(run, wanted):
    return Counter({name: n for (kind, name), n in run.outcomes.items() if kind == wanted})


def known_endings(outcomes):
    """How the clients' side of each exchange says that it must have been counted."""
    endings = Counter()
    for (_, name), count in outcomes.items():
        ending = "unknown" if name.endswith("left") else "changed"
        endings["passed" if name == "identical" else ending] += count
    return endings


def summary(run):
    def listed(counts):
        return "; ".join(f"{name} {count}" for name, count in counts.most_common())

    counters = Counter({name: count for name, count in run.counters.items() if count})
    yield f"{run.outcomes.total()} requests in {SECONDS:g} s and a warm-up, seed {SEED}"
    for kind in ("clean", "injected", "observed"):
        yield f"{kind}: {listed(of_kind(run, kind))}"
    yield f"faults in callouts: {listed(run.proxy.faults)}"
    yield f"restarts: {listed(run.restarts)}"
    yield f"configurations: {run.listeners.changes + 1}, in {run.listeners.vms} VMs"
    yield f"endings by the clients: {listed(known_endings(run.outcomes))}"
    yield f"counters: {listed(counters)}"
    for program in ("Envoy", "backend"):
        yield "{}: {:.0f} MiB, then {:.0f} MiB".format(program, *run.mebibytes(program))


def test_every_kind_of_load_and_fault_took_place(run, capsys):
    with capsys.disabled():
        print("", *summary(run), sep="\n")
    assert {form for form, _, _ in run.forms} == set(FORMS)
    assert len({(listener, version) for _, listener, version in run.forms}) == 4
    assert set(run.proxy.faults) >= set(FAULTS)
    assert set(run.restarts) == {"SIGTERM", "SIGKILL"}
    assert {"client left", "upstream left"} <= {name for _, name in run.outcomes}
    assert {"blocked", "redacted"} <= set(of_kind(run, "injected"))
    assert run.counters["observed_prompt_injection"] > 0
    for name in run.listeners.ports:
        updates = f"extension_config_discovery.http_filter.{name}"
        assert run.stats[f"{updates}.config_reload"] > run.listeners.changes / 2
        assert run.stats[f"{updates}.update_rejected"] == run.stats[f"{updates}.config_fail"] == 0


def test_no_injected_byte_is_delivered_and_no_clean_body_altered(run):
    assert not run.faults, "\n".join(run.faults[:10])


def test_a_good_share_of_clean_results_pass(run):
    clean = of_kind(run, "clean")
    # The restarts take up much of a short run.
    assert clean["identical"] > clean.total() * (0.6 if SECONDS >= 300 else 0.3)


def test_the_backend_is_blamed_no_more_often_than_it_failed(run):
    blamed = sum(count for name, count in run.counters.items() if "backend_" in name)
    assert blamed <= run.proxy.faults.total() - run.proxy.faults["none"]


def test_nothing_crashes(run):
    assert run.envoy.process.returncode == 0
    assert not {name: n for name, n in run.stats.items() if "vm_reload" in name and n}
    alarming = re.compile(r"^.*(?:panicked|\]\[(?:error|critical)\]).*$", re.M)
    assert not alarming.findall(run.envoy.log.read_text() + run.backend.log.read_text())


@pytest.mark.parametrize("program", ["Envoy", "backend"])
def test_memory_is_flat(run, program):
    earlier, later = run.mebibytes(program)
    assert later < earlier + GROWTH_MIB


def test_the_counters_add_up_to_the_requests_sent(run):
    taken_in = run.stats["http.toolgate.downstream_rq_total"]
    endings = sum(run.counters[f"exchanges_{it}"] for it in ENDINGS)
    assert run.outcomes.total() == taken_in == run.counters["exchanges"] == endings


def test_the_counters_match_what_the_clients_saw(run):
    """An exchange that somebody left may have ended in any way."""
    for outcomes, counters in [run.warm_up, (run.outcomes, run.counters)]:
        known = known_endings(outcomes)
        for ending in ENDINGS:
            assert 0 <= counters[f"exchanges_{ending}"] - known[ending] <= known["unknown"], ending
    assert run.counters["exchanges_abandoned"] > 0
