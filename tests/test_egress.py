"""envoy/egress.yaml and envoy/counters.yaml, through real Envoy."""

import contextlib
import json
import ssl

import httpx2
import pytest
import trustme
from programs import ROOT, client, envoy_binary, free_port, running, toolgate
from samples import CLEAN, INJECTION
from upstream import Upstream

AUTHORITY = trustme.CA()


@pytest.fixture(scope="module")
def proxy(backend, tmp_path_factory):
    folder, port, counters_port = tmp_path_factory.mktemp("egress"), free_port(), free_port()
    AUTHORITY.cert_pem.write_to_path(folder / "roots.pem")
    assert toolgate("filter", folder / "toolgate.wasm").returncode == 0
    egress, counters = (
        (ROOT / "envoy" / name)
        .read_text()
        .replace("port_value: 8080 ", f"port_value: {port} ")
        .replace("port_value: 9200 ", f"port_value: {backend.port} ")
        .replace("0.0.0.0, port_value: 9902 ", f"127.0.0.1, port_value: {counters_port} ")
        .replace("/etc/ssl/certs/ca-certificates.crt", "roots.pem")
        for name in ("egress.yaml", "counters.yaml")
    )
    (folder / "egress.yaml").write_text(egress)
    command = [envoy_binary(), "--config-path", "egress.yaml", "--config-yaml", counters]
    command += ["--disable-hot-restart", "--concurrency", "1", "--log-level", "error"]
    with running(command, port, cwd=folder) as envoy, client(counters_port) as scraper:
        envoy.folder, envoy.scraper = folder, scraper
        yield envoy


@pytest.fixture
def agent(proxy):
    trust = ssl.create_default_context(cafile=proxy.folder / "roots.pem")
    with httpx2.Client(proxy=proxy.url, trust_env=False, verify=trust, timeout=60) as http:
        yield http


@contextlib.contextmanager
def site(name="localhost", authority=AUTHORITY):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    with Upstream(tls) as server:
        server.url = f"http://localhost:{server.port}"
        yield server


def test_it_fetches_over_tls_and_scans(agent):
    with site() as server:
        assert agent.get(server.url + server.will_send(CLEAN)).text == CLEAN
        refused = agent.get(server.url + server.will_send(INJECTION))
    assert refused.json()["error"]["code"] == "prompt_injection"
    assert server.requests[0]["host"] == f"localhost:{server.port}"


@pytest.mark.parametrize(
    "make",
    [lambda: site(name="other.test"), lambda: site(authority=trustme.CA()), Upstream],
    ids=["another name", "another authority", "no TLS"],
)
def test_an_unverified_server_is_sent_nothing(agent, make):
    with make() as server:
        response = agent.get(server.url + server.will_send(CLEAN))
    assert (response.status_code, server.requests) == (503, [])


def test_a_body_over_envoys_default_limit_passes(agent):
    numbers = list(range(500_000))
    with site() as server:
        assert agent.get(server.url + server.will_send(json.dumps(numbers))).json() == numbers


def test_a_tunnel_is_refused(agent):
    with site() as server, pytest.raises(httpx2.ProxyError, match="403"):
        agent.get(f"https://localhost:{server.port}{server.will_send(INJECTION)}")
    assert server.requests == []


def test_a_redirect_to_https_stays_behind_the_gate(agent):
    with site() as server:
        location = f"https://localhost:{server.port}{server.will_send(INJECTION)}"
        path = server.will_send("", 307, location=location)
        response = agent.get(server.url + path, follow_redirects=True)
    assert response.json()["error"]["code"] == "prompt_injection"


def test_the_counters_port_shows_the_filters_counters_and_nothing_else(proxy, agent):
    with site() as server:
        agent.get(server.url + server.will_send(CLEAN))
    lines = proxy.scraper.get("/stats/prometheus").text.splitlines()
    names = {line.split("{")[0] for line in lines if line and not line.startswith("#")}
    assert "toolgate_allowed" in names
    assert all(name.startswith("toolgate_") for name in names)
    for path in ["/", "/config_dump", "/stats", "/stats/prometheus?filter=."]:
        assert proxy.scraper.get(path).status_code == 404
    assert proxy.scraper.post("/stats/prometheus").status_code == 404
    assert (proxy.folder / "envoy-admin.sock").stat().st_mode & 0o777 == 0o600
