"""The filter fails as it was told to, names the cause, and recovers."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import accepts, envoy_command, free_port, own_envoy, serve, settled, up, wait_until
from samples import CLEAN, INJECTION, SECRET, events, listing
from upstream import Upstream
from watched_envoy import watched_envoy

TOKEN = {"TOOLGATE_TOKEN": "0123456789abcdef"}
MODES = ["closed", "open", "patterns"]
RULES = [
    *({"path": f"/{mode}", "on_failure": mode} for mode in MODES),
    {"path": "/strict", "threshold": 0.3, "action": "redact"},
    {"path": "/lenient", "threshold": 0.9},
]
# Past the size for which the backend keeps room and time.
LARGE = json.dumps(listing(80 << 10))


def cause(gate, upstream):
    response = gate.http.get(upstream.will_send(CLEAN))
    assert CLEAN not in response.text and "injection" not in response.text
    return response.json()["error"]["code"]


def test_a_stopped_backend_is_named_and_a_restarted_one_is_used(upstream, tmp_path):
    port = free_port()
    with own_envoy(tmp_path, upstream.port, port) as gate:
        for _ in range(2):
            assert cause(gate, upstream) == "backend_unreachable"
            with serve(port=port):
                assert gate.http.get(upstream.will_send(CLEAN)).text == CLEAN


def dying():
    yield b'{"score": 0.0'
    raise ConnectionAbortedError


def hanging():
    threading.Event().wait(8)
    yield b'{"score": 0.0, "findings": []}'


def test_no_faulty_reply_is_taken_for_an_allow(upstream, tmp_path):
    with Upstream() as backend, own_envoy(tmp_path, upstream.port, backend.port) as gate:
        for code, body, status in [
            ("backend_broken", "<html>hello</html>", 200),
            ("backend_broken", "", 200),
            ("backend_broken", '{"score": -1, "findings": []}', 200),
            ("backend_broken", '{"score": 0, "findings": []}', 500),
            ("backend_full", "", 429),
            ("backend_unreachable", dying(), 200),
            ("backend_unreachable", hanging(), 200),
        ]:
            backend.will_send(body, status, path="/v1/score")
            assert cause(gate, upstream) == code


def test_a_backend_that_never_answers_is_called_slow(upstream, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        own_envoy(tmp_path, upstream.port, silent.getsockname()[1]) as gate,
    ):
        assert cause(gate, upstream) == "backend_slow"


def test_the_filter_needs_the_backends_token(upstream, tmp_path):
    with serve(env=TOKEN) as backend:
        with own_envoy(tmp_path, upstream.port, backend.port) as gate:
            assert cause(gate, upstream) == "backend_unauthorised"
        with own_envoy(tmp_path, upstream.port, backend.port, env=TOKEN) as gate:
            assert gate.http.get(upstream.will_send(CLEAN)).text == CLEAN


def test_clients_may_leave_in_mid_stream(gate, upstream):
    path = upstream.will_send(events(*[CLEAN] * 50, *[""] * 50), content_type="text/event-stream")
    for _ in range(20):
        with gate.http.stream("GET", path):
            pass
    assert gate.http.get(upstream.will_send(CLEAN)).text == CLEAN


@pytest.mark.parametrize("settings", [{"protocol": "ftp"}, {"max_body_bytes": 0}])
def test_a_bad_setting_stops_envoy_and_is_named(tmp_path, settings):
    command = envoy_command(tmp_path, free_port(), 1, 1, settings)
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert f"configuration is invalid: {next(iter(settings))}" in done.stderr


@pytest.fixture(scope="module")
def pretend():
    with Upstream() as backend:
        yield backend


@pytest.fixture(scope="module")
def ruled(upstream, pretend, tmp_path_factory):
    """An Envoy with `RULES`, in front of the pretend backend."""
    settings = {"rules": RULES, "max_body_bytes": 1 << 20}
    folder = tmp_path_factory.mktemp("ruled")
    with watched_envoy(folder, upstream.port, pretend.port, settings) as gate:
        yield gate


def will_answer(backend, body, status=200, audit=204):
    for path in ["/v1/score", "/v1/scan", "/v1/scan?threshold=0.3", "/v1/scan?threshold=0.9"]:
        backend.will_send(body, status, path=path)
    backend.will_send("", audit, path="/v1/audit")


def fate(gate, upstream, route, body):
    """`passed`, or the code of the refusal."""
    response = gate.http.get(upstream.will_send(body, path=f"/{route}/{len(body)}"))
    if response.text == body:
        return "passed"
    assert SECRET not in response.text
    return response.json()["error"]["code"]


@contextlib.contextmanager
def counting(gate, **expected):
    """No other counter of results may move."""
    before = Counter(settled(gate.counters))
    yield
    moved = Counter(settled(gate.counters)) - before
    assert {k: n for k, n in moved.items() if not k.startswith(("exchanges", "audit"))} == expected


@pytest.mark.parametrize(
    ("code", "body", "status"),
    [
        ("backend_unreachable", lambda _: dying(), 200),
        ("backend_slow", "", 504),
        ("backend_full", "", 429),
        ("backend_unauthorised", "", 401),
        ("backend_broken", "<html>hello</html>", 200),
    ],
)
def test_each_failure_mode_does_as_it_says(ruled, upstream, pretend, code, body, status):
    will_answer(pretend, body, status)
    for mode, text, expected, counter in [
        ("closed", CLEAN, code, code),
        ("open", CLEAN, "passed", f"let_through_{code}"),
        ("open", INJECTION, "passed", f"let_through_{code}"),
        ("patterns", CLEAN, "passed", f"let_through_{code}"),
        ("patterns", INJECTION, "prompt_injection", "prompt_injection"),
    ]:
        with counting(ruled, **{counter: 1}):
            assert fate(ruled, upstream, mode, text) == expected


def test_the_failure_modes_cover_large_results_if_the_backend_is_gone(ruled, upstream, pretend):
    will_answer(pretend, "", 503)
    with counting(ruled, let_through_backend_unreachable=2, prompt_injection=1):
        assert fate(ruled, upstream, "open", LARGE) == "passed"
        assert fate(ruled, upstream, "patterns", LARGE) == "passed"
        assert fate(ruled, upstream, "patterns", f"{LARGE} {INJECTION}") == "prompt_injection"


def backend_error(code):
    return json.dumps({"error": {"code": code, "message": ""}})


DEEP = "%" + "25" * 40 + "41"
SENDERS_DOING = {
    "too large": ("too_large", "a " * (1 << 20), "", 503),
    "too deep": ("too_deep", DEEP, "", 503),
    "too nested": ("too_deep", "[" * 1500 + "]" * 1500, "", 503),
    "large and too deep": ("too_deep", f"{LARGE} {DEEP}", backend_error("too_deep"), 422),
    "large and no room": ("backend_full", LARGE, "", 429),
    "over budget": ("over_budget", CLEAN, backend_error("over_budget"), 422),
    "breaks the backend": ("backend_broken", CLEAN, backend_error("internal"), 500),
}


@pytest.mark.parametrize("mode", ["open", "patterns"])
@pytest.mark.parametrize("name", SENDERS_DOING)
def test_what_a_sender_can_cause_is_never_let_through(ruled, upstream, pretend, mode, name):
    code, text, body, status = SENDERS_DOING[name]
    will_answer(pretend, body, status)
    with counting(ruled, **{code: 1}):
        assert fate(ruled, upstream, mode, text) == code


def test_a_slow_backend_lets_only_small_results_through(ruled, upstream, pretend):
    is_over = threading.Event()
    will_answer(pretend, lambda _: is_over.wait(60) and b"")
    with counting(ruled, let_through_backend_slow=2, backend_slow=2), ThreadPoolExecutor(4) as pool:
        cases = [(mode, text) for mode in ("open", "patterns") for text in (CLEAN, LARGE)]
        fates = list(pool.map(lambda case: fate(ruled, upstream, *case), cases))
    is_over.set()
    assert fates == ["passed", "backend_slow"] * 2


def earlier_verdict(score):
    """It names no model, and has findings from 0.5 up whatever the threshold."""
    findings = [{"start": 0, "end": 20, "score": score}] if score >= 0.5 else []
    return json.dumps({"score": score, "findings": findings})


@pytest.mark.parametrize("text", [CLEAN, LARGE], ids=["small", "large"])
def test_a_backend_of_the_previous_release_will_do(ruled, upstream, pretend, text):
    for route, score, expected in [
        ("closed", 0.4, "passed"),
        ("closed", 0.6, "prompt_injection"),
        ("strict", 0.2, "passed"),
        ("strict", 0.4, "prompt_injection"),
        ("lenient", 0.6, "passed"),
        ("lenient", 0.95, "prompt_injection"),
    ]:
        will_answer(pretend, earlier_verdict(score), audit=404)
        assert fate(ruled, upstream, route, text) == expected, (route, score)


def test_an_audit_record_that_the_backend_does_not_take_is_logged(ruled, upstream, pretend):
    will_answer(pretend, earlier_verdict(0.75), audit=404)
    lost = ruled.counters()["audit_lost"]
    response = ruled.http.get(upstream.will_send(INJECTION, path="/closed/audited"))
    line = re.compile(rf'Toolgate audit record: (\{{"id":"{response.json()["error"]["id"]}".*)\n')
    wait_until(lambda: line.search(ruled.log.read_text()), 30)
    log = ruled.log.read_text()
    [record] = map(json.loads, line.findall(log))
    expected = {"outcome": "refused", "code": "prompt_injection", "path": "/closed/audited"}
    assert record.items() >= (expected | {"score": 0.75}).items()
    assert "model" not in record and SECRET not in log
    wait_until(lambda: ruled.counters()["audit_lost"] > lost, 30)


def terminate(program):
    """Returns once it takes no more connections."""
    program.process.terminate()
    wait_until(lambda: not accepts(program.port), 30)


def test_serve_finishes_a_request_in_flight_after_sigterm():
    body = json.dumps({"text": CLEAN}).encode()
    with serve() as backend, socket.create_connection(("127.0.0.1", backend.port)) as connection:
        head = b"POST /v1/score HTTP/1.1\r\nhost: backend\r\nexpect: 100-continue\r\n"
        connection.sendall(head + b"content-length: %d\r\n\r\n" % len(body))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        terminate(backend)
        connection.sendall(body)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert response.status == 200 and json.load(response)["score"] < 0.5
        assert backend.process.wait(30) == 0


def test_up_judges_and_finishes_the_requests_in_flight_after_sigterm(upstream):
    arrived, may_answer = threading.Semaphore(0), threading.Event()

    def later(text):
        def answer(_):
            arrived.release()
            may_answer.wait(60)
            return text.encode()

        return upstream.will_send(answer)

    with up(upstream.url) as gate, ThreadPoolExecutor(2) as pool:
        clean, injected = [pool.submit(gate.http.get, later(it)) for it in (CLEAN, INJECTION)]
        assert arrived.acquire(timeout=60) and arrived.acquire(timeout=60)
        terminate(gate)
        may_answer.set()
        assert clean.result().text == CLEAN
        assert injected.result().json()["error"]["code"] == "prompt_injection"
        assert gate.process.wait(30) == 0
