"""Audit records, the filter's counters, and OpenTelemetry."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from operating import call_tool, reference, soon, watched_upstream
from programs import settled
from samples import CLEAN, INJECTION, SECRET
from upstream import Upstream

BODY = json.dumps({"notices": [{"note": CLEAN}, {"note": INJECTION}]})
CONTENT = [SECRET, "Hestholm", "unrestricted"]


class Collector(Upstream):
    """Takes OTLP over HTTP."""

    def __init__(self):
        super().__init__()
        self.spans, self.logs = [], []
        self.will_send(self.take_spans, path="/v1/traces")
        self.will_send(self.take_logs, path="/v1/logs")

    def take_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return b""

    def take_logs(self, body):
        for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
            self.logs += [log for scope in resource.scope_logs for log in scope.log_records]
        return b""


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "kvlist_value":
        return {it.key: plain(it.value) for it in value.kvlist_value.values}
    if kind == "array_value":
        return [plain(it) for it in value.array_value.values]
    # Scores have 32 bits.
    return pytest.approx(value.double_value) if kind == "double_value" else getattr(value, kind)


@pytest.fixture(scope="module")
def collector():
    with Collector() as server:
        yield server


@pytest.fixture(scope="module")
def gate(upstream, collector, tmp_path_factory):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "NO_PROXY": "*"}
    env |= {"OTEL_BSP_SCHEDULE_DELAY": "100", "OTEL_BLRP_SCHEDULE_DELAY": "100"}
    folder = tmp_path_factory.mktemp("audit")
    with watched_upstream(folder, upstream.url, "--max-tier", 2, env=env) as gate:
        yield gate


def test_a_reference_leads_to_a_record_that_says_why_and_quotes_nothing(gate, upstream):
    response = gate.http.get(upstream.will_send(BODY, path=f"/notices?key={SECRET}"))
    record = gate.record(id=reference(response))
    assert record["id"] in response.json()["error"]["message"]
    expected = {"version": 1, "outcome": "refused", "code": "prompt_injection", "tier": 2}
    expected |= {"host": f"127.0.0.1:{upstream.port}", "path": "/notices", "threshold": 0.5}
    assert expected.items() <= record.items()
    assert record["request_id"] == upstream.requests[-1]["x-request-id"]
    assert [it["path"] for it in record["findings"]] == ["$.notices[1].note"]
    assert record["score"] >= 0.5 and record["model"] and "answers" not in record
    time = datetime.fromisoformat(record["time"][:19]).replace(tzinfo=timezone.utc)
    assert abs((datetime.now(timezone.utc) - time).total_seconds()) < 60
    assert not any(word in json.dumps(record) + gate.log() for word in CONTENT)


def test_an_mcp_refusal_is_recorded_with_its_tool(gate, upstream):
    id = call_tool(gate, upstream, "read_notice", INJECTION).split("Reference: ")[1]
    record = gate.record(id=id)
    assert record["tool"] == "read_notice"
    assert record["findings"][0]["path"] == "$.result.content[0].text"


def test_a_result_that_could_not_be_read_is_recorded_too(gate, upstream):
    error = gate.http.get(upstream.will_send(CLEAN, content_encoding="gzip")).json()["error"]
    record = gate.record(id=error["id"])
    assert record["code"] == error["code"] == "unreadable" and "score" not in record


def test_each_refusal_has_one_record_and_is_counted(gate, upstream):
    paths = [upstream.will_send(it) for it in (INJECTION, CLEAN)]
    before = settled(gate.counters)
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(gate.http.get, paths * 20))
    ids = sorted(reference(it) for it in responses[::2])

    def recorded():
        return sorted(it["id"] for it in gate.records() if it["path"] in paths)

    soon(lambda: len(recorded()) >= 20)
    assert recorded() == ids and len(set(ids)) == 20
    after = settled(gate.counters)
    expected = {"exchanges": 40, "allowed": 20, "prompt_injection": 20, "audit_lost": 0}
    grown = {it: after[f"toolgate_{it}"] - before[f"toolgate_{it}"] for it in expected}
    assert grown == expected


def test_the_file_can_be_rotated(gate, upstream):
    gate.record(id=reference(gate.http.get(upstream.will_send(INJECTION))))
    file = gate.folder / "audit.jsonl"
    file.rename(gate.folder / "audit.1.jsonl")
    id = reference(gate.http.get(upstream.will_send(INJECTION)))
    soon(file.exists)
    assert [gate.record(id=id)] == gate.records()


def test_the_span_and_the_log_join_the_requests_trace(gate, upstream, collector):
    trace, parent = secrets.token_bytes(16), secrets.token_bytes(8)
    headers = {"traceparent": f"00-{trace.hex()}-{parent.hex()}-01"}
    record = gate.record(id=reference(gate.http.get(upstream.will_send(BODY), headers=headers)))
    assert record["trace_id"] == trace.hex()

    def joined(items):
        soon(lambda: any(it.trace_id == trace for it in items))
        return [it for it in items if it.trace_id == trace]

    [span], [log] = joined(collector.spans), joined(collector.logs)
    assert span.parent_span_id == parent and span.name == "POST /v1/score"
    assert {it.key: plain(it.value) for it in span.attributes}["toolgate.outcome"] == "flag"
    assert log.event_name == "toolgate.audit" and plain(log.body) == record
    assert not any(word in str(collector.spans + collector.logs) for word in CONTENT)
