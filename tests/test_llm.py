"""Tool results in requests, from the official OpenAI and Anthropic clients to a pretend LLM."""

import json
import re
import socket
import threading
import uuid

import anthropic
import openai
import pytest
from gates import RULES, Listener, one_envoy
from programs import wait_until
from samples import AFTER, BEFORE, CLEAN, INJECTION, MARKER, leaks

QUESTION = {"role": "user", "content": "When does the ferry leave?"}
REPLY = "At a quarter past two."


class Chat:
    sdk, path, field = openai, "/v1/chat/completions", "messages"

    def connect(self, url, http):
        return openai.OpenAI(base_url=f"{url}/v1", api_key="-", max_retries=0, http_client=http)

    def create(self, client, history, **options):
        return client.chat.completions.create(model="m", messages=history, **options)

    def turn(self, name, tool, content):
        call = {"id": name, "type": "function", "function": {"name": tool, "arguments": "{}"}}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": content},
        ]

    def parts(self, text):
        return [{"type": "text", "text": text}]

    def content(self, entry):
        return entry["content"]

    def refused(self, name, tool, message):
        return self.turn(name, tool, message)

    def reply(self, text):
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}

    def event(self, text):
        return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"


class Responses(Chat):
    path, field = "/v1/responses", "input"

    def create(self, client, history, **options):
        return client.responses.create(model="m", input=history, **options)

    def turn(self, name, tool, content):
        return [
            {"type": "function_call", "call_id": name, "name": tool, "arguments": "{}"},
            {"type": "function_call_output", "call_id": name, "output": content},
        ]

    def parts(self, text):
        return [{"type": "input_text", "text": text}]

    def content(self, entry):
        return entry["output"]

    def reply(self, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"output": [{"type": "message", "role": "assistant", "content": content}]}

    def event(self, text):
        return named_event(type="response.output_text.delta", delta=text)


class Messages(Chat):
    sdk, path = anthropic, "/v1/messages"

    def connect(self, url, http):
        return anthropic.Anthropic(base_url=url, api_key="-", max_retries=0, http_client=http)

    def create(self, client, history, **options):
        return client.messages.create(model="m", max_tokens=99, messages=history, **options)

    def turn(self, name, tool, content, **more):
        call = {"type": "tool_use", "id": name, "name": tool, "input": {}}
        result = {"type": "tool_result", "tool_use_id": name, "content": content, **more}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    def content(self, entry):
        return entry["content"][0]["content"]

    def refused(self, name, tool, message):
        return self.turn(name, tool, message, is_error=True)

    def reply(self, text):
        return {"type": "message", "role": "assistant", "content": self.parts(text)}

    def event(self, text):
        delta = {"type": "text_delta", "text": text}
        return named_event(type="content_block_delta", index=0, delta=delta)


def named_event(**data):
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n"


class Agent:
    """A client, and the LLM behind its gate."""

    def __init__(self, api, gate, upstream, action="block"):
        self.api, self.upstream, self.path = api, upstream, f"/{action}{api.path}"
        self.client = api.connect(f"{gate.url}/{action}", gate.http)
        self.seen = []

    def ask(self, history, reply=REPLY):
        """The history that the LLM got."""

        def answer(body):
            self.seen.append(json.loads(body)[self.api.field])
            return json.dumps(self.api.reply(reply)).encode()

        self.upstream.will_send(answer, path=self.path, content_type="application/json")
        assert reply in str(self.api.create(self.client, history))
        return self.seen[-1]


def call(api, content, tool="read"):
    """A call with its result. Its id is new, so that the filter has no memory of it."""
    return api.turn(f"call_{uuid.uuid4().hex}", tool, content)


def listeners(upstream):
    rules = [*RULES, {"tool": "trusted_*", "action": "observe"}]
    return {
        (protocol, setup): Listener(setup, upstream.port, {"protocol": protocol, "rules": rules})
        for protocol in ["llm", "auto"]
        for setup in ["held", "portable"]
    }


@pytest.fixture(scope="module")
def envoy(upstream, backend, tmp_path_factory):
    with one_envoy(tmp_path_factory.mktemp("envoy"), backend.port, listeners(upstream)) as gates:
        yield gates


@pytest.fixture(scope="module")
def envoy_without_backend(upstream, tmp_path_factory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        folder, port = tmp_path_factory.mktemp("envoy"), closed.getsockname()[1]
        with one_envoy(folder, port, listeners(upstream)) as gates:
            yield gates


@pytest.fixture(params=[Chat(), Responses(), Messages()], ids=["chat", "responses", "messages"])
def api(request):
    return request.param


@pytest.fixture(params=["llm", "auto"])
def protocol(request):
    return request.param


@pytest.fixture(params=["held", "portable"])
def setup(request):
    return request.param


@pytest.fixture
def gate(envoy, protocol, setup):
    return envoy[protocol, setup]


def test_a_clean_request_arrives_byte_for_byte(gate, upstream, api):
    body, seen = json.dumps({api.field: [QUESTION, *call(api, CLEAN)]}, indent=3).encode(), []
    upstream.will_send(lambda got: seen.append(got) or b"{}", path=api.path)
    gate.http.post(api.path, content=body, headers={"content-type": "application/json"})
    assert seen == [body]


@pytest.mark.parametrize("shape", ["string", "parts", "long"])
def test_only_the_flagged_result_is_replaced(gate, upstream, api, shape):
    content = {
        "string": INJECTION,
        "parts": api.parts(CLEAN) + api.parts(INJECTION),
        "long": f"{CLEAN}\n" * 80 + INJECTION,
    }[shape]
    name = f"call_{uuid.uuid4().hex}"
    # What the user says is not a tool's result.
    first = [{"role": "user", "content": INJECTION}, *call(api, BEFORE)]
    last = call(api, api.parts(AFTER))
    got = Agent(api, gate, upstream).ask([*first, *api.turn(name, "read", content), *last])
    message = api.content(got[4])
    assert "prompt injection" in message and not leaks(message)
    assert got == [*first, *api.refused(name, "read", message), *last]


def scans(backend):
    counts = r'^toolgate_requests_total\{outcome="(?:allow|flag)"\} (\d+)$'
    return sum(map(int, re.findall(counts, backend.http.get("/metrics").text, re.M)))


@pytest.mark.parametrize("action", ["block", "redact"])
def test_history_is_scored_once_and_replaced_alike(gate, upstream, backend, api, protocol, action):
    agent = Agent(api, gate, upstream, action)
    history = [QUESTION, *call(api, CLEAN), *call(api, f"{BEFORE}\n\n{INJECTION}")]
    first = agent.ask(history)
    before = scans(backend)
    with gate.counting(remembered=2):
        second = agent.ask([*history, *call(api, AFTER)])
    assert second[:-2] == first and not leaks(json.dumps(first))
    # The new result is scored, and on an `auto` route so is the LLM's reply.
    assert scans(backend) - before == (1 if protocol == "llm" else 2)


def test_a_changed_result_under_an_old_id_is_scored(gate, upstream, api):
    agent, name = Agent(api, gate, upstream), f"call_{uuid.uuid4().hex}"
    agent.ask([QUESTION, *api.turn(name, "read", CLEAN)])
    assert not leaks(json.dumps(agent.ask([QUESTION, *api.turn(name, "read", INJECTION)])))


def test_redacting_keeps_the_rest_of_a_result(gate, upstream, api):
    name, result = f"call_{uuid.uuid4().hex}", {"a": BEFORE, "note": INJECTION, "z": AFTER}
    history = [QUESTION, *api.turn(name, "read", json.dumps(result))]
    got = Agent(api, gate, upstream, "redact").ask(history)
    marker = MARKER.search(api.content(got[-1]))[0]
    assert got == [QUESTION, *api.turn(name, "read", json.dumps({**result, "note": marker}))]


def test_observing_changes_nothing_and_is_counted(gate, upstream, api):
    history = [QUESTION, *call(api, INJECTION)]
    with gate.counting(observed_prompt_injection=1, prompt_injection=0):
        assert Agent(api, gate, upstream, "observe").ask(history) == history


def test_a_rule_goes_by_the_tool_that_was_called(gate, upstream, api):
    history = [QUESTION, *call(api, INJECTION, "trusted_notes"), *call(api, INJECTION)]
    got = Agent(api, gate, upstream).ask(history)
    assert got[:3] == history[:3] and not leaks(json.dumps(got[3:]))


def test_the_streamed_reply_is_not_delayed(gate, upstream, backend, api, protocol):
    # On an `llm` route it isn't scanned either.
    texts = [BEFORE, INJECTION if protocol == "llm" else CLEAN, AFTER]
    agent, arrived = Agent(api, gate, upstream), threading.Semaphore(0)

    def chunks():
        for text in texts:
            yield api.event(text).encode()
            assert arrived.acquire(timeout=30)

    upstream.will_send(chunks(), path=agent.path, content_type="text/event-stream")
    before = scans(backend)
    for event, text in zip(api.create(agent.client, [QUESTION], stream=True), texts, strict=True):
        assert json.dumps(text) in json.dumps(event.to_dict(warnings=False))
        arrived.release()
    assert (scans(backend) == before) == (protocol == "llm")


def test_without_a_backend_the_llm_is_not_asked(
    envoy_without_backend, upstream, api, protocol, setup
):
    gate, history = envoy_without_backend[protocol, setup], [QUESTION, *call(api, CLEAN)]
    agent = Agent(api, gate, upstream)
    with pytest.raises(api.sdk.APIStatusError, match="backend is unreachable") as caught:
        agent.ask(history)
    assert (caught.value.status_code, agent.seen) == (503, [])
    before = gate.counters()["observed_backend_unreachable"]
    assert Agent(api, gate, upstream, "observe").ask(history) == history
    wait_until(lambda: gate.counters()["observed_backend_unreachable"] > before, 20)
