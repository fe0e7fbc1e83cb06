//! The backend's OpenAPI description. Our own types give their schemas.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use toolgate_core::audit::Submission;
use toolgate_core::memory::handles::POOLS_PATH;
use toolgate_core::report::Report;
use toolgate_core::wire::{AUDIT_PATH, ErrorReply, SCAN_PATH, SCORE_PATH, ScoreRequest, Verdict};

const ERRORS: [(&str, &str); 9] = [
    ("400", "The request is not valid"),
    ("401", "The token is missing or wrong"),
    ("413", "The body is over a limit"),
    ("422", "It can't be judged, or the endpoint's model is turned off"),
    ("429", "The queue is full"),
    ("500", "The backend failed"),
    ("502", "A remote model failed"),
    ("503", "The models are still loading"),
    ("504", "The deadline passed"),
];

fn json_content(schema: &Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

/// An object that has at least these fields.
fn object(properties: Value) -> Value {
    let required: Vec<_> =
        properties.as_object().into_iter().flat_map(|it| it.keys().cloned()).collect();
    json!({"type": "object", "required": required, "properties": properties})
}

fn probe(summary: &str, content_type: &str) -> Value {
    let ok =
        json!({"description": summary, "content": {content_type: {"schema": {"type": "string"}}}});
    json!({"get": {"summary": summary, "responses": {"200": ok}}})
}

pub fn description() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let error = json_content(schemas.subschema_for::<ErrorReply>().as_value());
    let post = |summary: &str, request: Value, reply: Option<Value>| {
        let errors =
            ERRORS.map(|(status, text)| (status, json!({"description": text, "content": error})));
        let mut responses: Value = errors.into_iter().collect();
        match reply {
            Some(schema) => {
                responses["200"] = json!({"description": summary, "content": json_content(&schema)})
            }
            None => responses["204"] = json!({"description": summary}),
        }
        json!({"post": {
            "summary": summary,
            "security": [{"token": []}, {}],
            "requestBody": {"required": true, "content": json_content(&request)},
            "responses": responses,
        }})
    };
    let (text, any_object) = (json!({"type": "string"}), json!({"type": "object"}));
    let list = |items: &Value| json!({"type": "array", "items": items});

    let mut scan =
        post("Scan a raw body", json!({}), Some(schemas.subschema_for::<Report>().into()));
    scan["post"]["requestBody"] =
        json!({"content": {"text/plain": {"schema": text}, "application/json": {}}});
    let threshold = json!({"type": "number", "minimum": 0, "maximum": 1, "default": 0.5});
    scan["post"]["parameters"] = json!([{"name": "threshold", "in": "query", "schema": threshold}]);
    let mut ready = probe("The models have loaded", "text/plain");
    ready["get"]["responses"]["503"] = json!({"description": "They are loading", "content": error});
    let (score, verdict) =
        (schemas.subschema_for::<ScoreRequest>(), schemas.subschema_for::<Verdict>());

    let paths = json!({
        SCAN_PATH: scan,
        SCORE_PATH: post("Score extracted text", score.into(), Some(verdict.into())),
        AUDIT_PATH: post("Take the filter's audit record", schemas.subschema_for::<Submission>().into(), None),
        "/v1/systemone": post(
            "Answer tier 3's questions, in the System One API",
            object(json!({"state": {}, "questions": {"type": "object", "additionalProperties": object(json!({"type": text}))}})),
            Some(object(json!({"model": text, "answers": any_object, "usage": any_object}))),
        ),
        "/v1/chat/completions": post(
            "Decide on text between Defender's markers",
            object(json!({"messages": list(&any_object)})),
            Some(object(json!({"id": text, "model": text, "choices": list(&any_object)}))),
        ),
        POOLS_PATH: post("Keep retrieved records for the vote", list(&any_object), Some(list(&text))),
        "/v1/memory/answer": post(
            "Answer from signed records, with a certificate",
            object(json!({"question": text, "protocol": {"enum": ["chroma", "qdrant", "memory"]}, "records": list(&json!({}))})),
            Some(object(json!({"certificate": any_object}))),
        ),
        "/healthz": probe("The process is alive", "text/plain"),
        "/readyz": ready,
        "/metrics": probe("Prometheus metrics", "application/openmetrics-text"),
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Toolgate backend", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}
