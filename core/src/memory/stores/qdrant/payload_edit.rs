//! Edits to the payloads of stored points. Each becomes a batch that overwrites them one by one.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::selection::{Path, UNSUPPORTED, select};
use super::{id_text, id_value, take_records};
use crate::memory::record::{TAG_FIELD, take_tags};
use crate::memory::stores::{Call, Writing, given, into_object, to_bytes};
use crate::memory::{Denial, Fields, Record};

const MOST_POINTS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Set,
    Overwrite,
    Delete,
    Clear,
}

impl Edit {
    /// From the segments after the collection's name.
    pub fn of(method: &str, segments: &[&str]) -> Option<Self> {
        match (method, segments) {
            ("POST", ["points", "payload"]) => Some(Self::Set),
            ("PUT", ["points", "payload"]) => Some(Self::Overwrite),
            ("POST", ["points", "payload", "delete"]) => Some(Self::Delete),
            ("POST", ["points", "payload", "clear"]) => Some(Self::Clear),
            _ => None,
        }
    }
}

pub struct PayloadEdit {
    edit: Edit,
    payload: Fields,
    /// Where a set puts the payload, and what a delete removes.
    key: Vec<String>,
    keys: Vec<Path>,
    shard_key: Value,
    lookup: Call,
    /// With a filter, they are known only after the lookup.
    ids: OnceCell<Vec<String>>,
    /// The request without tags, for points that get none.
    original: Fields,
}

impl PayloadEdit {
    pub fn new(call: &Call, edit: Edit) -> Result<Self, Denial> {
        let mut body = call.json()?;
        let payload = body.get("payload").cloned().unwrap_or_default();
        let mut payload =
            into_object(payload).ok_or(Denial::Invalid("payload must be an object"))?;
        take_tags(&mut payload);
        body.entry("payload").and_modify(|it| *it = json!(payload));
        let key = given(&body, "key").filter(|_| edit == Edit::Set);
        let key = key
            .map(|key| key.as_str().filter(|key| !key.contains('[')).ok_or(UNSUPPORTED))
            .transpose()?;
        let key = key
            .map(|key| Path::try_from(key.to_owned()))
            .transpose()?
            .map(|path| path.0)
            .unwrap_or_default();
        let keys = given(&body, "keys").cloned().unwrap_or(json!([]));
        let keys = serde_json::from_value(keys).map_err(|_| UNSUPPORTED)?;
        let shard_key = body.remove("shard_key").unwrap_or_default();

        let ids = OnceCell::new();
        let filter = match (
            body.remove("points").unwrap_or_default(),
            body.remove("filter").unwrap_or_default(),
        ) {
            (Value::Array(points), _) => {
                let texts: Option<BTreeSet<String>> = points.iter().map(id_text).collect();
                let texts =
                    texts.ok_or(Denial::Invalid("an id must be a whole number or a UUID"))?;
                ids.get_or_init(|| texts.into_iter().collect());
                json!({"must": [{"has_id": points}]})
            }
            (Value::Null, filter @ Value::Object(_)) => filter,
            _ => return Err(Denial::Invalid("expected points or a filter")),
        };
        let scroll = json!({"filter": filter, "limit": MOST_POINTS + 1, "with_payload": true, "shard_key": shard_key});
        let path = format!("/collections/{}/points/scroll", call.segments().get(1).unwrap_or(&""));
        let lookup = Call::new("POST", path, &scroll);
        Ok(Self { edit, payload, key, keys, shard_key, lookup, ids, original: body })
    }

    fn operation(&self, kind: &str, mut body: Fields, ids: Value) -> Value {
        body.extend([("points".into(), ids), ("shard_key".into(), self.shard_key.clone())]);
        json!({kind: body})
    }
}

/// A null removes its key.
fn set(fields: &mut Fields, key: &[String], payload: &Fields) {
    let Some((name, rest)) = key.split_first() else {
        fields.extend(payload.clone());
        return fields.retain(|name, _| payload.get(name) != Some(&Value::Null));
    };
    let mut inner = fields.remove(name).and_then(into_object).unwrap_or_default();
    set(&mut inner, rest, payload);
    fields.insert(name.clone(), inner.into());
}

impl Writing for PayloadEdit {
    fn written(&self) -> Vec<Value> {
        vec![json!([self.key, self.payload])]
    }

    fn lookup(&self) -> Option<Call> {
        Some(self.lookup.clone())
    }

    fn stored(&self, reply: &[u8]) -> Result<Vec<Record>, Denial> {
        let records = serde_json::from_slice(reply).ok().and_then(|mut it| take_records(&mut it));
        match records.ok_or(Denial::StoreBroken)? {
            records if records.len() > MOST_POINTS => {
                Err(Denial::Invalid("an edit may touch at most 10,000 points"))
            }
            records => Ok(records),
        }
    }

    fn ids(&self, stored: &[Record]) -> Vec<String> {
        self.ids.get_or_init(|| stored.iter().map(|record| record.id.clone()).collect()).clone()
    }

    fn outcome(&self, _: usize, stored: Option<&Fields>) -> Option<Fields> {
        let mut fields = stored?.clone();
        match self.edit {
            Edit::Set => set(&mut fields, &self.key, &self.payload),
            Edit::Overwrite => fields = self.payload.clone(),
            Edit::Delete => select(&mut fields, &self.keys, false),
            Edit::Clear => fields.clear(),
        }
        take_tags(&mut fields);
        Some(fields)
    }

    fn request(&self, signed: Vec<Option<Record>>) -> Vec<u8> {
        let (mut operations, mut unsigned) = (Vec::new(), Vec::new());
        for (id, record) in self.ids(&[]).iter().map(|id| id_value(id)).zip(signed) {
            let Some(Record { mut fields, tags, .. }) = record else {
                unsigned.push(id);
                continue;
            };
            fields.insert(TAG_FIELD.into(), json!(tags.first()));
            let body = Fields::from_iter([("payload".into(), fields.into())]);
            operations.push(self.operation("overwrite_payload", body, json!([id])));
        }
        let kind = match self.edit {
            Edit::Set => "set_payload",
            Edit::Overwrite => "overwrite_payload",
            Edit::Delete => "delete_payload",
            Edit::Clear => "clear_payload",
        };
        if !unsigned.is_empty() {
            operations.push(self.operation(kind, self.original.clone(), unsigned.into()));
        } else if operations.is_empty() {
            // The agent still expects a result, so this is an edit that matches nothing.
            let filter = json!({"must": [{"has_id": []}]});
            operations.push(json!({"delete_payload": {"keys": [], "filter": filter, "shard_key": self.shard_key}}));
        }
        to_bytes(&json!({"operations": operations}))
    }

    /// A batch has a result for each operation, and the agent expects one.
    fn reply(&self, reply: Vec<u8>) -> Vec<u8> {
        let last_result = || {
            let mut reply: Value = serde_json::from_slice(&reply).ok()?;
            let result = reply.get_mut("result")?;
            *result = result.as_array_mut()?.pop()?;
            Some(to_bytes(&reply))
        };
        last_result().unwrap_or(reply)
    }
}
