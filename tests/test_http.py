"""Plain HTTP responses through real Envoy. The table of body forms is in test_forms.py."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from forms import DECOMPRESS
from samples import CLEAN, INJECTION, SECRET


def refusal(response):
    assert SECRET not in response.text
    return json.loads(response.text)["error"]["code"]


def test_a_held_refusal_has_an_error_status_and_is_not_cached(held, upstream):
    response = held.http.get(upstream.will_send(INJECTION, cache_control="max-age=600", etag="1"))
    assert (response.status_code, response.headers["cache-control"]) == (403, "no-store")
    assert response.headers["content-type"] == "application/json"
    assert "etag" not in response.headers


def test_the_upstream_is_asked_not_to_compress(gate, upstream):
    gate.http.get(upstream.will_send(CLEAN), headers={"accept-encoding": "br"})
    assert upstream.requests[-1].get_all("accept-encoding") == ["identity"]


def test_a_header_that_is_not_utf8_is_no_problem(gate, upstream):
    assert gate.http.get(upstream.will_send(CLEAN, content_type="text/\xff")).text == CLEAN


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd", "compress"])
def test_corrupt_or_unknown_compression_is_refused_as_unreadable(gate, upstream, encoding):
    with gate.http.stream("GET", upstream.will_send(CLEAN, content_encoding=encoding)) as response:
        body = DECOMPRESS[response.headers.get("content-encoding")](b"".join(response.iter_raw()))
    assert json.loads(body)["error"]["code"] == "unreadable" and b"injection" not in body


def test_concurrent_callers_each_get_their_own_verdict(gate, upstream):
    texts = [f"{n}: {INJECTION if n % 3 == 0 else CLEAN}" for n in range(150)]
    with ThreadPoolExecutor(16) as pool:
        responses = pool.map(gate.http.get, [upstream.will_send(text) for text in texts])
    for text, response in zip(texts, responses, strict=True):
        assert refusal(response) == "prompt_injection" if SECRET in text else response.text == text
