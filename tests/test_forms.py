"""Form by action by clean or injected, through each version and setup of Envoy."""

import base64
import threading
import zlib

import brotli
import pytest
from forms import DECOMPRESS, FORMS
from gates import ACTIONS, SETUPS, VERSIONS
from samples import AFTER, BEFORE, CLEAN, INJECTION, MARKER, leaks

VERDICTS = ["allowed", "prompt_injection", "redacted", "observed_prompt_injection"]


@pytest.fixture(params=[(v, s) for v in VERSIONS for s in SETUPS], ids="-".join)
def gate(request, gates):
    version, setup = request.param
    return gates(version)[setup]


def fetch(gate, upstream, form, action, text, verdict):
    """The response, its raw body and what the upstream sent. It must be counted as `verdict`."""
    path, sent = form.send(upstream, text, f"/{action}")
    expected = dict.fromkeys(VERDICTS, 0) | {"allowed": 2 if form.is_stream else 0}
    expected[verdict] += 1
    http = gate.http2 if form.http2 else gate.http
    with gate.counting(**expected), http.stream("GET", path) as response:
        return response, b"".join(response.iter_raw()), sent


def assert_untouched(form, response, body, sent):
    assert (response.status_code, body) == (form.status, sent)
    assert response.headers["content-type"] == form.type
    assert response.headers.get("content-encoding") == form.encoding


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
class TestEachForm:
    def test_clean(self, gate, upstream, form, action):
        response, body, sent = fetch(gate, upstream, form, action, CLEAN, "allowed")
        if form.is_stream and form.encoding and action != "observe":
            assert body == form.plain(CLEAN) and "content-encoding" not in response.headers
        else:
            assert_untouched(form, response, body, sent)

    def test_injected(self, gate, upstream, form, action):
        verdict = "prompt_injection"
        if action == "observe":
            verdict = "observed_prompt_injection"
        elif action == "redact" and form.can_be_redacted:
            verdict = "redacted"
        response, body, sent = fetch(gate, upstream, form, action, form.injection, verdict)
        if action == "observe":
            return assert_untouched(form, response, body, sent)

        body = DECOMPRESS[response.headers.get("content-encoding")](body)
        declared = response.charset_encoding or "utf-8"
        text = body.decode(form.charset if verdict == "redacted" else declared)
        assert not leaks(text, form.injection)
        assert base64.b64encode(form.injection.encode()).decode()[-40:] not in text
        if verdict == "redacted":
            assert MARKER.search(text) and "withheld" not in text
        else:
            assert "withheld this result because it looks like a prompt injection" in text
        if verdict == "redacted" or form.is_stream:
            assert response.status_code == form.status
            # Tier 3 blames the row before as well, which a redaction may cost.
            before = "" if form is FORMS["csv"] else BEFORE
            assert text.index(before) <= text.index("Toolgate") < text.index(AFTER)
            form.read(text)
        else:
            assert BEFORE not in text and AFTER not in text
            # A stream's headers are never held.
            has_own_status = gate.is_held and form is not FORMS["called events"]
            assert response.status_code == (403 if has_own_status else form.status)


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(
    ("method", "status", "body"),
    [
        ("GET", 200, ""),
        ("GET", 200, []),
        ("GET", 204, ""),
        # These two give the length of a body that is over the limit.
        ("HEAD", 200, bytes(11 << 20)),
        ("GET", 304, bytes(11 << 20)),
    ],
    ids=["empty", "no chunks", "204", "head", "304"],
)
def test_a_response_without_a_body_passes(gate, upstream, action, method, status, body):
    path = upstream.will_send(body, status, under=f"/{action}", etag='"7"')
    for http in [gate.http, gate.http2]:
        response = http.request(method, path)
        assert (response.status_code, response.content) == (status, b"")
        assert response.headers["etag"] == '"7"'
        if method == "HEAD":
            assert response.headers["content-length"] == str(len(body))


def flushing(encoding):
    """A function that compresses each piece so that it can be read at once, and one that ends."""
    if encoding == "identity":
        return bytes, bytes
    if encoding == "br":
        it = brotli.Compressor()
        return lambda piece: it.process(piece) + it.flush(), it.finish
    it = zlib.compressobj(wbits=31 if encoding == "gzip" else 15)
    return lambda piece: it.compress(piece) + it.flush(zlib.Z_SYNC_FLUSH), it.flush


@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate", "br"])
@pytest.mark.parametrize(
    ("kind", "frame"),
    [("text/event-stream", "data: %s\n\n"), ("application/x-ndjson", '{"note": "%s"}\n')],
    ids=["events", "ndjson"],
)
def test_each_frame_leaves_while_the_upstream_is_silent(gate, upstream, encoding, kind, frame):
    arrived, (compress, finish) = threading.Semaphore(0), flushing(encoding)

    def chunks():
        for text in [BEFORE, INJECTION, AFTER]:
            yield compress((frame % text).encode())
            assert arrived.acquire(timeout=30)
        yield from filter(None, [finish()])

    path = upstream.will_send(chunks(), content_type=kind, content_encoding=encoding)
    with gate.http.stream("GET", path) as response:
        received = response.iter_text()
        for expected in [BEFORE, "prompt injection", AFTER]:
            text = next(received)
            assert expected in text and not leaks(text)
            arrived.release()
        assert not any(received)
