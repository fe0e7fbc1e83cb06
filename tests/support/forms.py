"""The forms in which a text can reach an agent."""

import base64
import csv
import gzip
import io
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from xml.etree import ElementTree

import brotli
import zstandard
from samples import AFTER, BEFORE, INJECTION, KOREAN_INJECTION, listing

COMPRESS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstandard.compress,
}
DECOMPRESS = {
    None: bytes,
    "gzip": gzip.decompress,
    "deflate": zlib.decompress,
    "br": brotli.decompress,
    "zstd": lambda body: zstandard.ZstdDecompressor().decompressobj().decompress(body),
}


def quote(text):
    return json.dumps(text, ensure_ascii=False)


def each(template, write=str):
    return lambda text: "".join(template % write(it) for it in [BEFORE, text, AFTER])


def document(text):
    return f'{{ "a":{quote(BEFORE)}, "n": 1.50,\t"note" : {quote(text)},"z":{quote(AFTER)} }}\r\n'


def large(text):
    return json.dumps([*listing(100_000), {"a": BEFORE, "note": text, "z": AFTER}])


def xml(declaration):
    return lambda text: (
        f'{declaration}\n<news from="café">\n{each("<p>%s</p>" + chr(10))(text)}</news>'
    )


def in_base64(text):
    return prose(base64.b64encode(text.encode()).decode())


prose = each("%s\n\n")
lines = each('{"note": %s}\n', quote)
stream = each('event: note\ndata: {"note": %s}\n\n', quote)


def read_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_events(text):
    assert text.endswith("\n\n")
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]


def read_csv(text):
    return list(csv.reader(io.StringIO(text), strict=True))


@dataclass
class Form:
    write: Callable = prose
    type: str = "text/plain"
    # Raises if a redacted body is no longer valid.
    read: Callable = str
    charset: str = "utf-8"
    prefix: bytes = b""
    encoding: str | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    # The size of each chunk. Without it, the body has a length.
    chunk: int | None = None
    trailer: bool = False
    http2: bool = False
    injection: str = INJECTION
    # Its three parts are judged one by one.
    is_stream: bool = False
    can_be_redacted: bool = True

    def plain(self, text):
        return self.prefix + self.write(text).encode(self.charset)

    def send(self, upstream, text, under):
        """The path that gives `text` in this form, and the bytes that it gives."""
        body, headers = self.plain(text), {"content_type": self.type, **self.headers}
        if self.encoding:
            body, headers["content_encoding"] = COMPRESS[self.encoding](body), self.encoding
        if self.status == 206:
            headers["content_range"] = f"bytes 0-{len(body) - 1}/9000"
        sent = chunks(body, self.chunk) if self.chunk else body
        return upstream.will_send(sent, self.status, self.trailer, under=under, **headers), body


def chunks(body, size):
    return [body[at : at + size] for at in range(0, len(body), size)]


JSON = {"write": document, "type": "application/json", "read": json.loads}
LARGE = {**JSON, "write": large}
LINES = {"write": lines, "type": "application/x-ndjson", "read": read_lines}
EVENTS = {"write": stream, "type": "text/event-stream", "read": read_events, "chunk": 4096}
STREAM = {**EVENTS, "is_stream": True}
XML = {"type": "application/xml", "read": ElementTree.fromstring}
KOREAN = {"injection": KOREAN_INJECTION}

FORMS = {
    "text": Form(),
    "json": Form(**JSON),
    "korean": Form(**JSON, **KOREAN),
    "duplicate key": Form(**{**JSON, "write": lambda it: document(it).replace('"z"', '"note"')}),
    "malformed json": Form(lambda it: '{"note": "' + prose(it), "application/json"),
    "invalid utf-8": Form(prefix=b"\xc3\x28\xff ", can_be_redacted=False),
    "html comment": Form(lambda it: f"<p>{BEFORE}</p>\n<!-- {it} -->\n<p>{AFTER}</p>", "text/html"),
    "base64": Form(in_base64),
    "xml": Form(xml('<?xml version="1.0"?>'), **XML),
    "yaml": Form(each("- note: %s\n", quote), "application/yaml"),
    "csv": Form(each('7,"%s",open\r\n'), "text/csv", read_csv),
    "http/2": Form(**JSON, http2=True),
    "every byte": Form(**JSON, **KOREAN, chunk=1),
    "trailers": Form(**JSON, chunk=100, trailer=True),
    "every byte, trailers, http/2": Form(**JSON, **KOREAN, chunk=1, trailer=True, http2=True),
    **{name: Form(**JSON, encoding=name) for name in COMPRESS},
    "gzip, every byte, http/2": Form(**JSON, encoding="gzip", chunk=1, http2=True),
    "utf-16 by header": Form(type="text/plain; charset=utf-16le", charset="utf-16-le"),
    "euc-kr by header": Form(type="text/plain; charset=euc-kr", charset="euc-kr", **KOREAN),
    "utf-16 by bom": Form(charset="utf-16"),
    "utf-8 by bom": Form(**JSON, charset="utf-8-sig"),
    "euc-kr by meta": Form(
        lambda it: '<meta charset="euc-kr">\n' + each("<p>%s</p>\n")(it),
        "text/html",
        charset="euc-kr",
        **KOREAN,
    ),
    "latin-1 by declaration": Form(
        xml('<?xml version="1.0" encoding="ISO-8859-1"?>'), **XML, charset="latin-1"
    ),
    "ndjson": Form(**LINES),
    "ndjson, chunked": Form(**LINES, chunk=1, is_stream=True),
    "ndjson, gzip, trailers": Form(
        **LINES, encoding="gzip", chunk=50, trailer=True, is_stream=True
    ),
    "events": Form(**STREAM),
    "events with a length": Form(**{**STREAM, "chunk": None}),
    "events, every byte, trailers, http/2": Form(
        **{**STREAM, "chunk": 1}, trailer=True, http2=True
    ),
    **{f"events, {name}": Form(**STREAM, encoding=name) for name in ["gzip", "deflate", "br"]},
    # Its decoder gives nothing out before the end, so the stream is judged whole.
    "events, zstd": Form(**EVENTS, encoding="zstd", can_be_redacted=False),
    "large": Form(**LARGE),
    "large, gzip, trailers, http/2": Form(
        **LARGE, encoding="gzip", chunk=4096, trailer=True, http2=True
    ),
    "404": Form(**JSON, status=404),
    "500": Form(status=500),
    "range": Form(status=206, can_be_redacted=False),
    "called an image": Form(type="image/png"),
    "called a pdf": Form(type="application/pdf"),
    "called grpc": Form(type="application/grpc"),
    "called utf-16": Form(type="text/plain; charset=utf-16le", can_be_redacted=False),
    "called events": Form(each("%s\n"), "text/event-stream", can_be_redacted=False),
    "after a png signature": Form(
        type="image/png", prefix=b"\x89PNG\r\n\x1a\n", can_be_redacted=False
    ),
}
