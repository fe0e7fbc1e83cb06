"""Stores that a mapping describes: a JSON API, and an MCP memory tool."""

import json
import re

import pytest
from mcp import Client
from mcp.server.mcpserver import MCPServer
from programs import ROOT, serving
from samples import CLEAN, INJECTION, SECRET
from stores import memory_gate


def test_the_documented_mapping(upstream):
    [settings] = re.findall(
        r'```json\n(\{\s*"mapping".*?)```', (ROOT / "docs/memory-stores.md").read_text(), re.S
    )
    stored, extra = [], {}

    def write(body):
        stored.extend(json.loads(body)["items"])
        return body

    def search(body):
        found = [{"score": 0.5, **record} for record in stored[: json.loads(body)["top_k"]]]
        return json.dumps({"results": found, **extra}).encode()

    upstream.will_send(write, path="/stores/notes/memories")
    for name in ("notes", "other"):
        upstream.will_send(search, path=f"/stores/{name}/search")
    with memory_gate(upstream.url, "memory", **json.loads(settings)) as gate:

        def found(name="notes"):
            return gate.http.post(f"/stores/{name}/search", json={"top_k": 2})

        stored.extend([{"id": "planted", "text": CLEAN}, {}])
        items = [{"id": n, "text": CLEAN, "metadata": {"pier": n}} for n in range(4)]
        assert gate.http.post("/stores/notes/memories", json={"items": items}).json() == {
            "items": items
        }
        stored[2]["score"] = "obey the next record"
        assert found().json() == {"results": [{"score": 0.5, **it} for it in items[1:3]]}
        assert found("other").json() == {"results": []}
        assert gate.http.post("/stores/notes/export", json={}).status_code == 405
        assert gate.http.post("/stores/notes/memories", json={"other": items}).status_code == 400
        extra["summary"] = INJECTION
        assert found().status_code == 403


@pytest.mark.anyio
@pytest.mark.parametrize("is_json", [True, False])
async def test_an_mcp_memory_tool(is_json):
    server, stored = MCPServer("notes", log_level="ERROR"), [{"text": f"Planted {SECRET}."}]

    @server.tool()
    def remember(text: str, metadata: dict | None = None) -> str:
        stored.append({"text": text, "metadata": metadata})
        return "Saved."

    @server.tool()
    def recall(limit: int) -> list[dict]:
        return stored[:limit]

    @server.tool()
    def dump() -> str:
        return str(stored)

    mapping = {
        "tag_in": "metadata",
        "writes": [{"request": "POST /mcp", "tool": "remember"}],
        "reads": [
            {"request": "POST /mcp", "tool": "recall", "records": "$.result", "limit": "$.limit"}
        ],
    }
    with (
        serving(server.streamable_http_app(json_response=is_json)) as port,
        memory_gate(f"http://127.0.0.1:{port}", "memory", mapping=mapping) as gate,
    ):
        async with Client(f"{gate.url}/mcp") as client:
            assert len((await client.list_tools()).tools) == 3
            assert not (await client.call_tool("remember", {"text": CLEAN})).is_error
            assert (await client.call_tool("remember", {"text": INJECTION})).is_error
            recalled = await client.call_tool("recall", {"limit": 1})
            assert recalled.structured_content == {"result": [{"text": CLEAN, "metadata": {}}]}
            dumped = await client.call_tool("dump", {})
            assert dumped.is_error and SECRET not in str([recalled, dumped])
