//! What each store's API means for its records. A new store is one file and one line in [`store`].

mod chroma;
mod mapping;
mod qdrant;

use serde_json::Value;

pub use mapping::Mapping;

use super::{Denial, Fields, MemorySettings, Record};
use crate::protocol::Protocol;

/// The store that a route's protocol names, if it names one.
pub fn store(protocol: Protocol, settings: &MemorySettings) -> Option<&dyn Store> {
    match protocol {
        Protocol::Chroma => Some(&chroma::Chroma),
        Protocol::Qdrant => Some(&qdrant::Qdrant),
        Protocol::Memory => Some(settings.mapping.as_ref()?),
        Protocol::Auto | Protocol::Http | Protocol::Mcp | Protocol::Llm => None,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    pub method: String,
    /// With any query.
    pub path: String,
    pub body: Vec<u8>,
}

pub enum Operation {
    /// It neither returns nor writes records.
    Other,
    Read {
        collection: String,
        reading: Box<dyn Reading>,
    },
    Write {
        collection: String,
        writing: Box<dyn Writing>,
    },
}

pub trait Store {
    /// An endpoint that isn't known to be safe is an error.
    fn open(&self, call: &Call) -> Result<Operation, Denial>;

    /// Whether some body would make this a known endpoint.
    fn may_know(&self, call: &Call) -> bool {
        !matches!(self.open(call), Err(Denial::UnknownEndpoint))
    }

    /// The method and path to use instead. It is asked before the body has come.
    fn reroute(&self, _method: &str, _path: &str) -> Option<(&'static str, String)> {
        None
    }

    /// A record that comes alone, as the answer endpoint takes it.
    fn record(&self, value: Value) -> Option<Record>;

    /// The name under which a collection is signed.
    fn collection(&self, name: &str) -> Option<String> {
        Some(name.into())
    }

    /// `None` if its records can't be listed.
    fn catalogue(&self) -> Option<&dyn Catalogue> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Page {
    pub offset: usize,
    pub limit: Option<usize>,
}

pub struct Row {
    pub record: Record,
    /// What the store adds, such as a distance.
    pub rest: Fields,
}

pub trait Reading {
    /// What the agent asked for in each list of records that it will get.
    fn pages(&self) -> Vec<Page>;
    /// Whether the records are ranked by likeness, so that a vote may take more of them.
    fn is_search(&self) -> bool;
    /// The body that asks for `pages`, with every field that is signed.
    fn request(&self, pages: &[Page]) -> Vec<u8>;
    /// Takes the lists out of the store's reply, and keeps the rest.
    fn rows(&mut self, reply: &[u8]) -> Option<Vec<Vec<Row>>>;
    /// The part of that rest which a writer could have shaped, unless it `removes` it.
    fn other_text(&mut self, _removes: bool) -> Option<String> {
        None
    }
    /// The reply with `lists` in it, and only the fields that were asked for.
    /// `next` is the row after the last list, if it was fetched.
    fn reply(&mut self, lists: Vec<Vec<Row>>, next: Option<Row>) -> Result<Vec<u8>, Denial>;
}

pub trait Writing {
    /// What the writer supplies for each record.
    fn written(&self) -> Vec<Value>;
    /// The request for the stored records that it touches, unless they make no difference.
    fn lookup(&self) -> Option<Call> {
        None
    }
    fn stored(&self, _reply: &[u8]) -> Result<Vec<Record>, Denial> {
        Ok(Vec::new())
    }
    fn ids(&self, stored: &[Record]) -> Vec<String>;
    /// What the store will hold for one of the ids, or `None` if it will ignore the write.
    fn outcome(&self, index: usize, stored: Option<&Fields>) -> Option<Fields>;
    /// Whether the store is known only by a mapping. Its writes never merge, so they need no lock,
    /// but its replies could hold anything.
    fn is_mapped(&self) -> bool {
        false
    }
    /// The body to send. Where a record is `None`, the change goes without a tag.
    fn request(&self, signed: Vec<Option<Record>>) -> Vec<u8>;
    /// What the agent gets for the store's reply.
    fn reply(&self, reply: Vec<u8>) -> Vec<u8> {
        reply
    }
}

/// For the commands that go through a whole store. `root` is the path of a database, or empty.
pub trait Catalogue {
    fn list_collections(&self, root: &str) -> Call;
    /// The name of each, and the name under which it is signed.
    fn collections(&self, reply: Value) -> Option<Vec<(String, String)>>;
    /// `cursor` is null at first.
    fn list_records(&self, root: &str, collection: &str, cursor: &Value, limit: usize) -> Call;
    /// The records, and the next cursor unless they were the last.
    fn records(&self, reply: Value, cursor: &Value) -> Option<(Vec<Record>, Option<Value>)>;
    /// Gives each id its tag, and changes nothing else.
    fn add_tags(&self, root: &str, collection: &str, tags: &[(String, String)]) -> Call;
}

impl Call {
    fn new(method: &str, path: String, body: &Value) -> Self {
        Self {
            method: method.into(),
            path,
            body: if body.is_null() { Vec::new() } else { to_bytes(body) },
        }
    }

    /// As they are spelt. Any other spelling of a known path is thus unknown, and refused.
    fn segments(&self) -> Vec<&str> {
        split_query(&self.path).0.split('/').skip(1).collect()
    }

    fn json(&self) -> Result<Fields, Denial> {
        serde_json::from_slice(&self.body).map_err(|_| Denial::Invalid("expected a JSON object"))
    }
}

/// The path, and the query with its `?`.
fn split_query(target: &str) -> (&str, &str) {
    target.find('?').and_then(|at| target.split_at_checked(at)).unwrap_or((target, ""))
}

/// A name in a path. A store or a proxy could resolve dots and slashes into another endpoint.
fn name_in_path(segment: &str) -> Result<String, Denial> {
    let name = percent_encoding::percent_decode_str(segment).decode_utf8().ok();
    let is_plain =
        |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '#']);
    name.filter(|name| is_plain(name)).map(Into::into).ok_or(Denial::UnknownEndpoint)
}

/// Whether it is as short and plain as an id or a status.
fn is_name(text: &str) -> bool {
    text.len() <= 48
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte))
}

/// Whether any string or key is more than a name. If it `removes` them, none is left.
fn take_words(value: &mut Value, removes: bool) -> bool {
    let any = |found: bool, item: &mut Value| take_words(item, removes) || found;
    match value {
        Value::String(text) if removes && !is_name(text) => text.clear(),
        Value::String(text) => return !is_name(text),
        Value::Array(items) => return items.iter_mut().fold(false, any),
        Value::Object(fields) => {
            fields.retain(|key, _| !removes || is_name(key));
            let has_long_key = !fields.keys().all(|key| is_name(key));
            return fields.values_mut().fold(has_long_key, any);
        }
        _ => {}
    }
    false
}

pub(super) fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    // A JSON value always serialises.
    serde_json::to_vec(value).unwrap_or_default()
}

/// A field that is null counts as absent.
fn given<'a>(body: &'a Fields, name: &str) -> Option<&'a Value> {
    body.get(name).filter(|value| !value.is_null())
}

fn count(value: Option<&Value>) -> Result<Option<usize>, Denial> {
    let count = |value: &Value| value.as_u64().map(|it| usize::try_from(it).unwrap_or(usize::MAX));
    let invalid = Denial::Invalid("a limit or an offset must be a whole number");
    value.map(|value| count(value).ok_or(invalid)).transpose()
}

fn into_array(value: Value) -> Option<Vec<Value>> {
    if let Value::Array(items) = value { Some(items) } else { None }
}

/// Null is an empty object.
fn into_object(value: Value) -> Option<Fields> {
    match value {
        Value::Object(fields) => Some(fields),
        Value::Null => Some(Fields::new()),
        _ => None,
    }
}
