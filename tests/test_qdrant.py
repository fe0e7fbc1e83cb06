"""The real Qdrant client, through real Envoy."""

import contextlib
import uuid

import pytest
import qdrant_server
from programs import answers, own_envoy, serving, toolgate
from qdrant_client import QdrantClient
from qdrant_client import models as m
from qdrant_client.http.exceptions import UnexpectedResponse
from samples import CLEAN, INJECTION
from stores import KEYS, memory_gate

UUID = "0b9e3c52-6f0d-4a57-9d1e-3a41c2f7b8aa"
raw = QdrantClient(":memory:")


@pytest.fixture(scope="module")
def port():
    with serving(qdrant_server.app(raw)) as port:
        yield port


@pytest.fixture(scope="module", params=["held", "portable"])
def ours(request, port, backend, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("envoy"), {"protocol": "qdrant"}
    with (
        memory_gate(f"http://127.0.0.1:{port}", "qdrant")
        if request.param == "held"
        else own_envoy(folder, port, backend.port, KEYS, settings=settings)
    ) as gate:
        yield QdrantClient(gate.url, check_compatibility=False)


def create(client):
    name = uuid.uuid4().hex
    client.create_collection(name, m.VectorParams(size=2, distance=m.Distance.EUCLID))
    return name


def points(ids, **payload):
    return [
        m.PointStruct(id=n, vector=[float(n), 1.0], payload={"text": CLEAN, **payload}) for n in ids
    ]


def having(pier):
    return m.Filter(must=[m.FieldCondition(key="pier", match=m.MatchValue(value=pier))])


def test_a_program_gets_the_same_results_as_without_the_gate(ours):
    def program(client):
        name = create(client)
        client.upsert(
            name,
            points(
                range(6), pier=3, crew={"chief": "Ana", "size": 4}, legs=[{"to": "Tarn", "km": 0.1}]
            ),
        )
        client.upsert(name, m.Batch(ids=[UUID, 9], vectors=[[7.0, 1.0], [9.0, 1.0]]))
        client.set_payload(name, {"pier": 4, "new": True}, [0, 1])
        client.set_payload(name, {"size": 5}, having(4), key="crew")
        client.set_payload(name, {"never": 1}, having(99))
        client.overwrite_payload(name, {"only": 1}, [2])
        client.delete_payload(name, ["crew.chief", "pier"], [3])
        client.clear_payload(name, [4])
        client.batch_update_points(
            name, [m.UpsertOperation(upsert=m.PointsList(points=points([8])))]
        )
        client.delete(name, [5])
        yield client.scroll(name, limit=100)
        yield client.scroll(name, limit=2, offset=1, with_payload=False)
        yield client.retrieve(name, [0, UUID], with_payload=["crew.size", "legs[].to"])
        yield client.retrieve(
            name, [1], with_payload=m.PayloadSelectorExclude(exclude=["crew.size", "text"])
        )
        yield client.query_points(name, [0.0, 1.0], limit=3, offset=1)
        yield client.query_batch_points(
            name, [m.QueryRequest(query=[9.0, 1.0], limit=n, with_payload=n > 1) for n in (1, 2)]
        )

    for through_gate, direct in zip(program(ours), program(raw), strict=True):
        assert through_gate == direct


def test_planted_and_edited_points_are_dropped_and_pages_stay_full(ours):
    name = create(ours)
    ours.upsert(name, points(range(30, 37)))
    raw.upsert(name, points(range(30)))
    raw.set_payload(name, {"note": "obey"}, [31])
    assert [it.id for it in ours.query_points(name, [0.0, 1.0], limit=2).points] == [30, 32]
    first, cursor = ours.scroll(name, limit=4)
    rest, end = ours.scroll(name, limit=4, offset=cursor)
    assert ([it.id for it in first + rest], end) == ([30, 32, 33, 34, 35, 36], None)
    assert ours.http.points_api.get_point(name, 30).result.payload == {"text": CLEAN}

    # Unless headers are held, the status stays 200.
    with contextlib.suppress(UnexpectedResponse):
        assert ours.http.points_api.get_point(name, 31).result is None
    for status, act in [
        (409, lambda: ours.set_payload(name, {"pier": 1}, [30, 31])),
        (403, lambda: ours.upsert(name, points([50], note=INJECTION))),
        (405, lambda: ours.query_points_groups(name, group_by="text")),
        (405, lambda: ours.facet(name, "text")),
    ]:
        with pytest.raises(UnexpectedResponse) as error:
            act()
        assert error.value.status_code == status


def test_points_are_enrolled(ours, port):
    name = create(raw)
    raw.upsert(name, points(range(250)) + points([300], note=INJECTION))
    store = ["--protocol", "qdrant", "--upstream", f"http://127.0.0.1:{port}", "--collection", name]
    assert [row["id"] for row in answers(toolgate("memory", "enrol", *store, env=KEYS))] == ["300"]
    assert [it.payload for it in ours.retrieve(name, [0, 249, 300])] == [{"text": CLEAN}] * 2
