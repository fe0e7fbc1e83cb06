//! Qdrant's REST API. A record's fields are its payload.

mod payload_edit;
mod reading;
mod selection;
mod upsert;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Call, Catalogue, Operation, Row, Store, into_array, into_object, name_in_path, split_query,
    take_words,
};
use crate::memory::record::{SECOND_TAG_FIELD, take_tags};
use crate::memory::{Denial, Record};
use payload_edit::{Edit, PayloadEdit};
use reading::{Fetch, Form};
use upsert::Upsert;

pub struct Qdrant;

impl Store for Qdrant {
    fn open(&self, call: &Call) -> Result<Operation, Denial> {
        let (method, segments) = (call.method.as_str(), call.segments());
        let (collection, rest) = match segments.as_slice() {
            ["" | "healthz" | "livez" | "readyz" | "aliases" | "collections"] => {
                return Ok(Operation::Other);
            }
            // A changed alias would leave its records under the wrong name.
            ["collections", "aliases"] if method == "POST" => return Err(Denial::UnknownEndpoint),
            ["collections", name, rest @ ..] => (name_in_path(name)?, rest),
            _ => return Err(Denial::UnknownEndpoint),
        };
        rest.iter().try_for_each(|segment| name_in_path(segment).map(drop))?;
        if let Some(edit) = Edit::of(method, rest) {
            return Ok(Operation::Write {
                collection,
                writing: Box::new(PayloadEdit::new(call, edit)?),
            });
        }
        let form = match (method, rest) {
            ("PUT", ["points"]) | ("POST", ["points", "batch"]) => {
                return Ok(Operation::Write { collection, writing: Box::new(Upsert::new(call)?) });
            }
            ("POST", ["points"]) => Form::ByIds,
            ("GET", ["points", _]) => Form::Single,
            ("POST", ["points", "scroll"]) => Form::Scroll,
            ("POST", ["points", "query" | "search" | "recommend" | "discover"]) => Form::Search,
            ("POST", ["points", "query" | "search" | "recommend" | "discover", "batch"]) => {
                Form::Batch
            }
            (
                _,
                [] | ["exists" | "aliases" | "optimizations" | "index"] | ["index" | "vectors", _],
            )
            | ("POST", ["points", "count" | "delete"] | ["points", "vectors", "delete"])
            | ("PUT", ["points", "vectors"]) => return Ok(Operation::Other),
            _ => return Err(Denial::UnknownEndpoint),
        };
        Ok(Operation::Read { collection, reading: Box::new(Fetch::new(call, form)?) })
    }

    /// An edit has one payload for many points, but each point needs a tag of its own. And each
    /// write must be applied before it returns, or the next edit would read a stale point.
    fn reroute(&self, method: &str, target: &str) -> Option<(&'static str, String)> {
        let (path, query) = split_query(target);
        let segments: Vec<&str> = path.split('/').collect();
        let ["", "collections", name, rest @ ..] = segments.as_slice() else { return None };
        let (method, end) = match (method, rest) {
            ("PUT", ["points"]) => ("PUT", ""),
            ("POST", ["points", "batch"]) => ("POST", "/batch"),
            _ => Edit::of(method, rest).map(|_| ("POST", "/batch"))?,
        };
        let others =
            query.split(['?', '&']).filter(|it| !it.is_empty() && !it.starts_with("wait="));
        let query = ["wait=true"].into_iter().chain(others).collect::<Vec<_>>().join("&");
        Some((method, format!("/collections/{name}/points{end}?{query}")))
    }

    fn record(&self, value: Value) -> Option<Record> {
        Some(row(value)?.record)
    }

    fn catalogue(&self) -> Option<&dyn Catalogue> {
        Some(self)
    }
}

/// A point's id in one spelling.
fn id_text(id: &Value) -> Option<String> {
    match id {
        Value::String(text) => Uuid::try_parse(text).ok().map(|id| id.to_string()),
        number => number.as_u64().map(|id| id.to_string()),
    }
}

fn id_value(id: &str) -> Value {
    id.parse::<u64>().map_or_else(|_| id.into(), Value::from)
}

fn row(point: Value) -> Option<Row> {
    let mut rest = into_object(point)?;
    let mut fields = into_object(rest.remove("payload").unwrap_or_default())?;
    let (id, tags) = (id_text(rest.get("id")?)?, take_tags(&mut fields));
    // A shard's key and a vector's name are not signed, so they must not hold words.
    for name in ["shard_key", "vector", "order_value"] {
        rest.entry(name).and_modify(|value| _ = take_words(value, true));
    }
    Some(Row { record: Record { id, fields, tags }, rest })
}

/// The list of points in a result, which is either that list or an object around it.
fn points(result: &mut Value) -> Option<&mut Value> {
    if result.is_array() { Some(result) } else { result.get_mut("points") }
}

fn take_rows(result: &mut Value) -> Option<Vec<Row>> {
    into_array(std::mem::replace(points(result)?, json!([])))?.into_iter().map(row).collect()
}

fn take_records(reply: &mut Value) -> Option<Vec<Record>> {
    Some(take_rows(reply.get_mut("result")?)?.into_iter().map(|row| row.record).collect())
}

fn points_path(root: &str, collection: &str) -> String {
    format!("{root}/collections/{}/points", utf8_percent_encode(collection, NON_ALPHANUMERIC))
}

impl Catalogue for Qdrant {
    fn list_collections(&self, root: &str) -> Call {
        Call::new("GET", format!("{root}/collections"), &Value::Null)
    }

    fn collections(&self, reply: Value) -> Option<Vec<(String, String)>> {
        let names = |it: &Value| it.get("name")?.as_str().map(|name| (name.into(), name.into()));
        reply.pointer("/result/collections")?.as_array()?.iter().map(names).collect()
    }

    fn list_records(&self, root: &str, collection: &str, cursor: &Value, limit: usize) -> Call {
        let body = json!({"offset": cursor, "limit": limit, "with_payload": true});
        Call::new("POST", points_path(root, collection) + "/scroll", &body)
    }

    fn records(&self, mut reply: Value, _: &Value) -> Option<(Vec<Record>, Option<Value>)> {
        let next =
            reply.pointer("/result/next_page_offset").filter(|next| !next.is_null()).cloned();
        Some((take_records(&mut reply)?, next))
    }

    fn add_tags(&self, root: &str, collection: &str, tags: &[(String, String)]) -> Call {
        // With a filter, a point that has gone meanwhile is no error.
        let set = |(id, tag): &(String, String)| {
            let filter = json!({"must": [{"has_id": [id_value(id)]}]});
            json!({"set_payload": {"payload": {SECOND_TAG_FIELD: tag}, "filter": filter}})
        };
        let body = json!({"operations": tags.iter().map(set).collect::<Value>()});
        Call::new("POST", points_path(root, collection) + "/batch?wait=true", &body)
    }
}
