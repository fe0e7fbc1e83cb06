//! Any other JSON store or MCP memory tool, described by JSON paths.

mod message;
mod operations;
mod path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Operation, Row, Store, into_object, name_in_path};
use crate::memory::record::{take_tags, text_of};
use crate::memory::{Denial, Fields, Record};
use operations::{Insert, Search};
use path::JsonPath;

/// MCP methods that carry no stored text.
const PLAIN_MCP_METHODS: [&str; 5] =
    ["initialize", "ping", "tools/list", "server/discover", "logging/setLevel"];
const LONGEST_UNSIGNED_STRING: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    /// The field with a record's id, if the writer chooses it.
    id: Option<String>,
    /// The field whose object the store keeps, and which takes the tag. By default, the record.
    tag_in: Option<String>,
    /// Fields that the store adds, such as a score.
    #[serde(default)]
    unsigned: Vec<String>,
    writes: Vec<Endpoint>,
    reads: Vec<Endpoint>,
    /// Endpoints that neither return nor write records.
    #[serde(default)]
    others: Vec<Endpoint>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Endpoint {
    /// Such as `POST /stores/{collection}/search`, where `*` is any one segment.
    request: String,
    /// For MCP. The paths then start at its arguments and at its result.
    tool: Option<String>,
    /// In a write's request, or a read's reply. By default, all of it.
    #[serde(default)]
    records: JsonPath,
    /// In a read's request: how many records the agent wants.
    limit: Option<JsonPath>,
    /// In the request, if the path doesn't name it.
    collection: Option<JsonPath>,
}

impl Endpoint {
    /// The collection, if `call` has this method and path.
    fn matches(&self, call: &Call) -> Option<String> {
        let (method, path) = self.request.split_once(' ')?;
        let (patterns, segments): (Vec<_>, _) =
            (path.split('/').skip(1).collect(), call.segments());
        let mut collection =
            (method == call.method && patterns.len() == segments.len()).then(String::new)?;
        for (pattern, segment) in patterns.into_iter().zip(segments) {
            match pattern {
                "{collection}" => collection = name_in_path(segment).ok()?,
                "*" => _ = name_in_path(segment).ok()?,
                literal => (literal == segment).then_some(())?,
            }
        }
        Some(collection)
    }

    /// A JSON pointer to each place in a request that `path` selects.
    fn places(&self, path: &JsonPath, request: &Value) -> Vec<String> {
        let root = if self.tool.is_some() { "/params/arguments" } else { "" };
        let found =
            request.pointer(root).map(|value| path.query_located(value)).unwrap_or_default();
        found.locations().map(|place| format!("{root}{}", place.to_json_pointer())).collect()
    }

    fn collection_in(&self, request: &Value) -> String {
        let place = self.collection.as_ref().and_then(|path| self.places(path, request).pop());
        place.and_then(|place| request.pointer(&place)).map(text_of).unwrap_or_default()
    }
}

impl Store for Mapping {
    fn open(&self, call: &Call) -> Result<Operation, Denial> {
        let body =
            if call.body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&call.body) };
        let body: Value = body.map_err(|_| Denial::Invalid("expected JSON"))?;
        let method = body.get("method").and_then(Value::as_str);
        let tool = body
            .pointer("/params/name")
            .and_then(Value::as_str)
            .filter(|_| method == Some("tools/call"));
        let find = |endpoints: &[Endpoint]| {
            let mut named =
                endpoints.iter().filter(|it| it.tool.is_none() || it.tool.as_deref() == tool);
            named.find_map(|it| Some((it.matches(call)? + &it.collection_in(&body), it.clone())))
        };
        if let Some((collection, endpoint)) = find(&self.writes) {
            return Ok(Operation::Write {
                collection,
                writing: Box::new(Insert::new(self, &endpoint, body)?),
            });
        } else if let Some((collection, endpoint)) = find(&self.reads) {
            return Ok(Operation::Read {
                collection,
                reading: Box::new(Search::new(self, endpoint, body)?),
            });
        }
        let is_mcp = self.reads.iter().any(|it| it.tool.is_some() && it.matches(call).is_some());
        let is_plain = method
            .is_some_and(|it| PLAIN_MCP_METHODS.contains(&it) || it.starts_with("notifications/"));
        (is_mcp && is_plain || find(&self.others).is_some())
            .then_some(Operation::Other)
            .ok_or(Denial::UnknownEndpoint)
    }

    fn may_know(&self, call: &Call) -> bool {
        self.writes
            .iter()
            .chain(&self.reads)
            .chain(&self.others)
            .any(|it| it.matches(call).is_some())
    }

    fn record(&self, value: Value) -> Option<Record> {
        Some(self.row(value).record)
    }
}

impl Mapping {
    /// What is no object has no tag, and so is never verified.
    fn row(&self, value: Value) -> Row {
        let (mut fields, mut rest) = (into_object(value).unwrap_or_default(), Fields::new());
        let holder = match &self.tag_in {
            Some(name) => fields.get_mut(name).and_then(Value::as_object_mut),
            None => Some(&mut fields),
        };
        let tags = holder.map(take_tags).unwrap_or_default();
        let id = self.id.as_ref().and_then(|name| fields.get(name));
        let id = id.map(text_of);
        fields.retain(|name, value| {
            // Stores differ on whether they keep what is empty.
            let is_empty = value.is_null() || value.as_object().is_some_and(Fields::is_empty);
            let is_unsigned = is_empty && self.tag_in.as_ref() == Some(name)
                || self.unsigned.contains(name) && (is_empty || is_too_small_for_words(value));
            rest.extend(is_unsigned.then(|| (name.clone(), value.take())));
            !is_unsigned
        });
        Row { record: Record { id: id.unwrap_or_default(), fields, tags }, rest }
    }
}

/// A number, a time or a UUID. Anything else in an unsigned field fails its record.
fn is_too_small_for_words(value: &Value) -> bool {
    let is_plain = |c: char| c.is_ascii_hexdigit() || "-+:. TZ".contains(c);
    let is_code = |text: &str| text.len() <= LONGEST_UNSIGNED_STRING && text.chars().all(is_plain);
    value.is_number() || value.is_boolean() || value.as_str().is_some_and(is_code)
}
