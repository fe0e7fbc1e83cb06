"""Qdrant's REST API over the engine of its client's local mode, since no server is packaged."""

import re

from pydantic import TypeAdapter
from qdrant_client import QdrantClient
from qdrant_client import models as m
from starlette.requests import Request
from starlette.responses import Response


def shallow(model):
    return {name: getattr(model, name) for name in model.model_fields_set}


def app(engine: QdrantClient):
    def upsert(name, body):
        return engine.upsert(name, body.points if hasattr(body, "points") else body.batch)

    def scroll(name, body):
        options = shallow(body)
        options.pop("shard_key", None)
        options["scroll_filter"] = options.pop("filter", None)
        options["with_vectors"] = options.pop("with_vector", False)
        points, offset = engine.scroll(name, **options)
        return m.ScrollResult(points=points, next_page_offset=offset)

    routes = {
        "PUT ": (m.CreateCollection, lambda name, it: engine.create_collection(name, it.vectors)),
        "PUT /points": (m.PointInsertOperations, upsert),
        "POST /points": (
            m.PointRequest,
            lambda name, it: engine.retrieve(name, it.ids, it.with_payload),
        ),
        "POST /points/scroll": (m.ScrollRequest, scroll),
        "POST /points/query": (
            m.QueryRequest,
            lambda name, it: engine.query_batch_points(name, [it])[0],
        ),
        "POST /points/query/batch": (
            m.QueryRequestBatch,
            lambda name, it: engine.query_batch_points(name, it.searches),
        ),
        "POST /points/batch": (
            m.UpdateOperations,
            lambda name, it: engine.batch_update_points(name, it.operations),
        ),
        "POST /points/delete": (m.PointsSelector, engine.delete),
    }

    async def serve(scope, receive, send):
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        name, rest = re.fullmatch(r"/collections/?([^/]*)(.*)", request.url.path).groups()
        if request.method != "GET":
            kind, act = routes[f"{request.method} {rest}"]
            result = act(name, TypeAdapter(kind).validate_json(await request.body()))
        elif name:
            [result] = engine.retrieve(name, [int(rest.split("/")[-1])])
        else:
            result = engine.get_collections()
        body = TypeAdapter(dict).dump_json({"result": result, "status": "ok", "time": 0})
        await Response(body, media_type="application/json")(scope, receive, send)

    return serve
