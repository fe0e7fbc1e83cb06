"""The chart, the container files, the dashboard and the alerts, with no cluster or engine."""

import json
import os
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from programs import ROOT, client, envoy_binary, envoy_command, free_port, running, toolgate, up
from samples import CLEAN, INJECTION, events

CHART = ROOT / "envoy/chart"
CRDS = ROOT / ".venv/crds"
KEYS = "one:" + "ab" * 32
OLDEST_KUBERNETES = "1.30"

EXAMPLES = {path.stem: yaml.safe_load(path.read_text()) for path in CHART.glob("examples/*.yaml")}
# What the examples leave off.
EVERYTHING = {
    "image": {"repository": "registry.example/toolgate", "digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "registry"}],
    "filter": {
        "image": {"repository": "registry.example/filter", "pullSecret": "registry"},
        "bufferLimitBytes": 12 << 20,
    },
    "policy": {
        "protocol": "qdrant",
        "max_body_bytes": 10485760,
        "enforce_percent": 0,
        "memory": {"lifetime_seconds": 7776000, "scan": False},
    },
    "secrets": {
        "token": "t" * 16,
        "memoryKeys": KEYS,
        "reviewToken": "r" * 16,
        "valkeyPassword": "v" * 16,
    },
    "backend": {
        "calibration": {"threshold": 1.5},
        "otlpEndpoint": "http://collector.example:4318",
        "review": True,
        "quarantine": True,
        "llm": "https://llm.example",
        "extraArgs": ["--threads=1"],
        "extraEnv": [{"name": "TOOLGATE_LOG", "value": "info"}],
    },
    "valkey": {"enabled": True},
    "istio": {"enabled": True, "namespace": "agents", "selector": {"app": "agent"}},
    "envoyGateway": {
        "enabled": True,
        "gatewayClassName": "eg",
        "clientTrafficPolicy": {"connection": {"bufferLimit": "1Ki"}, "http1": {}},
    },
    "monitoring": {"podMonitor": True, "labels": {"release": "prometheus"}},
}
VALUES = {**dict(sorted(EXAMPLES.items())), "everything": EVERYTHING}
each_example = pytest.mark.parametrize("example", VALUES)


def run(program, *arguments, **options):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    command = [program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(values):
    options = ["--namespace", "guard", "--values", "-"]
    text = output("helm", "template", "toolgate", CHART, *options, input=json.dumps(values))
    return [resource for resource in yaml.safe_load_all(text) if resource]


def of_kind(resources, *kinds):
    return [resource for resource in resources if resource["kind"] in kinds]


def is_custom(resource):
    return bool(re.search(r"istio|gateway|coreos", resource["apiVersion"]))


def policies(resources):
    for resource in of_kind(resources, "WasmPlugin", "TrafficExtension"):
        yield resource["spec"].get("wasm", resource["spec"])["pluginConfig"]
    for resource in of_kind(resources, "EnvoyExtensionPolicy"):
        yield resource["spec"]["wasm"][0]["config"]


def gateway_limits(resources):
    """Envoy's limits for HTTP/1.1 and HTTP/2."""
    [spec] = (it["spec"] for it in of_kind(resources, "ClientTrafficPolicy"))
    return int(spec["connection"]["bufferLimit"]), int(spec["http2"]["initialStreamWindowSize"])


def sidecar_limits(resources):
    [patches] = (it["spec"]["configPatches"] for it in of_kind(resources, "EnvoyFilter"))
    listener, manager = (patch["patch"]["value"] for patch in patches)
    window = manager["typed_config"]["http2_protocol_options"]["initial_stream_window_size"]
    return listener["per_connection_buffer_limit_bytes"], window


def crd_problems(resources):
    if not (CRDS / "node_modules").is_dir():
        pytest.skip("needs the schemas that tests/run installs with npm")
    script = (ROOT / "tests/crds/validate.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", script]
    return json.loads(output(*command, input=json.dumps(resources), cwd=CRDS))


@each_example
def test_the_chart_lints(example):
    output("helm", "lint", "--strict", CHART, "--values", "-", input=json.dumps(VALUES[example]))


@each_example
def test_kubernetes_resources_fit_their_schemas(example):
    for resource in render(VALUES[example]):
        if not is_custom(resource):
            kubernetes_validate.validate(resource, OLDEST_KUBERNETES, strict=True)


@each_example
def test_custom_resources_fit_their_schemas(example):
    resources = list(filter(is_custom, render(VALUES[example])))
    # The package predates this kind, which holds a WasmPlugin's fields one level down.
    for resource in of_kind(resources, "TrafficExtension"):
        resource["kind"] = "WasmPlugin"
        resource["spec"].update(resource["spec"].pop("wasm"))
    assert resources and crd_problems(resources) == []


def test_the_schemas_catch_a_wrong_value_and_an_unknown_field():
    resources = render(EVERYTHING)
    [plugin], [traffic] = (of_kind(resources, it) for it in ("WasmPlugin", "ClientTrafficPolicy"))
    plugin["spec"]["failStrategy"] = "FAIL_SOMETIMES"
    traffic["spec"]["http2"]["windowSize"] = "1Mi"
    wrong, unknown = crd_problems([plugin, traffic])
    assert "failStrategy" in wrong and "http2/windowSize is unknown" in unknown


@each_example
def test_toolgate_accepts_the_rendered_policy(example, tmp_path):
    for policy in policies(render(VALUES[example])):
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        done = toolgate("check", tmp_path / "policy.json")
        assert done.returncode == 0, done.stderr


def test_the_policy_arrives_unchanged_with_its_integers():
    for policy in policies(render(EVERYTHING)):
        assert policy.pop("backend_cluster") and policy.pop("buffer_limit_bytes") == 12 << 20
        as_text = (json.dumps(it, sort_keys=True) for it in (policy, EVERYTHING["policy"]))
        assert len(set(as_text)) == 1


def test_serve_has_every_option_that_the_chart_gives_it():
    backend = of_kind(render(EVERYTHING), "Deployment")[0]["spec"]["template"]["spec"]
    command, *options = backend["containers"][0]["args"]
    known = re.findall(r"--[\w-]+", toolgate(command, "--help").stdout)
    assert {option.split("=")[0] for option in options} - set(known) == set()


@pytest.mark.parametrize("limit", [32768, 10 << 20, 64 << 20])
def test_envoys_limits_hold_a_whole_body_and_twice_what_the_filter_writes(limit):
    resources = render(
        {**EVERYTHING, "filter": {**EVERYTHING["filter"], "bufferLimitBytes": limit}}
    )
    assert [policy["buffer_limit_bytes"] for policy in policies(resources)] == [limit, limit]
    assert min(*gateway_limits(resources), *sidecar_limits(resources)) >= 2 * max(limit, 10 << 20)


def test_a_waypoint_keeps_the_safe_limit_and_is_given_the_callout_cluster():
    resources = render(EXAMPLES["istio-waypoint"])
    [policy], [reference] = policies(resources), of_kind(resources, "EnvoyFilter")
    host = "toolgate.guard.svc.cluster.local"
    assert policy == {"backend_cluster": f"outbound|9200||{host}", "buffer_limit_bytes": 32768}
    assert list(reference["metadata"]["annotations"].values()) == [f"guard/{host}"]


@pytest.mark.parametrize(
    ("policy", "keys"),
    [({}, []), ({"rules": [{"host": "db", "protocol": "chroma"}]}, ["TOOLGATE_MEMORY_KEYS"])],
)
def test_proxies_get_only_the_secrets_that_they_need(policy, keys):
    resources = render({**EVERYTHING, "policy": policy})
    held = {it["metadata"]["namespace"]: sorted(it["data"]) for it in of_kind(resources, "Secret")}
    assert held["agents"] == held["envoy-gateway-system"] == [*keys, "TOOLGATE_TOKEN"]
    assert len(held["guard"]) == 4


def test_a_network_policy_with_no_peers_lets_nobody_in():
    [policy] = of_kind(render({**EXAMPLES["gpu"], "networkPolicy": {"from": []}}), "NetworkPolicy")
    assert policy["spec"]["policyTypes"] == ["Ingress"] and "ingress" not in policy["spec"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("image.repository=", "set image.repository"),
        ("filter.image.repository=", "set filter.image.repository"),
        ("secrets.token=", "set secrets.token or existingSecret"),
        ("secrets.token=short", "token"),
        ("secrets.memoryKeys=", "needs secrets.memoryKeys"),
        ("secrets.reviewToken=", "needs secrets.reviewToken"),
        ("valkey.enabled=false", "the vote on several replicas"),
        ("istio.selector=null", "set istio.selector"),
        ("envoyGateway.gatewayClassName=", "set envoyGateway.gatewayClassName"),
        ("policy.hold_headers=true", "hold_headers"),
        ("policy.buffer_limit_bytes=65536", "buffer_limit_bytes"),
        ("replicas=3", "replicas"),
    ],
)
def test_a_bad_value_is_named(setting, message):
    options = ["--values", "-", "--set", setting]
    done = run("helm", "template", CHART, *options, input=json.dumps(EVERYTHING))
    assert done.returncode != 0 and message in done.stderr, done.stderr


def test_envoy_gateways_cluster_and_limits_carry_large_results(upstream, backend, tmp_path):
    resources = render({**EXAMPLES["envoy-gateway"], "policy": {}})
    [policy], [proxy], port = policies(resources), of_kind(resources, "EnvoyProxy"), free_port()
    connection_limit, window = gateway_limits(resources)
    added = proxy["spec"]["bootstrap"]["value"].replace("9200", str(backend.port))
    added = added.replace("toolgate-replicas.guard.svc.cluster.local", "127.0.0.1")

    command = envoy_command(tmp_path, port, upstream.port, 1, policy, raises_limit=False)
    config = json.loads((tmp_path / "envoy.json").read_text())
    [listener], clusters = (config["static_resources"][key] for key in ("listeners", "clusters"))
    listener["per_connection_buffer_limit_bytes"] = connection_limit
    manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
    manager["http2_protocol_options"] = {"initial_stream_window_size": window}
    clusters[0]["per_connection_buffer_limit_bytes"] = 32768
    clusters[1:] = yaml.safe_load(added)["static_resources"]["clusters"]
    (tmp_path / "envoy.json").write_text(json.dumps(config))

    # Numbers aren't scored, so this is large and yet quick.
    large = {"note": CLEAN, "readings": list(range(10**6, 2 * 10**6))}
    [event] = events(large)
    with running(command, port, cwd=tmp_path):
        for http2 in (False, True):
            with client(port, http1=not http2, http2=http2) as http:
                assert http.get(upstream.will_send(json.dumps(large))).json() == large
                path = upstream.will_send([event], content_type="text/event-stream")
                assert http.get(path).content == event


def compose(**variables):
    env = {"PATH": os.environ["PATH"], **variables}
    options = ["--file", ROOT / "envoy/compose.yaml", "--env-file", os.devnull]
    return run("docker-compose", *options, "config", "--format", "json", env=env)


def test_compose_demands_a_token_and_builds_stages_that_exist():
    assert "TOOLGATE_TOKEN" in compose().stderr
    services = json.loads(compose(TOOLGATE_TOKEN="t" * 16).stdout)["services"]
    stages = re.findall(r"^FROM \S+ AS (\S+)$", (ROOT / "envoy/Dockerfile").read_text(), re.M)
    assert {services[name]["build"]["target"] for name in ("envoy", "backend")} <= set(stages)
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}


def test_composes_envoy_command_guards_an_upstream(upstream, backend, tmp_path):
    tools = {"TOOLGATE_UPSTREAM_HOST": "127.0.0.1", "TOOLGATE_UPSTREAM_PORT": str(upstream.port)}
    services = json.loads(compose(TOOLGATE_TOKEN="t" * 16, **tools).stdout)["services"]
    port = free_port()

    def here(text):
        return (
            text.replace("/etc/toolgate/", "")
            .replace("0.0.0.0, port_value: 8080", f"127.0.0.1, port_value: {port}")
            .replace("0.0.0.0, port_value: 9902", "127.0.0.1, port_value: 0")
            .replace("backend, port_value: 9200", f"127.0.0.1, port_value: {backend.port}")
        )

    (tmp_path / "counters.yaml").write_text(here((ROOT / "envoy/counters.yaml").read_text()))
    assert toolgate("filter", tmp_path / "toolgate.wasm").returncode == 0
    command = [envoy_binary(), *map(here, services["envoy"]["command"])]
    command += ["--disable-hot-restart", "--concurrency", "1", "--log-level", "error"]
    with running(command, port, cwd=tmp_path) as gate:
        assert gate.http.get(upstream.will_send(CLEAN)).text == CLEAN
        assert gate.http.get(upstream.will_send(INJECTION)).status_code == 403


def dashboard_queries():
    panels = json.loads((CHART / "monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [query.replace("$__rate_interval", "5m") for query in queries]


def alerts():
    [group] = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


def test_every_metric_that_is_drawn_or_alerted_on_exists(upstream):
    queries = [*dashboard_queries(), *(rule["expr"] for rule in alerts().values())]
    port = free_port()
    with up(upstream.url, "--backend-listen", f"127.0.0.1:{port}") as gate, client(port) as http:
        # A metric with labels appears with its first sample.
        gate.http.get(upstream.will_send(CLEAN))
        shown = re.findall(r"^toolgate_\w+", http.get("/metrics").text, re.M)
    assert set(re.findall(r"toolgate_\w+", " ".join(queries))) - set(shown) == set()


def test_prometheus_parses_the_alerts_and_the_dashboard(tmp_path):
    rules = [{"record": f"query{n}", "expr": it} for n, it in enumerate(dashboard_queries())]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    output("promtool", "check", "rules", CHART / "monitoring/alerts.yaml", tmp_path / "rules.json")


@pytest.mark.parametrize(
    ("rates", "firing"),
    [
        ({"allowed": 100, "prompt_injection": 1, "backend_full": 0}, None),
        ({"backend_unauthorised": 1, "backend_unreachable": 0}, "ToolgateBackendFailing"),
        ({"backend_slow": 1}, "ToolgateBackendOverloaded"),
        ({"let_through_backend_full": 1}, "ToolgateLettingThrough"),
        ({"prompt_injection": 10}, "ToolgateManyInjections"),
        ({"memory_unsigned": 1}, "ToolgateMemoryUnverified"),
    ],
)
def test_each_trouble_fires_its_own_alert(rates, firing, tmp_path):
    series = [
        {"series": f"toolgate_{name}", "values": f"0+{rate}x20"}
        for name, rate in {"exchanges": 100, **rates}.items()
    ]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    expected = [{"labels": f'{{alertname="{firing}"}}', "value": 1}] if firing else []
    check = {"expr": query, "eval_time": "20m", "exp_samples": expected}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    tests = {"rule_files": [str(CHART / "monitoring/alerts.yaml")], "tests": [case]}
    (tmp_path / "tests.json").write_text(json.dumps(tests))
    output("promtool", "test", "rules", tmp_path / "tests.json")
