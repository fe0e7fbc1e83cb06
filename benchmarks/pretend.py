"""An Envoy with fixed answers, which plays a tool, a backend or an LLM at little cost."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from bodies import is_json
from common import HOST, Row, Server, envoy, free_port

MOST_BYTES = 16 << 20


def extension(name: str, kind: str, **settings: object) -> Row:
    type_url = f"type.googleapis.com/envoy.extensions.filters.{name}.v3.{kind}"
    return {"name": f"envoy.filters.{name}", "typed_config": {"@type": type_url, **settings}}


def route(path: str, body: str) -> Row:
    media = "application/json" if is_json(body) else "text/plain; charset=utf-8"
    return {
        "match": {"path": path},
        "direct_response": {"status": 200, "body": {"inline_string": body}},
        "response_headers_to_add": [{"header": {"key": "content-type", "value": media}}],
    }


def pretend(answers: dict[str, str], prefix: Sequence[str] = ()) -> AbstractContextManager[Server]:
    """Answers each path with its body."""
    port, routes = free_port(), [route(*answer) for answer in answers.items()]
    manager = extension(
        "network.http_connection_manager",
        "HttpConnectionManager",
        stat_prefix="pretend",
        generate_request_id=False,
        route_config={
            "max_direct_response_body_size_bytes": MOST_BYTES,
            "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}],
        },
        http_filters=[
            # Or it would answer before it had read the request, and close the connection.
            extension("http.buffer", "Buffer", max_request_bytes=MOST_BYTES),
            extension("http.router", "Router"),
        ],
    )
    listener = {
        "address": {"socket_address": {"address": HOST, "port_value": port}},
        "filter_chains": [{"filters": [manager]}],
    }
    return envoy({"static_resources": {"listeners": [listener]}}, port, prefix)
