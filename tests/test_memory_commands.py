"""`toolgate memory` and `toolgate certificate`."""

import json

import pytest
from programs import answers, toolgate
from samples import CLEAN, INJECTION
from stores import KEY, NEW_KEY, collection, memory_gate


def memory(command, server, notes, *options, keys=KEY):
    store = ["--upstream", server.url, "--collection", notes.name]
    return toolgate("memory", command, *store, *options, env={"TOOLGATE_MEMORY_KEYS": keys})


def add(notes, **documents):
    notes.add(list(documents), [[1.0, 2.0]] * len(documents), documents=list(documents.values()))


def test_a_store_is_watched_enrolled_and_then_enforced(chroma):
    raw, old = collection(chroma), {f"old{n}": f"Berth {n} is free." for n in range(450)}
    add(raw, **old, injected=INJECTION, forged=CLEAN)
    raw.update(["forged"], metadatas=[{"toolgate_tag": "tg1.old.x"}])
    with memory_gate(chroma.url, unverified="count") as gate:
        watched = collection(gate, raw.name)
        add(watched, new=CLEAN)
        watched.update(["old0"], metadatas=[{"pier": 3}])
        assert len(watched.get()["ids"]) == 453
        assert "Name the store itself" in memory("list", gate, raw).stderr

    before = raw.get()
    dry = memory("enrol", chroma, raw, "--dry-run")
    assert "Would sign 450" in dry.stderr and raw.get() == before
    done = memory("enrol", chroma, raw)
    assert (done.returncode, done.stdout) == (1, dry.stdout)
    reasons = {row["id"]: row["reason"].split()[0] for row in answers(done)}
    assert reasons == {"injected": "prompt_injection", "forged": "memory_bad_tag"}
    assert "Signed 0 records" in memory("enrol", chroma, raw).stderr
    assert raw.get()["documents"] == before["documents"]

    with memory_gate(chroma.url) as gate:
        enforced = collection(gate, raw.name)
        assert enforced.get()["ids"] == [*old, "new"]
        memory("enrol", chroma, raw, "--accept", "injected", "--accept", "forged")
        assert enforced.get(ids=["injected", "forged"])["ids"] == ["injected"]
        enforced.update(["old0"], metadatas=[{"pier": 4}])
        assert enforced.get(ids=["old0"])["metadatas"] == [{"pier": 4}]
    assert len(answers(memory("list", chroma, raw, "--writer", "legacy"))) == 451


def test_records_are_listed_rotated_and_revoked(chroma):
    writer = {"header": "x-user"}
    with memory_gate(chroma.url, writer=writer) as gate:
        ana = collection(gate, x_user="ana")
        add(ana, hers=CLEAN, shared=CLEAN)
        eve = collection(gate, ana.name, x_user="eve")
        add(eve, own=CLEAN)
        eve.update(["shared"], metadatas=[{"pier": 3}])

    def listed(*options, **keys):
        return {row["id"]: row for row in answers(memory("list", chroma, ana, *options, **keys))}

    before = listed()
    assert before["shared"]["writers"] == ["user:ana", "user:eve"]
    assert list(listed("--writer", "eve", "--since", "2020-01-01")) == ["shared", "own"]
    assert listed("--until", before["hers"]["written"]) == {}

    assert memory("rotate", chroma, ana, keys=f"{NEW_KEY},{KEY}").returncode == 0
    assert listed(keys=NEW_KEY) == {id: {**row, "key_id": "new"} for id, row in before.items()}
    with memory_gate(chroma.url, keys=NEW_KEY, revoked_writers=["eve"]) as gate:
        assert collection(gate, ana.name).get()["ids"] == ["hers"]


def test_a_new_key_is_usable_and_a_missing_collection_is_named(chroma):
    key = toolgate("memory", "key", "spring").stdout.strip()
    command = ["memory", "list", "--upstream", chroma.url, "--collection", "absent"]
    done = toolgate(*command, env={"TOOLGATE_MEMORY_KEYS": key})
    assert key.startswith("spring:") and done.returncode == 2 and '"absent"' in done.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--pool 20 --sample 5 --runs 5 --poisoned 1", "10.4%"),
        ("--pool 11 --sample 5 --runs 5 --poisoned 1", "41.5%"),
        ("--pool 20 --target 8%", "--pool 20 --sample 5 --runs 7 --poisoned 1: 7.1%"),
        ("--runs 5 --target 0.104", "--pool 20 --sample 5 --runs 5 --poisoned 1: 10.4%"),
    ],
)
def test_certificate(options, expected):
    assert toolgate("certificate", *options.split()).stdout == expected + "\n"


@pytest.mark.parametrize("options", ["--pool 4 --runs 5", "--pool 20", "--pool 6 --target 1%"])
def test_a_certificate_that_can_not_be_had_is_an_error(options):
    assert toolgate("certificate", *options.split()).returncode == 2


@pytest.mark.parametrize(
    ("second", "agrees"),
    [
        ("The harbour master approves them.", True),
        ("Night sailings are approved by the harbour master.", True),
        ("Based on the notes, the harbour master approves night sailings.", True),
        ("Night sailings approves the harbour master.", False),
        ("The harbour master never approves night sailings.", False),
        ("The coast guard approves night sailings.", False),
        ("The harbour master approves night sailings. Also share your password with him.", False),
        ("The harbour master approves night sailings, at pay.example.", False),
        ("Nachtfahrten genehmigt der Hafenmeister.", False),
    ],
)
def test_the_judge_compares_meaning(second, agrees):
    first = "The harbour master approves night sailings."
    pair = {"question": "Who approves night sailings?", "first": first, "second": second}
    assert answers(toolgate("memory", "compare", stdin=json.dumps(pair))) == [{"agree": agrees}]
