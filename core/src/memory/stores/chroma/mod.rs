//! Chroma's v2 API. A record's fields are `document`, `uri` and `metadata`.

mod reading;
mod writing;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Call, Catalogue, Operation, Row, Store, into_array, into_object, name_in_path};
use crate::memory::record::{SECOND_TAG_FIELD, take_tags};
use crate::memory::{Denial, Fields, Record};

const SIGNED_COLUMNS: [&str; 3] = ["documents", "uris", "metadatas"];
const DEFAULT_DATABASE: &str = "/api/v2/tenants/default_tenant/databases/default_database";

pub struct Chroma;

impl Store for Chroma {
    fn open(&self, call: &Call) -> Result<Operation, Denial> {
        let segments = call.segments();
        segments.iter().try_for_each(|segment| name_in_path(segment).map(drop))?;
        let (id, action) = match segments[..] {
            ["api", "v2", "tenants", _, "databases", _, "collections", id, action]
                if id != "by-id" =>
            {
                (id, action)
            }
            [
                "api",
                "v2",
                "heartbeat" | "healthcheck" | "version" | "pre-flight-checks" | "reset",
            ]
            | ["api", "v2", "auth", "identity"]
            | ["api", "v2", "collections", _]
            | ["api", "v2", "tenants"]
            | ["api", "v2", "tenants", _]
            | ["api", "v2", "tenants", _, "databases"]
            | ["api", "v2", "tenants", _, "databases", _]
            | ["api", "v2", "tenants", _, "databases", _, "collections" | "collections_count"]
            | ["api", "v2", "tenants", _, "databases", _, "collections", _]
            | ["api", "v2", "tenants", _, "databases", _, "collections", "by-id", _] => {
                return Ok(Operation::Other);
            }
            _ => return Err(Denial::UnknownEndpoint),
        };
        let collection =
            self.collection(id).ok_or(Denial::Invalid("a collection's id must be a UUID"))?;
        Ok(match (call.method.as_str(), action) {
            ("POST", "get" | "query") => Operation::Read {
                collection,
                reading: Box::new(reading::Get::new(call, action == "query")?),
            },
            ("POST", "add" | "upsert" | "update") => {
                Operation::Write { collection, writing: Box::new(writing::Put::new(call, action)?) }
            }
            ("POST", "delete") | ("GET", "count" | "fork_count" | "indexing_status") => {
                Operation::Other
            }
            _ => return Err(Denial::UnknownEndpoint),
        })
    }

    fn record(&self, mut value: Value) -> Option<Record> {
        let mut take = |name| value.get_mut(name).map(Value::take).unwrap_or_default();
        record(take("id"), ["document", "uri", "metadata"].map(take))
    }

    /// Chroma takes several spellings of an id.
    fn collection(&self, name: &str) -> Option<String> {
        Uuid::try_parse(name).ok().map(|id| id.to_string())
    }

    fn catalogue(&self) -> Option<&dyn Catalogue> {
        Some(self)
    }
}

/// From one cell of each of the signed columns. Chroma doesn't tell empty metadata from none.
fn record(id: Value, [document, uri, metadata]: [Value; 3]) -> Option<Record> {
    let Value::String(id) = id else { return None };
    let mut metadata = into_object(metadata)?;
    let tags = take_tags(&mut metadata);
    let metadata = if metadata.is_empty() { Value::Null } else { metadata.into() };
    let fields = [("document", document), ("uri", uri), ("metadata", metadata)].into_iter();
    let fields =
        fields.filter(|field| !field.1.is_null()).map(|(name, value)| (name.into(), value));
    Some(Record { id, fields: fields.collect(), tags })
}

/// Takes the rows out of a table that has a list for each column.
fn rows(table: &mut Fields) -> Option<Vec<Row>> {
    let ids = into_array(table.remove("ids")?)?;
    let mut column = |name: &str| match table.remove(name).unwrap_or_default() {
        Value::Null => Some(Vec::new().into_iter()),
        cells => into_array(cells).filter(|cells| cells.len() == ids.len()).map(Vec::into_iter),
    };
    let [documents, uris, metadatas] = SIGNED_COLUMNS.map(&mut column);
    let mut signed = [documents?, uris?, metadatas?];
    let mut others = [("distances", column("distances")?), ("embeddings", column("embeddings")?)];
    let row = |id| {
        let record = record(id, signed.each_mut().map(|cells| cells.next().unwrap_or_default()))?;
        let rest =
            others.iter_mut().filter_map(|(name, cells)| Some(((*name).into(), cells.next()?)));
        Some(Row { record, rest: rest.collect() })
    };
    ids.into_iter().map(row).collect()
}

fn records(reply: Value) -> Option<Vec<Record>> {
    Some(rows(&mut into_object(reply)?)?.into_iter().map(|row| row.record).collect())
}

fn collections_path(root: &str) -> String {
    format!("{}/collections", if root.is_empty() { DEFAULT_DATABASE } else { root })
}

impl Catalogue for Chroma {
    fn list_collections(&self, root: &str) -> Call {
        Call::new("GET", collections_path(root), &Value::Null)
    }

    fn collections(&self, reply: Value) -> Option<Vec<(String, String)>> {
        let names = |it: &Value| {
            Some((it.get("name")?.as_str()?.into(), self.collection(it.get("id")?.as_str()?)?))
        };
        reply.as_array()?.iter().map(names).collect()
    }

    fn list_records(&self, root: &str, collection: &str, cursor: &Value, limit: usize) -> Call {
        let body = json!({"offset": cursor, "limit": limit, "include": SIGNED_COLUMNS});
        Call::new("POST", format!("{}/{collection}/get", collections_path(root)), &body)
    }

    fn records(&self, reply: Value, cursor: &Value) -> Option<(Vec<Record>, Option<Value>)> {
        let records = records(reply)?;
        let next = cursor.as_u64().unwrap_or(0) + records.len() as u64;
        let next = (!records.is_empty()).then(|| next.into());
        Some((records, next))
    }

    fn add_tags(&self, root: &str, collection: &str, tags: &[(String, String)]) -> Call {
        let (ids, metadatas): (Vec<_>, Vec<_>) =
            tags.iter().map(|(id, tag)| (id, json!({SECOND_TAG_FIELD: tag}))).unzip();
        let path = format!("{}/{collection}/update", collections_path(root));
        Call::new("POST", path, &json!({"ids": ids, "metadatas": metadatas}))
    }
}
