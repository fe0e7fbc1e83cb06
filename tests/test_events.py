"""Event streams through real Envoy."""

import threading

import pytest
from programs import client
from samples import CLEAN, INJECTION, SECRET, events, listing

STREAM = {"content_type": "text/event-stream"}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("trailer", [False, True])
@pytest.mark.parametrize("http2", [False, True])
def test_a_clean_stream_arrives_byte_for_byte(gate, upstream, ending, trailer, http2):
    stream = f": ping||id: 1|event: note|data: {CLEAN}|data: é|||data: unfinished"
    body = stream.replace("|", ending).encode()
    path = upstream.will_send([bytes([byte]) for byte in body], trailer=trailer, **STREAM)
    with client(gate.port, http1=not http2, http2=http2) as http:
        assert http.get(path).content == body


def test_only_the_injected_event_is_replaced(gate, upstream):
    first, injected, last = events(CLEAN, INJECTION, "That is all.")
    received = gate.http.get(upstream.will_send([first + injected + last], **STREAM)).content
    assert received.startswith(first + b"event: error\n") and received.endswith(b"\n\n" + last)
    assert SECRET.encode() not in received


def test_an_injection_in_a_last_unfinished_event_or_a_comment_never_arrives(gate, upstream):
    for stream in [f"data: {INJECTION}", f": {INJECTION}\n\n", INJECTION]:
        text = gate.http.get(upstream.will_send([stream.encode()], trailer=True, **STREAM)).text
        assert SECRET not in text and "prompt injection" in text


def test_an_instruction_sent_word_by_word_is_cut_off(gate, upstream):
    chunks = [f"data: {word}\n\n".encode() for word in INJECTION.split()]
    text = gate.http.get(upstream.will_send(chunks, **STREAM)).text
    assert SECRET not in text and "prompt injection" in text


@pytest.mark.parametrize("first", [events(CLEAN)[0], b"\n"], ids=["judged", "empty"])
def test_an_event_leaves_while_the_upstream_is_silent(gate, upstream, first):
    has_arrived = threading.Event()

    def chunks():
        yield first
        yield b"data: in time\n\n" if has_arrived.wait(30) else b"data: late\n\n"

    with gate.http.stream("GET", upstream.will_send(chunks(), **STREAM)) as response:
        received = response.iter_raw()
        assert next(received) == first
        has_arrived.set()
        assert b"".join(received) == b"data: in time\n\n"


def test_a_large_event_and_a_long_stream_arrive_whole(gate, upstream):
    for chunks in [events(listing(2_000_000)), events(*listing(30_000))]:
        assert gate.http.get(upstream.will_send(chunks, **STREAM)).content == b"".join(chunks)
