"""Times one client through `toolgate up`, on results built from the clean rows of a file."""

import argparse
import socket
import statistics
import subprocess
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

from compare import BINARY, read_rows

# Each size in bytes, and how many results of it to send.
SIZES = {200: 300, 2048: 300, 65_536: 40, 1 << 20: 3}


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def result(texts: list[bytes], size: int, rng: Random) -> bytes:
    body = b""
    while len(body) < size:
        body += rng.choice(texts) + b"\n"
    return body[:size]


def measure(connection: HTTPConnection, bodies: list[bytes]) -> str:
    times, refused = [], 0
    for body in bodies:
        started = time.perf_counter()
        connection.request("POST", "/", body)
        refused += connection.getresponse().read() != body
        times.append(1000 * (time.perf_counter() - started))
    median, slowest = statistics.median(times), max(times)
    return f"median {median:.1f} ms, slowest {slowest:.1f} ms, {refused} of {len(times)} refused"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help='JSON Lines (or .xz) with "text" and any "label"')
    args = parser.parse_args()
    texts = [row["text"].encode() for row in read_rows(args.rows) if not row.get("label")]

    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = [
        f"--upstream=http://127.0.0.1:{upstream.server_port}",
        f"--listen=127.0.0.1:{port}",
    ]
    with subprocess.Popen([BINARY, "up", *addresses], stderr=subprocess.PIPE, text=True) as gate:
        assert gate.stderr
        if not any("ready on" in line for line in gate.stderr):
            raise SystemExit("toolgate up did not start")
        threading.Thread(target=gate.stderr.read, daemon=True).start()
        try:
            connection, rng = HTTPConnection("127.0.0.1", port), Random(0)
            for size, count in SIZES.items():
                bodies = [result(texts, size, rng) for _ in range(count)]
                print(f"{size} bytes: {measure(connection, bodies)}")
        finally:
            gate.terminate()


if __name__ == "__main__":
    main()
