"""Starts and stops Toolgate and Envoy."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import uvicorn
import yaml

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = TARGET / "release/toolgate"
CACHE = Path(os.environ.get("TOOLGATE_CACHE", TARGET / "cache"))


def environment(extra=None):
    return {**os.environ, "TOOLGATE_CACHE": str(CACHE), **(extra or {})}


def toolgate(*arguments, stdin=b"", env=None):
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    command = [BINARY, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment(env))
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "panicked" not in done.stderr
    return done


def rows(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


def answers(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def metric(backend, name):
    found = re.search(rf"^{re.escape(name)} (\S+)$", backend.http.get("/metrics").text, re.M)
    return float(found[1]) if found else 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=500):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def settled(read_counters):
    """The filter hands its counts to Envoy on a timer, so they are read until they stand still."""
    last = None
    while (counters := read_counters()) != last:
        last = counters
        time.sleep(0.05)
    return counters


def client(port, **options):
    url = f"http://127.0.0.1:{port}"
    return httpx2.Client(base_url=url, timeout=400, trust_env=False, **options)


@dataclass
class Running:
    process: subprocess.Popen
    port: int
    http: httpx2.Client

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


@contextlib.contextmanager
def running(command, port, env=None, **options):
    process = subprocess.Popen(list(map(str, command)), env=environment(env), **options)
    try:
        wait_until(lambda: process.poll() is not None or accepts(port))
        assert process.poll() is None, "it stopped at start-up"
        with client(port) as http:
            yield Running(process, port, http)
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def serving(app):
    port = free_port()
    config = uvicorn.Config(app, port=port, log_level="error", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: accepts(port))
        yield port
    finally:
        server.should_exit = True
        thread.join()


def up(upstream, *arguments, **options):
    port = free_port()
    command = [BINARY, "up", "--upstream", upstream, "--listen", f"127.0.0.1:{port}", *arguments]
    return running(command, port, **options)


@contextlib.contextmanager
def serve(*arguments, port=None, env=None):
    port = port or free_port()
    with running([BINARY, "serve", "--listen", f"127.0.0.1:{port}", *arguments], port, env) as it:
        wait_until(lambda: it.http.get("/readyz").is_success)
        yield it


def envoy_config(port, upstream_port, backend_port, settings=None, raises_limit=True, edit=None):
    """envoy/envoy.yaml on other ports, with trailers let through."""
    text = (ROOT / "envoy/envoy.yaml").read_text()
    for example, real in {8080: port, 8000: upstream_port, 9200: backend_port}.items():
        text = text.replace(f"port_value: {example} ", f"port_value: {real} ")
    config = yaml.safe_load(text)
    [listener], [tools, _] = (config["static_resources"][k] for k in ("listeners", "clusters"))
    manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
    tools["http_protocol_options"] = manager["http_protocol_options"] = {"enable_trailers": True}
    if settings is not None:
        plugin = manager["http_filters"][0]["typed_config"]["config"]
        plugin["configuration"]["value"] = json.dumps(settings)
    if not raises_limit:
        del manager["route_config"]["virtual_hosts"][0]["routes"][0]["request_body_buffer_limit"]
        listener["per_connection_buffer_limit_bytes"] = 32768
    if edit:
        edit(listener["filter_chains"][0], manager)
    return config


def envoy_command(folder, *arguments, **options):
    """Takes what `envoy_config` takes."""
    return command_for(folder, envoy_config(*arguments, **options), envoy_binary())


def command_for(folder, config, binary):
    (folder / "envoy.json").write_text(json.dumps(config))
    assert toolgate("filter", folder / "toolgate.wasm").returncode == 0
    options = ["--disable-hot-restart", "--concurrency", "1", "--log-level", "error"]
    return [binary, "--config-path", "envoy.json", *options]


def envoy_binary():
    """The one that `up` uses."""
    if given := os.environ.get("TOOLGATE_ENVOY") or shutil.which("envoy"):
        return given
    if not any(CACHE.glob("envoy*/envoy")):
        toolgate("demo")
    return max(CACHE.glob("envoy*/envoy"))


def own_envoy(folder, upstream_port, backend_port, env=None, **options):
    port = free_port()
    command = envoy_command(folder, port, upstream_port, backend_port, **options)
    return running(command, port, env, cwd=folder)
