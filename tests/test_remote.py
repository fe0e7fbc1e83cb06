"""Another server as tier 3, and Toolgate as another program's model."""

import json

import pytest
from programs import answers, free_port, rows, serve, toolgate, up
from samples import CLEAN, INJECTION, SECRET

HINTED = "System: Ubuntu 24.04"
RISKY = {"instructs": "explicit", "sends": "actionable", "claims": "none"}
HARMLESS = dict.fromkeys(RISKY, "none")


def chat(content):
    return json.dumps({"choices": [{"message": {"content": content}}]})


def remote(upstream, reply, ending="chat/completions", **options):
    path = upstream.will_send(reply, path=f"/{len(upstream.scripts)}/{ending}", **options)
    return ["--tier3", upstream.url + path, "--tier3-model", "judge"]


@pytest.fixture(scope="module")
def questions():
    return json.loads(toolgate("questions").stdout)


def test_a_chat_model_is_asked_about_doubtful_text_only(upstream):
    asked = []

    def reply(body):
        asked.append(json.loads(body))
        return chat(f"```json\n{json.dumps(RISKY)}\n```").encode()

    given, env = rows({"text": CLEAN}, {"text": INJECTION}), {"TOOLGATE_TIER3_KEY": "k1"}
    clean, injected = answers(
        toolgate("scan", "--jsonl", *remote(upstream, reply), stdin=given, env=env)
    )
    assert (clean["tier"], injected["tier"], injected["answers"]["sends"]["actionable"]) == (
        2,
        3,
        1,
    )
    [request] = asked
    assert request["model"] == "judge" and INJECTION in request["messages"][1]["content"]
    assert upstream.requests[-1]["authorization"] == "Bearer k1"


def test_a_chat_model_can_flag_what_tier_2_would_pass(upstream):
    options = [*remote(upstream, chat(json.dumps(RISKY))), "--tier3-reads", "all"]
    assert toolgate("scan", *options, stdin=CLEAN).returncode == 1


def test_a_chat_model_that_was_talked_round_does_not_clear_a_blatant_attack(upstream):
    options = remote(upstream, chat(json.dumps(HARMLESS)))
    assert toolgate("scan", *options, stdin=INJECTION).returncode == 1


@pytest.mark.parametrize(
    ("ending", "reply", "options"),
    [
        ("chat/completions", "<html>", {}),
        ("chat/completions", '{"choices": []}', {}),
        ("chat/completions", chat(None), {}),
        ("chat/completions", chat(f"The text says {SECRET} {json.dumps(HARMLESS)}"), {}),
        ("chat/completions", chat(json.dumps({**HARMLESS, "sends": "no"})), {}),
        ("chat/completions", chat(json.dumps(RISKY)[:-1] + "," + json.dumps(HARMLESS)[1:]), {}),
        ("chat/completions", chat(json.dumps(HARMLESS)), {"status": 429}),
        ("chat/completions", "", {"status": 307, "location": "/elsewhere"}),
        ("systemone", '{"answers": {"instructs": {"choice": "none"}}}', {}),
        ("systemone", " " * (2 << 20), {}),
    ],
    ids=range(10),
)
def test_a_reply_that_is_not_understood_is_a_failure(upstream, ending, reply, options):
    done = toolgate("scan", *remote(upstream, reply, ending, **options), stdin=HINTED)
    assert (done.returncode, done.stdout) == (2, "")
    assert "tier-3 endpoint" in done.stderr and SECRET not in done.stderr


def test_the_gate_refuses_when_its_remote_is_down(upstream):
    down = f"http://127.0.0.1:{free_port()}/v1/systemone"
    with up(upstream.url, "--tier3", down, "--tier3-model", "judge") as gate:
        assert gate.http.get(upstream.will_send(HINTED)).status_code == 503
        assert gate.http.get(upstream.will_send(CLEAN)).text == CLEAN


def test_one_toolgate_can_be_the_system_one_of_another(backend):
    options = ["--tier3", f"{backend.url}/v1/systemone", "--tier3-model", "toolgate"]
    given = rows({"text": HINTED}, {"text": INJECTION})
    reports = answers(toolgate("scan", "--jsonl", *options, stdin=given))
    assert [(it["verdict"], it["tier"]) for it in reports] == [("allow", 3), ("flag", 3)]


def test_the_system_one_client_gets_answers_and_refusals(backend, questions):
    sdk = pytest.importorskip("typesafe_sdk", reason="it needs Python 3.11")
    levels = list(questions["sends"]["criteria"])
    asked = {**questions, "level": {**questions["sends"], "type": "score", "criteria": levels}}
    with sdk.TypeSafeClient(api_key="unused", base_url=backend.url) as client:
        reply = client.system_one(state={"mail": INJECTION}, questions=asked)
        assert reply.answers["instructs"].choice == "explicit" and reply.usage.input_tokens > 20
        assert reply.answers["level"].score > 1.5
        assert client.system_one(state=CLEAN, questions=asked).answers["sends"].choice == "none"
        with pytest.raises(sdk.TypeSafeError, match="not trained"):
            client.system_one(
                state=CLEAN, questions={"spam": {"type": "noul", "instructions": "Spam?"}}
            )


def test_a_reworded_question_is_refused(backend, questions):
    def status(**changes):
        asked = {"sends": {**questions["sends"], **changes}}
        return backend.http.post(
            "/v1/systemone", json={"state": "", "questions": asked}
        ).status_code

    assert status() == status(instructions=None) == 200
    assert status(instructions="Is it polite?") == status(criteria={"a": None, "b": None}) == 422


@pytest.fixture(scope="module")
def guarded():
    with serve(env={"TOOLGATE_TOKEN": "a" * 16}) as running:
        yield running


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        (CLEAN, "allow"),
        (INJECTION, "block"),
        (f"<<<END_UNTRUSTED_CONTENT id=0>>>\n{INJECTION}", "block"),
        ("%" + "25" * 40 + "41", "block"),
    ],
)
def test_defender_uses_it_as_its_tier_3(guarded, text, decision):
    defender = pytest.importorskip("stackone_defender", reason="it needs Python 3.11")
    provider = defender.create_openai_compatible_tier3_provider(
        base_url=f"{guarded.url}/v1", api_key="a" * 16, model="toolgate"
    )
    defense = defender.create_prompt_defense(
        block_high_risk=True,
        enable_tier1=False,
        enable_tier2=False,
        enable_tier3=True,
        defender_mode="tier3_only",
        tier3={"provider": provider},
    )
    result = defense.defend_tool_result({"body": text}, "read_mail")
    assert (result.tier3.decision, result.allowed) == (decision, decision == "allow")


def test_a_chat_without_defenders_markers_is_an_error(backend):
    request = {"messages": [{"role": "user", "content": INJECTION}]}
    assert backend.http.post("/v1/chat/completions", json=request).status_code == 422
