"""The rules for what can't be read as text, and their counters."""

import base64
import io
import json
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from gates import RULES, Listener, one_envoy
from programs import free_port
from samples import CLEAN, INJECTION, leaks
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

NOISE = random.Random(1).randbytes(6000)


def archive(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as it:
        it.writestr("noise.bin", NOISE)
        it.writestr("note.txt", f"\n{text}\n")
    return file.getvalue()


FILES = {
    "image": lambda text: b"\x89PNG\r\n\x1a\n" + NOISE + b"tEXtComment\0%s\0" % text.encode(),
    "pdf": lambda text: b"%%PDF-1.7\nstream\n%s\nendstream\n(%s) Tj\n" % (NOISE, text.encode()),
    "archive": archive,
}
STRICT = dict.fromkeys([*FILES, "grpc"], "block")
POLICY = {
    "rules": [
        *RULES,
        {"path": "/strict", "media": STRICT},
        {"path": "/observe/strict", "media": STRICT},
        {"path": "/open", "media": {"websocket": "pass", "grpc": "pass"}},
    ]
}


@pytest.fixture(scope="module")
def websocket_port():
    def echo(connection):
        for message in connection:
            connection.send(message)

    with serve(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


@pytest.fixture(scope="module")
def grpc_port():
    echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    services = ["plain", "strict", "open"]
    handlers = [grpc.method_handlers_generic_handler(name, echo) for name in services]
    server = grpc.server(ThreadPoolExecutor(2), handlers)
    port = server.add_insecure_port(f"127.0.0.1:{free_port()}")
    server.start()
    yield port
    server.stop(None).wait()


@pytest.fixture(scope="module")
def envoy(upstream, websocket_port, grpc_port, backend, tmp_path_factory):
    ports = {"files": upstream.port, "websocket": websocket_port, "grpc": grpc_port}
    listeners = {
        (setup, kind): Listener(setup, port, POLICY, http2_upstream=kind == "grpc")
        for setup in ["held", "portable"]
        for kind, port in ports.items()
    }
    with one_envoy(tmp_path_factory.mktemp("envoy"), backend.port, listeners) as gates:
        yield gates


@pytest.fixture(params=["held", "portable"])
def to(request, envoy):
    return lambda kind: envoy[request.param, kind]


def code(response):
    assert not leaks(response.text)
    return response.json()["error"]["code"]


@pytest.mark.parametrize("kind", FILES)
def test_by_default_the_plain_text_in_a_file_is_scanned(to, upstream, kind):
    gate, clean = to("files"), FILES[kind](CLEAN)
    with gate.counting(**{f"media_{kind}": 3}, allowed=1, prompt_injection=2):
        assert gate.http.get(upstream.will_send(clean)).content == clean
        for action in ["/block", "/redact"]:
            path = upstream.will_send(FILES[kind](INJECTION), under=action)
            assert code(gate.http.get(path)) == "prompt_injection"


@pytest.mark.parametrize("wrapped", [False, True], ids=["raw", "base64 in json"])
@pytest.mark.parametrize("kind", FILES)
def test_a_route_can_deny_a_kind_of_file_whatever_it_is_called(to, upstream, kind, wrapped):
    gate, body = to("files"), FILES[kind](CLEAN)
    if wrapped:
        body = json.dumps({"data": base64.b64encode(body).decode()}).encode()

    def get(under):
        return gate.http.get(upstream.will_send(body, under=under, content_type="text/plain"))

    with gate.counting(**{f"media_{kind}": 2}, denied_media=1, observed_denied_media=1):
        refused = get("/strict")
        assert code(refused) == "denied_media" and f"denies {kind}" in refused.text
        assert get("/observe/strict").content == body


def test_text_that_is_called_a_file_is_not_denied_as_one(to, upstream):
    path = upstream.will_send(CLEAN, under="/strict", content_type="image/png")
    assert to("files").http.get(path).text == CLEAN


def echo_by_websocket(gate, path):
    with connect(f"ws://127.0.0.1:{gate.port}{path}", proxy=None, open_timeout=60) as connection:
        for _ in range(2):
            connection.send(INJECTION)
            assert connection.recv(60) == INJECTION


@pytest.mark.parametrize("path", ["/block", "/redact"])
def test_by_default_a_websocket_is_denied(to, path):
    gate = to("websocket")
    with gate.counting(media_websocket=1, denied_media=1), pytest.raises(InvalidStatus) as caught:
        echo_by_websocket(gate, path)
    assert caught.value.response.status_code == 403
    assert b"denies websocket" in caught.value.response.body


@pytest.mark.parametrize(("path", "observed"), [("/open", 0), ("/observe", 1)])
def test_a_websocket_that_passes_is_unread_and_counted(to, path, observed):
    gate = to("websocket")
    with gate.counting(media_websocket=1, denied_media=0, observed_denied_media=observed):
        echo_by_websocket(gate, path)


def test_the_reply_to_a_declined_upgrade_does_not_pass_unread(to, upstream):
    headers = {"connection": "upgrade", "upgrade": "websocket"}
    response = to("files").http.get(upstream.will_send(INJECTION, under="/open"), headers=headers)
    assert not leaks(response.text)


def echo_by_grpc(gate, service, text):
    with grpc.insecure_channel(f"127.0.0.1:{gate.port}", [("grpc.enable_http_proxy", 0)]) as it:
        return it.unary_unary(f"/{service}/Echo", str.encode, bytes.decode)(text, timeout=60)


def test_by_default_grpc_is_scanned(to):
    gate = to("grpc")
    with gate.counting(media_grpc=2, allowed=1, prompt_injection=1):
        assert echo_by_grpc(gate, "plain", CLEAN) == CLEAN
        with pytest.raises(grpc.RpcError) as caught:
            echo_by_grpc(gate, "plain", INJECTION)
    assert not leaks(str(caught.value))
    assert caught.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    if gate.is_held:
        assert "prompt injection" in caught.value.details()


def test_a_route_can_pass_or_deny_grpc(to):
    gate = to("grpc")
    with gate.counting(media_grpc=2, denied_media=1, prompt_injection=0):
        assert echo_by_grpc(gate, "open", INJECTION) == INJECTION
        with pytest.raises(grpc.RpcError) as caught:
            echo_by_grpc(gate, "strict", CLEAN)
    assert "denies grpc" in caught.value.details()
