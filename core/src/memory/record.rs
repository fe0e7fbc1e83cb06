//! A record as any store holds it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::tag::Claims;

/// Where the filter keeps its tag.
pub(super) const TAG_FIELD: &str = "toolgate_tag";
/// Where the commands keep theirs, so that they can't overwrite the tag of a newer write.
pub(super) const SECOND_TAG_FIELD: &str = "toolgate_tag_2";

pub type Fields = Map<String, Value>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// All that an agent can read back but the id and the vector.
    pub fields: Fields,
    pub tags: Vec<String>,
}

impl Record {
    /// What a copy of it has in common with it. Some stores choose ids, which are then not signed.
    pub fn identity(&self) -> String {
        /// Numbers are left out, since a copy could respell them.
        fn strings(value: &Value) -> String {
            match value {
                Value::String(text) => text.clone(),
                Value::Array(items) => items.iter().map(strings).collect(),
                Value::Object(fields) => fields.values().map(strings).collect(),
                _ => String::new(),
            }
        }
        if self.id.is_empty() {
            self.fields.values().map(strings).collect()
        } else {
            self.id.clone()
        }
    }
}

/// Only a [`super::Notary`] makes one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Verified {
    pub record: Record,
    pub claims: Claims,
}

/// A string as it is, and anything else as JSON.
pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Takes the tags out of the object that holds them.
pub(super) fn take_tags(holder: &mut Fields) -> Vec<String> {
    let text = |tag| if let Value::String(text) = tag { text } else { String::new() };
    [TAG_FIELD, SECOND_TAG_FIELD].iter().filter_map(|&name| holder.remove(name)).map(text).collect()
}
