"""`toolgate up`: starting, stopping and reaching the upstream."""

import signal
import ssl
import sys

import pytest
import trustme
from programs import accepts, envoy_binary, toolgate, up, wait_until
from samples import CLEAN, INJECTION, SECRET
from upstream import Upstream


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_is_ready_once_it_listens_and_leaves_nothing_behind(upstream, tmp_path, stop):
    if stop == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux tells a child that its parent has died")
    with up(upstream.url, "--max-tier", 2, env={"TMPDIR": str(tmp_path)}) as gate:
        assert gate.http.get(upstream.will_send(CLEAN)).text == CLEAN
        [folder] = tmp_path.iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        gate.process.send_signal(stop)
        assert gate.process.wait() == (-stop if stop == signal.SIGKILL else 0)
        wait_until(lambda: not accepts(gate.port), seconds=30)
        assert stop == signal.SIGKILL or not any(tmp_path.iterdir())


def test_own_patterns_apply_and_the_log_names_the_place_but_not_the_text(upstream, tmp_path):
    patterns, log = tmp_path / "patterns.json", tmp_path / "log"
    patterns.write_text('{"deny": ["hestholm"]}')
    options = ["--patterns", patterns, "--max-tier", 2]
    with log.open("w") as file, up(upstream.url, *options, stderr=file) as gate:
        assert gate.http.get(upstream.will_send(CLEAN)).json()["error"]["code"] == "denied_phrase"
        path = upstream.will_send(f'{{"note": "{INJECTION}"}}')
        id = gate.http.get(path).json()["error"]["id"]
        wait_until(lambda: id in log.read_text(), seconds=30)
    [line] = [line for line in log.read_text().splitlines() if f"Toolgate {id}" in line]
    assert f'refused on "127.0.0.1:{upstream.port}{path}"' in line and "Found at $.note" in line
    assert SECRET not in log.read_text()


def test_a_bad_setting_is_a_clear_error(upstream):
    good = ["--upstream", upstream.url, "--listen", "127.0.0.1:0", "--max-tier", 2]
    for arguments, message in [
        (["--upstream", "localhost:8000"], "expected a URL"),
        (["--upstream", upstream.url, "--listen", "nowhere"], "expected a host and a port"),
        (["--upstream", upstream.url, "--listen", f"127.0.0.1:{upstream.port}"], "can't listen"),
        ([*good, "--protocol", "ftp"], "expected one of `auto`, `http`, `mcp`"),
        ([*good, "--upstream", upstream.url], "one --listen for each --upstream"),
        ([*good, "--config", "/no/such/policy"], "/no/such/policy"),
        ([*good, "--review-listen", "127.0.0.1:0"], "TOOLGATE_REVIEW_TOKEN must be"),
        ([*good, "--audit", "/no/such/audit"], "can't write /no/such/audit"),
        ([*good, "--threads", "0"], "--threads"),
        ([*good, "--envoy", "/no/such/envoy"], "can't run Envoy"),
        ([*good, "--envoy", "false"], "Envoy stopped"),
        ([*good, "--model", "/no/such/model"], "can't read /no/such/model"),
        ([*good, "--onnxruntime", "/no/such/library"], "can't load ONNX Runtime"),
    ]:
        done = toolgate("up", *arguments)
        assert done.returncode == 2 and message in done.stderr, done.stderr


@pytest.mark.parametrize(("name", "is_trusted"), [("localhost", True), ("other.test", False)])
def test_an_https_upstream_is_verified_and_cannot_redirect_around_the_gate(
    tmp_path, name, is_trusted
):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    env = {"SSL_CERT_FILE": str(tmp_path / "roots.pem")}
    # With these roots it could fetch nothing.
    assert toolgate("scan", "--max-tier", 2).returncode == 0 and envoy_binary()
    with (
        Upstream(tls) as server,
        up(f"https://localhost:{server.port}", "--max-tier", 2, env=env) as gate,
    ):
        location = f"https://localhost:{server.port}{server.will_send(CLEAN)}"
        response = gate.http.get(server.will_send("", 307, location=location))
        if is_trusted:
            assert server.requests[0]["host"] == f"localhost:{server.port}"
            assert gate.http.get(response.headers["location"]).url.port == gate.port
        else:
            assert (response.status_code, server.requests) == (503, [])
