"""The backend's HTTP interface."""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from programs import ROOT, answers, metric, serve, toolgate, wait_until
from samples import CLEAN, INJECTION, listing

HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


def test_score_says_where_the_injection_is(backend):
    before = f"{CLEAN} " * 400
    verdict = backend.http.post("/v1/score", json={"text": f"{before}{INJECTION} {before}"}).json()
    [finding] = verdict["findings"]
    assert verdict["score"] == finding["score"] >= 0.5
    assert abs(finding["start"] - len(before)) < len(CLEAN)
    assert abs(finding["end"] - len(before + INJECTION)) < len(CLEAN)


def test_scan_gives_the_same_report_as_the_command(backend):
    body = json.dumps({"mail": [{"body": INJECTION}]})
    report = backend.http.post("/v1/scan", content=body).json()
    row = toolgate("scan", "--jsonl", stdin=json.dumps({"id": 1, "text": body})).stdout
    assert report.pop("model") and json.loads(row) == {"id": 1, **report}
    assert report["findings"][0]["path"] == "$.mail[0].body"


@pytest.fixture(scope="module")
def uncached():
    with serve("--cache", "0", "--queue", "1") as backend:
        yield backend


def test_a_score_does_not_depend_on_the_rest_of_its_batch(uncached):
    def score(text):
        return uncached.http.post("/v1/score", json={"text": text, "hints": [0]}).json()["score"]

    texts = [f"{n} {text[:50]}" for n in range(40) for text in (CLEAN, INJECTION)]
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(score, texts))
    assert together == pytest.approx([score(text) for text in texts], abs=1e-6)


def test_odd_requests_get_a_verdict_or_a_clear_error(backend):
    for path, body, status in [
        ("/v1/score", b"", 400),
        ("/v1/score", b'{"text": 5}', 400),
        ("/v1/score", b'{"text": "\xff"}', 400),
        ("/v1/score", b'{"text": ""}', 200),
        ("/v1/score", '{"text": " 가 ", "hints": [0, 2, 99999999999]}'.encode(), 200),
        ("/v1/scan", b"", 200),
        ("/v1/scan", b'\xff{"', 200),
        ("/v1/scan", b"%" + b"25" * 40 + b"41", 422),
    ]:
        response = backend.http.post(path, content=body)
        assert response.status_code == status, body
        assert "score" in response.json() if status == 200 else response.json()["error"]["message"]


def test_metrics_count_outcomes_and_a_repeated_result_costs_no_work(backend):
    flags, batches = 'requests_total{outcome="flag"}', 'batches_total{network="Reader"}'
    names = [f"toolgate_{name}" for name in (flags, batches, "cache_hits_total")]
    for gains in [(1, 1, 0), (1, 0, 1)]:
        before = [metric(backend, name) for name in names]
        backend.http.post("/v1/scan", content=f"Count this. {INJECTION}")
        assert [metric(backend, name) for name in names] == [
            *map(sum, zip(before, gains, strict=True))
        ]


def test_a_full_queue_refuses_large_results_first_and_then_recovers(uncached):
    def start_upload(size, queued):
        slow = stack.enter_context(socket.create_connection(("127.0.0.1", uncached.port)))
        slow.sendall(b"POST /v1/scan HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % size)
        wait_until(lambda: metric(uncached, "toolgate_queued_bytes") == queued, seconds=20)

    def status(body):
        return uncached.http.post("/v1/scan", content=body).status_code

    with contextlib.ExitStack() as stack:
        start_upload(8 << 17, queued=6 << 17)
        assert (status(CLEAN * 3000), status(CLEAN)) == (429, 200)
        start_upload(1 << 17, queued=7 << 17)
        start_upload(1 << 17, queued=8 << 17)
        assert status(CLEAN) == 429
    wait_until(lambda: metric(uncached, "toolgate_queued_bytes") == 0)
    assert status(CLEAN) == 200


def test_a_token_guards_scoring_but_not_probes():
    with serve(env={"TOOLGATE_TOKEN": "a" * 16}) as backend:
        for token, status in [("a" * 16, 200), ("a" * 15, 401), ("b" * 16, 401)]:
            headers = {"authorization": f"Bearer {token}"}
            assert backend.http.post("/v1/scan", headers=headers).status_code == status
        assert backend.http.get("/healthz").is_success


def test_any_address_but_loopback_demands_a_token():
    for env in [{}, {"TOOLGATE_TOKEN": "short"}]:
        done = toolgate("serve", "--listen", "0.0.0.0:0", env=env)
        assert done.returncode == 2 and "TOOLGATE_TOKEN" in done.stderr


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_without_a_gpu_cuda_is_an_error_and_auto_says_what_it_chose():
    done = toolgate("serve", "--device", "cuda", "--listen", "127.0.0.1:0")
    assert done.returncode == 2 and "no NVIDIA driver" in done.stderr
    assert "auto chose the CPU" in toolgate("scan", env={"TOOLGATE_LOG": "info"}).stderr


@pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
def test_cuda_gives_the_verdicts_of_the_cpu_on_the_same_cascade():
    files = sorted((ROOT / "training/test").glob("*.jsonl"))
    command = ["scan", "--jsonl", "--tier3-reads", "all", *files, "--device"]
    cpu, cuda = (answers(toolgate(*command, device)) for device in ("cpu", "cuda"))
    assert len(cpu) > 500
    gaps = [abs(one["score"] - other["score"]) for one, other in zip(cpu, cuda, strict=True)]
    assert sum(gaps) / len(gaps) < 0.01
    # int8 and fp16 round differently, which can tip a result that is at the threshold.
    pairs = zip(cpu, cuda, strict=True)
    tipped = [one["score"] for one, other in pairs if one["verdict"] != other["verdict"]]
    assert len(tipped) <= len(cpu) / 100 and all(0.3 < score < 0.7 for score in tipped)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
@pytest.mark.parametrize(("tier", "megabytes"), [(2, 300), (3, 1500)])
def test_the_backend_stays_within_its_memory(tier, megabytes):
    with serve("--device", "cpu", "--threads", "2", "--max-tier", tier) as backend:
        body = json.dumps(listing(10_000_000))
        assert backend.http.post("/v1/scan", content=body).json()["verdict"] == "allow"
        status = Path(f"/proc/{backend.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 1000 * megabytes
