//! Reads and writes through a mapping. A write always holds whole records.

use serde_json::{Value, json};

use super::message::Message;
use super::{Endpoint, Mapping};
use crate::memory::record::{TAG_FIELD, take_tags};
use crate::memory::stores::{
    Page, Reading, Row, Writing, count, into_array, into_object, take_words, to_bytes,
};
use crate::memory::{Denial, Fields, Record};

pub struct Insert {
    body: Value,
    tag_in: Option<String>,
    is_mcp: bool,
    /// Each with its place in the body.
    rows: Vec<(String, Row)>,
}

impl Insert {
    pub fn new(mapping: &Mapping, endpoint: &Endpoint, mut body: Value) -> Result<Self, Denial> {
        let items = |place: String| match body.pointer(&place) {
            Some(Value::Array(items)) => {
                (0..items.len()).map(|index| format!("{place}/{index}")).collect()
            }
            _ => vec![place],
        };
        let places: Vec<String> =
            endpoint.places(&endpoint.records, &body).into_iter().flat_map(items).collect();
        let is_found = !places.is_empty() || endpoint.records.query(&body).first().is_some();
        let row = |place: String| {
            let record = body.pointer_mut(&place).filter(|it| it.is_object())?.take();
            let holder = mapping.tag_in.as_ref().and_then(|name| record.get(name));
            holder
                .is_none_or(|it| it.is_object() || it.is_null())
                .then(|| (place, mapping.row(record)))
        };
        let rows: Option<Vec<_>> = places.into_iter().map(row).collect();
        let rows = rows
            .filter(|_| is_found)
            .ok_or(Denial::Invalid("the records are not objects where the mapping has them"))?;
        Ok(Self { body, tag_in: mapping.tag_in.clone(), is_mcp: endpoint.tool.is_some(), rows })
    }
}

fn joined(Row { record, mut rest }: Row) -> Fields {
    rest.extend(record.fields);
    rest
}

impl Writing for Insert {
    fn written(&self) -> Vec<Value> {
        self.rows.iter().map(|(_, row)| json!(row.record.fields)).collect()
    }

    fn ids(&self, _: &[Record]) -> Vec<String> {
        self.rows.iter().map(|(_, row)| row.record.id.clone()).collect()
    }

    fn outcome(&self, index: usize, _: Option<&Fields>) -> Option<Fields> {
        Some(self.rows.get(index)?.1.record.fields.clone())
    }

    fn request(&self, signed: Vec<Option<Record>>) -> Vec<u8> {
        let mut body = self.body.clone();
        for ((place, row), record) in self.rows.iter().zip(signed.into_iter().flatten()) {
            let tag = (TAG_FIELD.to_owned(), json!(record.tags.first()));
            let mut fields = joined(Row { record, rest: row.rest.clone() });
            match &self.tag_in {
                Some(name) => {
                    let mut holder = fields.remove(name).and_then(into_object).unwrap_or_default();
                    holder.extend([tag]);
                    fields.insert(name.clone(), holder.into());
                }
                None => fields.extend([tag]),
            }
            if let Some(slot) = body.pointer_mut(place) {
                *slot = fields.into();
            }
        }
        to_bytes(&body)
    }

    fn is_mapped(&self) -> bool {
        true
    }

    /// Many stores echo what was written.
    fn reply(&self, reply: Vec<u8>) -> Vec<u8> {
        fn remove_tags(value: &mut Value) -> usize {
            match value {
                Value::Array(items) => items.iter_mut().map(remove_tags).sum(),
                Value::Object(fields) => {
                    take_tags(fields).len() + fields.values_mut().map(remove_tags).sum::<usize>()
                }
                _ => 0,
            }
        }
        let Some(mut message) = Message::parse(&reply, self.is_mcp) else { return reply };
        if remove_tags(&mut message.content) > 0 { message.to_bytes() } else { reply }
    }
}

pub struct Search {
    mapping: Mapping,
    endpoint: Endpoint,
    body: Value,
    /// Where the request has its limit, and its value.
    limit: Option<(String, usize)>,
    /// The store's reply without its records, and where their list goes.
    message: Message,
    place: Option<String>,
}

impl Search {
    pub fn new(mapping: &Mapping, endpoint: Endpoint, body: Value) -> Result<Self, Denial> {
        let place = endpoint.limit.as_ref().and_then(|path| endpoint.places(path, &body).pop());
        let value =
            count(place.as_ref().and_then(|place| body.pointer(place)).filter(|it| !it.is_null()))?;
        Ok(Self {
            mapping: mapping.clone(),
            endpoint,
            body,
            limit: place.zip(value),
            message: Message::default(),
            place: None,
        })
    }
}

impl Reading for Search {
    fn pages(&self) -> Vec<Page> {
        vec![Page { offset: 0, limit: self.limit.as_ref().map(|limit| limit.1) }]
    }

    fn is_search(&self) -> bool {
        true
    }

    fn request(&self, pages: &[Page]) -> Vec<u8> {
        let mut body = self.body.clone();
        if let Some(slot) = self.limit.as_ref().and_then(|limit| body.pointer_mut(&limit.0)) {
            *slot = json!(pages.first().and_then(|page| page.limit));
        }
        if body.is_null() { Vec::new() } else { to_bytes(&body) }
    }

    fn rows(&mut self, reply: &[u8]) -> Option<Vec<Vec<Row>>> {
        let is_mcp = self.endpoint.tool.is_some();
        (self.message, self.place) = (Message::parse(reply, is_mcp)?, None);
        if is_mcp && self.message.is_bare() {
            return Some(vec![Vec::new()]);
        }
        let found = self.endpoint.records.query_located(&self.message.content);
        let place = found.exactly_one().ok()?.location().to_json_pointer();
        let records = into_array(self.message.content.pointer_mut(&place)?.take())?;
        self.place = Some(place);
        Some(vec![records.into_iter().map(|record| self.mapping.row(record)).collect()])
    }

    fn other_text(&mut self, removes: bool) -> Option<String> {
        take_words(&mut self.message.content, removes).then(|| self.message.content.to_string())
    }

    fn reply(&mut self, lists: Vec<Vec<Row>>, _: Option<Row>) -> Result<Vec<u8>, Denial> {
        if let Some(slot) = self.place.as_ref().and_then(|it| self.message.content.pointer_mut(it))
        {
            *slot = lists.into_iter().flatten().map(joined).collect();
        }
        Ok(self.message.to_bytes())
    }
}
