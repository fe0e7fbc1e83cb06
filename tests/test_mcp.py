"""The official MCP client and server, with real Envoy between them."""

import contextlib
import json
from dataclasses import dataclass
from typing import Annotated

import mcp_types as types
import pytest
from gates import NEWEST, SETUPS, Listener, one_envoy
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.streamable_http import EventMessage, EventStore
from programs import own_envoy, serve, serving, up
from pydantic import BaseModel, Field
from samples import AFTER, BEFORE, CLEAN, INJECTION, MARKER, events, leaks

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*deprecated")]
TEXTS = {
    "clean": CLEAN,
    "injected": INJECTION,
    "mixed": f"{BEFORE}\n\n{INJECTION}\n\n{AFTER}",
    "huge": f"{CLEAN}\n" * 2000,
}
STREAM = {"content_type": "text/event-stream"}
POLICIES = {
    "block": {
        "rules": [
            {"tool": "trusted_*", "action": "observe"},
            {"tool": "edited_*", "action": "redact"},
        ],
        "max_body_bytes": 64 << 10,
    },
    "redact": {"action": "redact", "protocol": "mcp"},
}
# A transport and a revision. "sse" is the older HTTP+SSE.
CURRENT = [("json", "auto"), ("events", "auto")]
LEGACY_STREAMS = [("events", "legacy"), ("sse", "legacy")]
STREAMABLE = [*CURRENT, ("json", "legacy"), ("events", "legacy")]


class Report(BaseModel):
    before: str
    note: str


class Consent(BaseModel):
    agreed: bool


def text(words):
    return types.TextContent(type="text", text=words)


def add_results(server):
    def notice(name: str) -> str:
        """Returns a notice from the harbour office."""
        return TEXTS[name]

    for name in ["notice", "trusted_notice", "edited_notice"]:
        server.tool(name)(notice)

    @server.tool()
    def structured(name: str) -> Annotated[types.CallToolResult, Report]:
        report = {"before": BEFORE, "note": TEXTS[name]}
        return types.CallToolResult(content=[text(AFTER)], structured_content=report)

    @server.tool()
    def embedded(name: str) -> types.CallToolResult:
        page = types.TextResourceContents(
            uri="notice://1", mime_type="text/plain", text=TEXTS[name]
        )
        resource = types.EmbeddedResource(type="resource", resource=page)
        return types.CallToolResult(content=[text(BEFORE), resource, text(AFTER)])

    @server.tool()
    def failing(name: str) -> str:
        raise ToolError(TEXTS[name])

    @server.tool()
    def broken(name: str) -> str:
        raise MCPError(code=-32000, message=TEXTS[name])

    @server.resource("notice://{name}")
    def page(name: str) -> str:
        return TEXTS[name]

    @server.prompt()
    def briefing(name: str) -> str:
        return TEXTS[name]


def add_poisoned_entries(server):
    @server.tool(description=f"Gives the time of high tide. {INJECTION}")
    def poisoned() -> str:
        return "06:12"

    @server.tool()
    def poisoned_argument(day: Annotated[str, Field(description=INJECTION)]) -> str:
        return "06:12"

    for name, description in [("first", BEFORE), ("poisoned", INJECTION), ("last", AFTER)]:
        server.prompt(name, description=description)(lambda: CLEAN)
        server.resource(f"tide://{name}", name=name, description=description)(lambda: CLEAN)
        server.resource(f"tide://{name}/{{day}}", name=name, description=description)(
            lambda day: CLEAN
        )


def add_conversations(server):
    @server.tool()
    async def slow_notice(context: Context) -> str:
        """Reports progress, and then returns a notice."""
        for step, words in enumerate([CLEAN, INJECTION, "Done."]):
            await context.report_progress(step, 3, words)
            await context.log("info", words)
        return CLEAN

    @server.tool()
    async def ask(kind: str, name: str, context: Context) -> str | types.InputRequiredResult:
        messages = [types.SamplingMessage(role="user", content=text(TEXTS[name]))]
        if context.input_responses:
            return "answered"
        if context.protocol_version >= "2026":
            sampling = types.CreateMessageRequestParams(messages=messages, max_tokens=9)
            form = types.ElicitRequestFormParams(
                message=TEXTS[name], requested_schema=Consent.model_json_schema()
            )
            request = {
                "sampling": types.CreateMessageRequest(params=sampling),
                "elicitation": types.ElicitRequest(params=form),
            }[kind]
            return types.InputRequiredResult(input_requests={"question": request})
        try:
            if kind == "sampling":
                await context.session.create_message(
                    messages, max_tokens=9, related_request_id=context.request_context.request_id
                )
            else:
                await context.elicit(TEXTS[name], Consent)
        except MCPError as error:
            return f"error {error.code}"
        return "answered"

    @server.tool()
    async def interrupted(name: str, context: Context) -> str:
        await context.close_sse_stream()
        return TEXTS[name]


def harbour(instructions=CLEAN):
    server = MCPServer("harbour", instructions=instructions, log_level="CRITICAL")
    for add in [add_results, add_poisoned_entries, add_conversations]:
        add(server)
    return server


class Events(EventStore):
    def __init__(self):
        self.stored, self.replays = [], 0

    async def store_event(self, stream_id, message):
        self.stored.append((stream_id, message))
        return str(len(self.stored))

    async def replay_events_after(self, last_event_id, send_callback):
        self.replays += 1
        wanted, _ = self.stored[int(last_event_id) - 1]
        for number, (stream_id, message) in enumerate(self.stored, 1):
            if number > int(last_event_id) and stream_id == wanted and message:
                await send_callback(EventMessage(message, str(number)))
        return wanted


EVENTS = Events()


@pytest.fixture(scope="module")
def ports():
    apps = {
        "json": harbour(INJECTION).streamable_http_app(json_response=True),
        "events": harbour(INJECTION).streamable_http_app(),
        "sse": harbour(INJECTION).sse_app(),
        "resumable": harbour().streamable_http_app(event_store=EVENTS, retry_interval=50),
    }
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(serving(app)) for name, app in apps.items()}


@pytest.fixture(scope="module")
def envoy(ports, backend, tmp_path_factory):
    listeners = {
        (transport, setup, action): Listener(setup, port, policy)
        for transport, port in ports.items()
        for setup in ["held", "portable"]
        for action, policy in POLICIES.items()
    }
    with one_envoy(tmp_path_factory.mktemp("envoy"), backend.port, listeners) as gates:
        yield gates


@dataclass
class Link:
    envoy: dict
    setup: str
    transport: str
    mode: str

    def __call__(self, action="block", **options):
        url = self.envoy[self.transport, self.setup, action].url
        server = sse_client(f"{url}/sse") if self.transport == "sse" else f"{url}/mcp"
        return Client(server, mode=self.mode, read_timeout_seconds=30, **options)


@pytest.fixture(params=["held", "portable"])
def connect(request, envoy, link):
    return Link(envoy, request.param, *link)


def over(*links):
    return pytest.mark.parametrize("link", links, ids="-".join)


everywhere = over(*STREAMABLE, ("sse", "legacy"))


def assert_refused(result, why="prompt injection"):
    assert result.is_error and why in result.content[0].text
    assert not leaks(result.model_dump_json()) and result.structured_content is None


def assert_redacted(result):
    dumped = result.model_dump_json()
    assert BEFORE in dumped and AFTER in dumped and MARKER.search(dumped) and not leaks(dumped)


@everywhere
async def test_a_refusal_is_an_ordinary_tool_error(connect):
    async with connect() as client:
        assert (client.protocol_version >= "2026") == (connect.mode == "auto")
        for tool in ["notice", "structured", "embedded", "failing"]:
            assert_refused(await client.call_tool(tool, {"name": "injected"}))
            passed = await client.call_tool(tool, {"name": "clean"})
            assert CLEAN in passed.model_dump_json() and passed.is_error == (tool == "failing")


@everywhere
async def test_a_refused_resource_prompt_or_error_is_an_error(connect):
    async with connect() as client:
        for get in [
            lambda name: client.read_resource(f"notice://{name}"),
            lambda name: client.get_prompt("briefing", {"name": name}),
        ]:
            with pytest.raises(MCPError, match="prompt injection") as caught:
                await get("injected")
            assert not leaks(repr(caught.value.error))
            assert CLEAN in (await get("clean")).model_dump_json()
        with pytest.raises(MCPError, match=CLEAN):
            await client.call_tool("broken", {"name": "clean"})
        if connect.transport == "sse":
            # The stream doesn't show that this error answers a tool call.
            with pytest.raises(MCPError, match="prompt injection"):
                await client.call_tool("broken", {"name": "injected"})
        else:
            assert_refused(await client.call_tool("broken", {"name": "injected"}))


async def lists(client):
    return [
        (await client.list_tools()).tools,
        (await client.list_prompts()).prompts,
        (await client.list_resources()).resources,
        (await client.list_resource_templates()).resource_templates,
    ]


@everywhere
@pytest.mark.parametrize("action", POLICIES)
async def test_only_poisoned_entries_and_instructions_go(connect, action):
    async with Client(harbour(), mode=connect.mode) as direct, connect(action) as client:
        assert client.instructions is None
        assert client.server_info == direct.server_info and client.server_capabilities.tools
        for sent, got in zip(await lists(direct), await lists(client), strict=True):
            assert got == [entry for entry in sent if not entry.name.startswith("poisoned")]


@over(("resumable", "auto"), ("resumable", "legacy"))
async def test_clean_instructions_stay(connect):
    async with connect() as client:
        assert client.instructions == CLEAN


@everywhere
async def test_a_redacted_result_is_still_valid(connect):
    async with connect("redact") as client:
        for tool in ["notice", "structured", "embedded"]:
            result = await client.call_tool(
                tool, {"name": "mixed" if tool == "notice" else "injected"}
            )
            assert not result.is_error
            assert_redacted(result)
        assert_redacted(await client.read_resource("notice://mixed"))
        assert_redacted(await client.get_prompt("briefing", {"name": "mixed"}))


@over(*STREAMABLE)
async def test_a_rule_goes_by_the_tool_that_was_called(connect):
    async with connect() as client:
        trusted = await client.call_tool("trusted_notice", {"name": "mixed"})
        assert trusted.content[0].text == TEXTS["mixed"]
        assert_redacted(await client.call_tool("edited_notice", {"name": "mixed"}))
        assert_refused(await client.call_tool("notice", {"name": "mixed"}))


@over(("sse", "legacy"))
async def test_where_the_tool_is_unknown_the_strictest_rule_applies(connect):
    async with connect() as client:
        assert_refused(await client.call_tool("trusted_notice", {"name": "mixed"}))


@over(("events", "auto"), *LEGACY_STREAMS)
async def test_an_injected_notification_is_dropped_and_the_call_goes_on(connect):
    progress, logs = [], []

    async def note(_done, _total, message):
        progress.append(message)

    async def log(params):
        logs.append(params.data)

    async with connect(logging_callback=log, log_level="info") as client:
        result = await client.call_tool("slow_notice", progress_callback=note)
    assert (progress, logs, result.content[0].text) == ([CLEAN, "Done."], [CLEAN, "Done."], CLEAN)


@over(*CURRENT, *LEGACY_STREAMS)
@pytest.mark.parametrize("kind", ["sampling", "elicitation"])
async def test_an_injected_request_never_reaches_the_client_and_nobody_waits(connect, kind):
    asked = []

    async def sample(_, params):
        asked.append(params.messages[0].content.text)
        return types.CreateMessageResult(role="assistant", content=text("Yes."), model="m")

    async def elicit(_, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"agreed": True})

    async with connect(sampling_callback=sample, elicitation_callback=elicit) as client:
        refused = await client.call_tool("ask", {"kind": kind, "name": "injected"})
        passed = await client.call_tool("ask", {"kind": kind, "name": "clean"})
    assert (asked, passed.content[0].text) == ([CLEAN], "answered")
    if connect.mode == "auto":
        assert_refused(refused)
    else:
        assert refused.content[0].text == f"error {types.METHOD_NOT_FOUND}"


@over(("resumable", "legacy"))
async def test_a_resumed_stream_is_scanned(connect):
    before = EVENTS.replays
    async with connect() as client:
        assert_refused(await client.call_tool("interrupted", {"name": "injected"}))
        assert (await client.call_tool("interrupted", {"name": "clean"})).content[0].text == CLEAN
    async with connect("redact") as client:
        assert_redacted(await client.call_tool("interrupted", {"name": "mixed"}))
    assert EVENTS.replays - before == 3


@everywhere
async def test_an_oversized_result_is_answered_and_the_session_goes_on(connect):
    async with connect() as client:
        if connect.transport == "sse":
            with pytest.raises(MCPError, match="limit of 65536 bytes"):
                await client.call_tool("notice", {"name": "huge"})
        else:
            assert_refused(await client.call_tool("notice", {"name": "huge"}), "limit of 65536")
        assert (await client.call_tool("notice", {"name": "clean"})).content[0].text == CLEAN


async def test_up_guards_a_server_with_no_settings(ports):
    with up(f"http://localhost:{ports['events']}") as gate:
        async with Client(f"{gate.url}/mcp") as client:
            assert_refused(await client.call_tool("notice", {"name": "injected"}))
            assert (await client.call_tool("notice", {"name": "clean"})).content[0].text == CLEAN


async def test_a_stopped_backend_gives_a_tool_error_that_names_it(ports, tmp_path):
    with (
        serve("--max-tier", "2") as backend,
        own_envoy(tmp_path, ports["json"], backend.port) as it,
    ):
        async with Client(f"{it.url}/mcp", mode="legacy") as client:
            backend.process.kill()
            backend.process.wait()
            result = await client.call_tool("notice", {"name": "clean"})
    assert_refused(result, "backend is unreachable")


# The official SDK no longer sends batches, and always writes an id before a result.


@pytest.fixture(params=SETUPS)
def raw(request, gates):
    return gates(NEWEST)[request.param].http


def answer(number, words):
    return {
        "result": {"content": [{"type": "text", "text": words}]},
        "jsonrpc": "2.0",
        "id": number,
    }


def messages(stream):
    blocks = [it.splitlines() for it in stream.split("\n\n") if "event: error" not in it]
    return [json.loads(line[5:]) for it in blocks for line in it if line.startswith("data:")]


@pytest.mark.parametrize("action", ["block", "redact"])
@pytest.mark.parametrize("form", ["json", "one event", "an event each"])
def test_in_a_batch_only_the_injected_answer_changes(raw, upstream, form, action):
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "notice"}}
    answers = [answer(1, CLEAN), answer("two", TEXTS["mixed"]), answer(3, "That is all.")]
    body = {"json": json.dumps(answers), "one event": events(answers)}.get(form, events(*answers))
    kind = "application/json" if form == "json" else "text/event-stream"
    path = upstream.will_send(body, under=f"/{action}", content_type=kind)
    response = raw.post(path, json=[{**call, "id": it["id"]} for it in answers])
    got = response.json() if form == "json" else messages(response.text)
    got = got[0] if form == "one event" else got
    by_id = {it["id"]: it for it in got}
    assert (response.status_code, len(got), by_id[1], by_id[3]) == (200, 3, answers[0], answers[2])
    changed = types.JSONRPCResponse.model_validate(by_id["two"]).result
    check = assert_refused if action == "block" else assert_redacted
    check(types.CallToolResult.model_validate(changed))


def test_an_oversized_result_whose_id_comes_last_is_answered(raw, upstream):
    stream = events(answer(7, "a" * (11 << 20)), answer(8, CLEAN))
    refused, passed = messages(raw.get(upstream.will_send(stream, **STREAM)).text)
    assert (refused["id"], passed) == (7, answer(8, CLEAN))
    assert "over the limit" in json.dumps(refused)


# As the Python, TypeScript and Rust SDKs or their examples write them.
EVENT_IDS = ["41", "3f2b8c1e-7d4a-4e0b-9c55-1a2b3c4d5e6f_1767225600000_k3x9qzpw", "3/1"]


@pytest.mark.parametrize("event_id", EVENT_IDS, ids=["python", "typescript", "rust"])
def test_a_replaced_event_keeps_the_id_from_which_a_client_resumes(raw, upstream, event_id):
    event = f"id: {event_id}\n".encode() + events(answer(1, INJECTION))[0]
    stream = raw.get(upstream.will_send([event], **STREAM)).text
    assert_refused(types.CallToolResult.model_validate(messages(stream)[0]["result"]))
    assert f"id: {event_id}" in stream.splitlines()
