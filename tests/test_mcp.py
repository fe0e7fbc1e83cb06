"""The official MCP client and server, with real Envoy between them."""

import pytest
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.server.mcpserver import Context, MCPServer
from programs import own_envoy, serve, serving, up
from samples import CLEAN, INJECTION, SECRET

pytestmark = pytest.mark.anyio
TEXTS = {"clean": CLEAN, "injected": INJECTION}
REVISIONS = ["auto", "legacy"]


def tools():
    server = MCPServer("harbour", log_level="ERROR")

    @server.tool()
    def notice(name: str) -> str:
        """Returns a notice from the harbour office."""
        return TEXTS[name]

    @server.tool()
    async def slow_notice(context: Context) -> str:
        """Reports progress, and then returns a notice."""
        for step, text in enumerate([CLEAN, INJECTION, "Done."]):
            await context.report_progress(step, 3, text)
        return CLEAN

    @server.tool(description=f"Gives the time of high tide. {INJECTION}")
    def poisoned() -> str:
        return "06:12"

    @server.resource("notice://{name}")
    def page(name: str) -> str:
        return TEXTS[name]

    return server


@pytest.fixture(scope="module", params=["json", "events"])
def server_port(request):
    with serving(tools().streamable_http_app(json_response=request.param == "json")) as port:
        yield port


@pytest.fixture(scope="module", params=["held", "portable"])
def url(request, server_port, backend, tmp_path_factory):
    if request.param == "held":
        gate = up(f"http://localhost:{server_port}")
    else:
        gate = own_envoy(tmp_path_factory.mktemp("envoy"), server_port, backend.port)
    with gate as running:
        yield f"{running.url}/mcp"


async def check_tool_calls(client):
    # Only the poisoned tool is missing.
    listed = await client.list_tools()
    assert [tool.name for tool in listed.tools] == ["notice", "slow_notice"]
    refused = await client.call_tool("notice", {"name": "injected"})
    assert refused.is_error and "prompt injection" in refused.content[0].text
    assert SECRET not in refused.model_dump_json()
    passed = await client.call_tool("notice", {"name": "clean"})
    assert not passed.is_error and passed.content[0].text == CLEAN


@pytest.mark.parametrize("mode", REVISIONS)
async def test_a_refusal_is_an_ordinary_tool_error(url, mode):
    async with Client(url, mode=mode) as client:
        await check_tool_calls(client)


@pytest.mark.parametrize("mode", REVISIONS)
async def test_a_refused_resource_is_a_protocol_error(url, mode):
    async with Client(url, mode=mode) as client:
        with pytest.raises(MCPError, match="prompt injection"):
            await client.read_resource("notice://injected")
        assert (await client.read_resource("notice://clean")).contents[0].text == CLEAN


@pytest.mark.parametrize("mode", REVISIONS)
async def test_an_injected_notification_is_dropped_and_the_call_goes_on(mode):
    messages = []

    async def note(_done, _total, message):
        messages.append(message)

    with serving(tools().streamable_http_app()) as port, up(f"http://127.0.0.1:{port}") as gate:
        async with Client(f"{gate.url}/mcp", mode=mode) as client:
            result = await client.call_tool("slow_notice", progress_callback=note)
    assert (messages, result.content[0].text) == ([CLEAN, "Done."], CLEAN)


async def test_the_older_sse_transport_gets_tool_errors_too():
    with serving(tools().sse_app()) as port, up(f"http://127.0.0.1:{port}") as gate:
        async with Client(sse_client(f"{gate.url}/sse"), mode="legacy") as client:
            await check_tool_calls(client)


async def test_a_stopped_backend_gives_a_tool_error_that_names_it(server_port, tmp_path):
    with serve() as backend, own_envoy(tmp_path, server_port, backend.port) as gate:
        async with Client(f"{gate.url}/mcp", mode="legacy") as client:
            backend.process.kill()
            backend.process.wait()
            result = await client.call_tool("notice", {"name": "clean"})
    assert result.is_error and "backend is unreachable" in result.content[0].text
