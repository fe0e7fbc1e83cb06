"""A tool server that sends whatever a test tells it to."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        asked = self.read_body()
        self.server.requests.append(self.headers)
        body, status, headers, trailer = self.server.scripts[self.path]
        body = body(asked) if callable(body) else body
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        if isinstance(body, bytes):
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" or status == 304 else body)
        else:
            self.send_chunks(body, trailer)

    def read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def send_chunks(self, chunks, trailer):
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n" + (b"x-checksum: 1\r\n" if trailer else b"") + b"\r\n")

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.scripts, self.requests, self.port = {}, [], self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Tests break connections on purpose."""

    def will_send(self, body, status=200, trailer=False, path=None, under="", **headers):
        """The path that gives `body`: text, bytes, chunks, or a function of the request's body."""
        path = path or f"{under}/{len(self.scripts)}"
        body = body.encode() if isinstance(body, str) else body
        self.scripts[path] = (body, status, headers, trailer)
        return path
