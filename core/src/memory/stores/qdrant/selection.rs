//! Qdrant's paths into a payload, such as `a.b` and `a[].b`, and what `with_payload` selects.

use serde::Deserialize;
use serde_json::Value;

use crate::memory::{Denial, Fields};

/// The names along a path. `[]` adds nothing, since a path goes through any list that it meets.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Path(pub Vec<String>);

impl TryFrom<String> for Path {
    type Error = Denial;

    fn try_from(text: String) -> Result<Self, Denial> {
        let names: Vec<String> =
            text.split('.').map(|name| name.trim_end_matches("[]").into()).collect();
        let is_plain = names.iter().all(|name| !name.is_empty() && !name.contains(['[', '"']));
        if is_plain { Ok(Self(names)) } else { Err(UNSUPPORTED) }
    }
}

pub const UNSUPPORTED: Denial =
    Denial::Invalid("a payload path must be names and dots, with no index or quotes");

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum Selection {
    All(bool),
    Only(Vec<Path>),
    Include { include: Vec<Path> },
    Exclude { exclude: Vec<Path> },
}

impl Selection {
    pub fn apply(&self, mut payload: Fields) -> Value {
        match self {
            Self::All(false) => return Value::Null,
            Self::All(true) => {}
            Self::Only(paths) | Self::Include { include: paths } => {
                select(&mut payload, paths, true)
            }
            Self::Exclude { exclude } => select(&mut payload, exclude, false),
        }
        payload.into()
    }
}

/// Keeps only what `paths` lead to, or removes just that.
pub fn select(fields: &mut Fields, paths: &[Path], keeps: bool) {
    select_below(fields, &paths.iter().map(|path| path.0.as_slice()).collect::<Vec<_>>(), keeps);
}

fn select_below(fields: &mut Fields, paths: &[&[String]], keeps: bool) {
    fields.retain(|name, value| {
        let below: Vec<&[String]> =
            paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(name))).collect();
        if below.is_empty() {
            return !keeps;
        } else if below.iter().any(|path| path.is_empty()) {
            return keeps;
        }
        match value {
            Value::Object(inner) => select_below(inner, &below, keeps),
            Value::Array(items) => {
                items
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|inner| select_below(inner, &below, keeps));
            }
            _ => return !keeps,
        }
        true
    });
}
