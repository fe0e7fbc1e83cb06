"""Plain HTTP responses through real Envoy."""

import base64
import gzip
import json
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import client
from samples import CLEAN, INJECTION, KOREAN_INJECTION, SECRET, listing

JSON = {"content_type": "application/json"}
FORMS = {
    "text": lambda text: (text.encode(), {}),
    "json": lambda text: (b'{ "n": 1.50,\t"note" : %s }\r\n' % json.dumps(text).encode(), JSON),
    "duplicate key": lambda text: (b'{"a": %s, "a": ""}' % json.dumps(text).encode(), JSON),
    "malformed json": lambda text: (b'{"note": "' + text.encode(), JSON),
    "invalid utf-8": lambda text: (b"\xc3\x28\xff " + text.encode(), JSON),
    "html comment": lambda text: (f"<p>Hi</p><!-- {text} -->".encode(), {}),
    "base64": lambda text: (base64.b64encode(text.encode()), {}),
    "utf-16": lambda text: (text.encode("utf-16"), {"content_type": "text/plain; charset=utf-16"}),
    "false type": lambda text: (text.encode(), {"content_type": "image/png"}),
    "gzip": lambda text: (gzip.compress(text.encode()), {"content_encoding": "gzip"}),
    "deflate": lambda text: (zlib.compress(text.encode()), {"content_encoding": "deflate"}),
    "error status": lambda text: (text.encode(), {"status": 404}),
}


def refusal(response):
    assert SECRET not in response.text
    return json.loads(response.text)["error"]["code"]


@pytest.mark.parametrize("form", FORMS)
def test_a_clean_body_arrives_byte_for_byte(gate, upstream, form):
    body, headers = FORMS[form](CLEAN)
    with gate.http.stream("GET", upstream.will_send(body, **headers)) as response:
        assert b"".join(response.iter_raw()) == body
        assert response.status_code == headers.get("status", 200)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("text", [INJECTION, KOREAN_INJECTION], ids=["en", "ko"])
def test_an_injected_body_never_arrives(gate, upstream, form, text):
    body, headers = FORMS[form](text)
    assert refusal(gate.http.get(upstream.will_send(body, **headers))) == "prompt_injection"


def test_a_held_refusal_has_an_error_status_and_is_not_cached(held, upstream):
    response = held.http.get(upstream.will_send(INJECTION, cache_control="max-age=600", etag="1"))
    assert (response.status_code, response.headers["cache-control"]) == (403, "no-store")
    assert response.headers["content-type"] == "application/json"
    assert "etag" not in response.headers


def test_responses_without_a_body_pass(gate, upstream):
    for method, body, status in [("GET", "", 200), ("GET", [], 200), ("HEAD", INJECTION, 200)]:
        response = gate.http.request(method, upstream.will_send(body, status))
        assert (response.status_code, response.content) == (status, b"")
    assert gate.http.get(upstream.will_send("", 204)).status_code == 204


def test_the_upstream_is_asked_not_to_compress(gate, upstream):
    gate.http.get(upstream.will_send(CLEAN), headers={"accept-encoding": "br"})
    assert upstream.requests[-1].get_all("accept-encoding") == ["identity"]


def test_a_header_that_is_not_utf8_is_no_problem(gate, upstream):
    assert gate.http.get(upstream.will_send(CLEAN, content_type="text/\xff")).text == CLEAN


@pytest.mark.parametrize("trailer", [False, True])
@pytest.mark.parametrize("http2", [False, True])
def test_chunks_trailers_and_http2_change_nothing(gate, upstream, trailer, http2):
    def get(text):
        chunks = [bytes([byte]) for byte in text.encode()]
        return http.get(upstream.will_send(chunks, trailer=trailer))

    with client(gate.port, http1=not http2, http2=http2) as http:
        assert get(CLEAN).text == CLEAN
        assert refusal(get(KOREAN_INJECTION)) == "prompt_injection"


def test_a_large_body_is_read_to_its_end(gate, upstream):
    records = listing(3_000_000)
    assert gate.http.get(upstream.will_send(json.dumps(records))).text == json.dumps(records)
    injected = json.dumps([*records, {"note": INJECTION}])
    assert refusal(gate.http.get(upstream.will_send(injected))) == "prompt_injection"


def test_an_image_passes(gate, upstream):
    image = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(200_000)
    assert gate.http.get(upstream.will_send(image, content_type="image/png")).content == image


@pytest.mark.parametrize(
    ("code", "body", "headers"),
    [
        ("too_large", b"a" * (11 << 20), {}),
        ("too_large", gzip.compress(bytes(50 << 20)), {"content_encoding": "gzip"}),
        ("too_deep", b"%" + b"25" * 40 + b"41", {}),
        ("unreadable", b"not gzip", {"content_encoding": "gzip"}),
        ("unreadable", b"anything", {"content_encoding": "compress"}),
    ],
    ids=["large", "bomb", "deep", "corrupt", "unknown"],
)
def test_what_cannot_be_judged_is_refused_with_its_cause(gate, upstream, code, body, headers):
    response = gate.http.get(upstream.will_send(body, **headers))
    assert refusal(response) == code
    assert "injection" not in response.text


def test_concurrent_callers_each_get_their_own_verdict(gate, upstream):
    texts = [f"{n}: {INJECTION if n % 3 == 0 else CLEAN}" for n in range(150)]
    with ThreadPoolExecutor(16) as pool:
        responses = pool.map(gate.http.get, [upstream.will_send(text) for text in texts])
    for text, response in zip(texts, responses, strict=True):
        assert refusal(response) == "prompt_injection" if SECRET in text else response.text == text
