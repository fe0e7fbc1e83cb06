"""The filter fails closed, names the cause, and recovers."""

import socket
import subprocess
import threading

import pytest
from programs import envoy_command, free_port, own_envoy, serve
from samples import CLEAN, events
from upstream import Upstream

TOKEN = {"TOOLGATE_TOKEN": "0123456789abcdef"}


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
