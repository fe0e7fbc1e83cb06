//! `add`, `upsert` and `update`.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{SIGNED_COLUMNS, records, rows};
use crate::memory::record::{SECOND_TAG_FIELD, TAG_FIELD};
use crate::memory::stores::{Call, Writing, split_query, to_bytes};
use crate::memory::{Denial, Fields, Record};

pub struct Put {
    /// The request without its signed columns.
    rest: Fields,
    /// A null in the metadata removes that key.
    changes: Vec<Record>,
    creates: bool,
    merges: bool,
    lookup_path: String,
}

impl Put {
    pub fn new(call: &Call, action: &str) -> Result<Self, Denial> {
        let mut rest = call.json()?;
        let embeddings = rest.remove("embeddings").unwrap_or_default();
        let rows = rows(&mut rest).ok_or(Denial::Invalid(
            "ids, documents, uris and metadatas must be lists of one length",
        ))?;
        rest.insert("embeddings".into(), embeddings);
        let mut changes: Vec<Record> = rows.into_iter().map(|row| row.record).collect();
        let mut ids = HashSet::new();
        if !changes.iter().all(|change| ids.insert(&change.id)) {
            return Err(Denial::Invalid("an id comes twice"));
        }
        let metadatas =
            changes.iter_mut().filter_map(|it| it.fields.get_mut("metadata")?.as_object_mut());
        metadatas.flatten().try_for_each(as_chroma_stores_it)?;
        let lookup_path =
            format!("{}get", split_query(&call.path).0.strip_suffix(action).unwrap_or_default());
        Ok(Self {
            rest,
            changes,
            creates: action != "update",
            merges: action != "add",
            lookup_path,
        })
    }
}

fn as_chroma_stores_it((key, value): (&String, &mut Value)) -> Result<(), Denial> {
    let to_float = |value: &mut Value| _ = value.as_f64().map(|float| *value = float.into());
    let is_float = |value: &Value| value.is_number() && !value.is_i64();
    match value {
        // These don't come back as they were written.
        _ if key.starts_with("chroma:") => {
            return Err(Denial::Invalid("a metadata key can't start with chroma:"));
        }
        Value::Object(_) => return Err(Denial::Invalid("metadata can't hold an object")),
        Value::Array(items) if items.is_empty() => {
            return Err(Denial::Invalid("metadata can't hold an empty list"));
        }
        Value::Array(items) if items.iter().any(is_float) => items.iter_mut().for_each(to_float),
        number if is_float(number) => to_float(number),
        _ => {}
    }
    Ok(())
}

fn metadata(fields: &Fields) -> Fields {
    fields.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default()
}

impl Writing for Put {
    fn written(&self) -> Vec<Value> {
        self.changes.iter().map(|change| json!([change.id, change.fields])).collect()
    }

    fn lookup(&self) -> Option<Call> {
        let body = json!({"ids": self.ids(&[]), "include": SIGNED_COLUMNS});
        Some(Call::new("POST", self.lookup_path.clone(), &body))
    }

    fn stored(&self, reply: &[u8]) -> Result<Vec<Record>, Denial> {
        serde_json::from_slice(reply).ok().and_then(records).ok_or(Denial::StoreBroken)
    }

    fn ids(&self, _: &[Record]) -> Vec<String> {
        self.changes.iter().map(|change| change.id.clone()).collect()
    }

    fn outcome(&self, index: usize, stored: Option<&Fields>) -> Option<Fields> {
        let applies = if stored.is_some() { self.merges } else { self.creates };
        let change = &self.changes.get(index).filter(|_| applies)?.fields;
        let mut fields = stored.cloned().unwrap_or_default();
        let mut merged = metadata(&fields);
        merged.extend(metadata(change));
        merged.retain(|_, value| !value.is_null());
        fields.extend(change.clone());
        fields.remove("metadata");
        fields.extend((!merged.is_empty()).then(|| ("metadata".into(), merged.into())));
        Some(fields)
    }

    /// Unchanged fields are sent too, so that if two proxies race, one's record wins whole.
    /// Floats are the exception, since each writing moves them.
    fn request(&self, signed: Vec<Option<Record>>) -> Vec<u8> {
        let has_no_float =
            |value: &Value| !value.is_f64() && !value.get(0).is_some_and(Value::is_f64);
        let (mut documents, mut uris, mut metadatas) = (Vec::new(), Vec::new(), Vec::new());
        for (change, signed) in self.changes.iter().zip(&signed) {
            let mut sent = Fields::new();
            if let Some(record) = signed {
                sent.extend(metadata(&record.fields).into_iter().filter(|it| has_no_float(&it.1)));
                sent.insert(TAG_FIELD.into(), json!(record.tags.first()));
                sent.extend(self.merges.then(|| (SECOND_TAG_FIELD.into(), Value::Null)));
            }
            sent.extend(metadata(&change.fields));
            let fields = &signed.as_ref().unwrap_or(change).fields;
            documents.push(fields.get("document"));
            uris.push(fields.get("uri"));
            metadatas.push((!sent.is_empty()).then_some(sent));
        }
        let columns = [json!(documents), json!(uris), json!(metadatas)];
        let mut body = self.rest.clone();
        body.insert("ids".into(), json!(self.ids(&[])));
        body.extend(SIGNED_COLUMNS.map(String::from).into_iter().zip(columns));
        to_bytes(&body)
    }
}
