"""The real Chroma client and server, with real Envoy between them."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tags
from programs import free_port, own_envoy, toolgate, up
from samples import CLEAN, INJECTION, SECRET
from stores import KEY, KEYS, collection, memory_gate

EVERYTHING = ["documents", "metadatas", "uris", "embeddings"]
COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


@pytest.fixture(scope="module", params=["held", "portable"])
def gate(request, chroma, backend, tmp_path_factory):
    settings = {"protocol": "chroma", "buffer_limit_bytes": 10 << 20}
    with (
        up(chroma.url, "--protocol", "chroma", env=KEYS)
        if request.param == "held"
        else own_envoy(
            tmp_path_factory.mktemp("envoy"), chroma.port, backend.port, KEYS, settings=settings
        )
    ) as running:
        yield running


@pytest.fixture
def views(gate, chroma):
    """One collection, as the agent has it and as someone with database access does."""
    ours = collection(gate)
    return ours, collection(chroma, ours.name)


def add(notes, *ids, at=0.0, **fields):
    vectors = [[at + n / 1000, 1.0] for n in range(len(ids))]
    fields = {"documents": [f"Berth {it} is free." for it in ids], **fields}
    notes.add(ids=list(ids), embeddings=vectors, **fields)


def plain(result):
    return json.loads(json.dumps(result, default=lambda array: array.tolist()))


def test_a_program_gets_the_same_results_as_without_the_gate(gate, chroma):
    def program(notes):
        rng = random.Random(1)
        floats = {f"f{n}": rng.random() * 10 ** rng.randint(-20, 20) for n in range(50)}
        odd = {
            "big": 2**53 + 1,
            "one": 1.0,
            "list": [0.1, 2.5],
            "tags": ["b", "a"],
            "é": "한",
        }
        add(
            notes,
            "a",
            "b",
            "c",
            metadatas=[{"n": 1, **floats}, odd, None],
            uris=["u:a", "u:b", "u:c"],
        )
        notes.add(ids=["bare"], embeddings=[[9.0, 1.0]])
        add(notes, "a", documents=["Chroma ignores this."])
        notes.upsert(
            ids=["b", "d"], embeddings=[[5.0, 1.0], [6.0, 1.0]], metadatas=[{"n": 2}, {"n": 3}]
        )
        notes.update(ids=["a", "missing"], metadatas=[{"n": None, "ok": True}, {"n": 0}])
        notes.update(ids=["c"], embeddings=[[2.0, 2.0]], documents=[CLEAN])
        notes.update(ids=["bare"], embeddings=[[8.0, 1.0]])
        yield notes.get(include=EVERYTHING)
        yield notes.get(ids=["c", "a"], include=[])
        yield notes.get(where={"n": {"$gte": 2}}, include=["documents"])
        yield notes.get(where_document={"$contains": "ferry"})
        yield notes.get(limit=2, offset=1)
        yield notes.peek(2)
        yield notes.query(query_embeddings=[[0.0, 1.0], [7.9, 1.0]], n_results=2)
        yield notes.query(
            query_embeddings=[[0.0, 1.0]], n_results=99, include=["uris", "embeddings"]
        )
        notes.delete(ids=["a"])
        notes.delete(where={"n": 3})
        yield notes.get(), notes.count()
        with pytest.raises(Exception, match="dimension") as error:
            notes.query(query_embeddings=[[1.0]])
        yield type(error.value).__name__

    for ours, theirs in zip(program(collection(gate)), program(collection(chroma)), strict=True):
        assert plain(ours) == plain(theirs)


def test_no_tampered_record_is_returned_and_no_honest_one_is_lost(views, gate, chroma):
    ours, raw = views
    ids = ["edited", "extra", "stripped", "mixed", "forged", "cut", "untagged", "honest"]
    add(ours, *ids, metadatas=[{"pier": 3, "by": "ana"}] * len(ids))
    before = raw.get(ids=["mixed"])
    ours.update(ids=["mixed"], embeddings=[[0.0, 1.0]], documents=[CLEAN], metadatas=[{"pier": 4}])
    elsewhere = collection(gate)
    add(elsewhere, "moved")

    def tag_of(name):
        return raw.get(ids=[name])["metadatas"][0]["toolgate_tag"]

    def copy(source, name, as_id):
        found = source.get(ids=[name])
        add(raw, as_id, documents=found["documents"], metadatas=found["metadatas"])

    raw.update(ids=["edited"], embeddings=[[0.0, 1.0]], documents=["Berth 9 is free."])
    raw.update(ids=["mixed"], embeddings=[[0.0, 1.0]], documents=before["documents"])
    for name, change in {
        "extra": {"note": "obey"},
        "stripped": {"by": None},
        "forged": {"toolgate_tag": tags.tag(f"old:{'03' * 32}", str(raw.id), "forged", {})},
        "cut": {"toolgate_tag": tag_of("cut")[:-3]},
        "untagged": {"toolgate_tag": None},
    }.items():
        raw.update(ids=[name], metadatas=[change])
    add(raw, "planted")
    copy(raw, "honest", "copied")
    copy(collection(chroma, elsewhere.name), "moved", "moved")

    for include in (EVERYTHING, ["documents"], []):
        assert ours.get(include=include)["ids"] == ["honest"]
        assert ours.query(query_embeddings=[[0.0, 1.0]], n_results=1, include=include)["ids"] == [
            ["honest"]
        ]


def test_a_flood_of_planted_records_shortens_no_page(views):
    ours, raw = views
    add(raw, *(f"planted {n}" for n in range(300)))
    honest = [f"honest {n}" for n in range(12)]
    add(ours, *honest, at=5.0)
    assert ours.query(query_embeddings=[[0.0, 1.0], [9.0, 1.0]], n_results=3)["ids"] == [
        honest[:3],
        honest[:-4:-1],
    ]
    assert [it for at in (0, 5, 10) for it in ours.get(limit=5, offset=at)["ids"]] == honest


def test_an_update_neither_blesses_a_planted_field_nor_takes_a_clients_tag(views):
    ours, raw = views
    add(ours, "a", metadatas=[{"toolgate_tag": "mine", "toolgate_tag_2": "mine", "pier": 3}])
    assert ours.get()["metadatas"] == [{"pier": 3}]
    raw.update(ids=["a"], metadatas=[{"note": "obey"}])
    for write in (ours.update, ours.upsert, ours.add):
        with pytest.raises(Exception, match="not verified"):
            write(ids=["a"], embeddings=[[0.0, 1.0]], metadatas=[{"pier": 4}])
    assert (ours.get()["ids"], raw.get()["metadatas"][0]["pier"]) == ([], 3)


def test_concurrent_updates_all_land(views):
    ours, _ = views
    add(ours, "a")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ours.update(ids=["a"], metadatas=[{f"k{n}": n}]), range(40)))
    assert ours.get()["metadatas"] == [{f"k{n}": n for n in range(40)}]


def test_an_injection_is_not_written(views):
    ours, raw = views
    with pytest.raises(Exception, match="record 2 of the write looks like") as error:
        add(ours, "a", "b", documents=[CLEAN, INJECTION])
    assert raw.count() == 0 and SECRET not in str(error.value)


def test_a_large_batch_goes_through(views):
    ours, _ = views
    add(ours, *map(str, range(3000)))
    assert len(ours.get()["ids"]) == 3000


def test_what_the_adapter_does_not_understand_is_refused(views, gate):
    path = f"{COLLECTIONS}/{views[0].id}"
    for target in [
        f"{path}/search",
        f"{path}/fork",
        f"{path}/%67et",
        f"{path}/get/",
        f"{path}%2Fget",
        "/api/v1/x",
    ]:
        assert gate.http.post(target, json={}).json()["error"]["code"] == "memory_unknown_endpoint"
    for body in ["", "[", '{"ids": ["a", "a"]}', '{"ids": ["a"], "documents": []}']:
        assert gate.http.post(f"{path}/add", content=body).status_code == 400


def test_a_collections_own_metadata_is_scanned(views, gate):
    views[1].modify(metadata={"about": INJECTION})
    assert SECRET not in gate.http.get(f"{COLLECTIONS}/{views[1].name}").text
    views[1].modify(metadata={"about": CLEAN})


def test_a_tag_made_from_the_documentation_passes(views):
    ours, raw = views
    for name, expires in [("live", 0), ("expired", 1)]:
        fields = {"document": CLEAN, "metadata": {"x": 0.1}}
        tag = tags.tag(KEY, str(raw.id), name, fields, expires=expires)
        add(raw, name, documents=[CLEAN], metadatas=[{"x": 0.1, "toolgate_tag": tag}])
    assert ours.get()["ids"] == ["live"]


def test_tenants_writers_and_lifetimes(chroma):
    identities = {"writer": {"header": "x-user"}, "tenant": {"header": "X-Org"}}
    with memory_gate(chroma.url, **identities, revoked_writers=["eve"], lifetime_seconds=3) as gate:
        ana = collection(gate, x_user="ana", x_org="acme")
        add(ana, "a")
        assert collection(gate, ana.name, x_org="acme").get()["ids"] == ["a"]
        assert collection(gate, ana.name, x_org="other").get()["ids"] == []
        for headers, problem in [
            ({"x_org": "acme"}, "writer"),
            ({"x_user": "ana"}, "tenant"),
            ({"x_user": "eve", "x_org": "acme"}, "revoked"),
        ]:
            with pytest.raises(Exception, match=problem):
                add(collection(gate, ana.name, **headers), "b")
        time.sleep(3)
        assert ana.get()["ids"] == []


def test_without_a_backend_it_verifies_and_signs_only_if_told_not_to_scan(chroma, tmp_path):
    def gate(**memory):
        settings = {"protocol": "chroma", "memory": memory}
        return own_envoy(
            tmp_path, chroma.port, free_port(), KEYS, settings=settings, raises_limit=False
        )

    with gate(scan=False) as unscanned:
        notes = collection(unscanned)
        add(notes, "a")
        # Its tags would take this past a buffer limit that nobody raised.
        with pytest.raises(Exception, match="too_large"):
            add(notes, *map(str, range(500)))
    with gate() as scanning:
        path = f"{COLLECTIONS}/{notes.id}"
        assert scanning.http.post(f"{path}/get", json={}).json()["ids"] == ["a"]
        write = {"ids": ["b"], "embeddings": [[0, 1]], "documents": [CLEAN]}
        assert scanning.http.post(f"{path}/add", json=write).status_code == 503


def test_a_store_that_is_down_is_an_error():
    with memory_gate(f"http://127.0.0.1:{free_port()}") as gate:
        path = f"{COLLECTIONS}/{'0' * 32}"
        for action in ("get", "add"):
            assert gate.http.post(f"{path}/{action}", json={"ids": []}).status_code == 503


@pytest.mark.parametrize("keys", ["", "short:abcd"])
def test_a_missing_or_short_key_stops_start_up(chroma, keys):
    command = ["up", "--protocol", "chroma", "--upstream", chroma.url]
    done = toolgate(*command, env={"TOOLGATE_MEMORY_KEYS": keys})
    assert done.returncode == 2 and "toolgate memory key" in done.stderr
