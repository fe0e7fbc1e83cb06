//! `get` and `query`.

use std::collections::BTreeMap;
use std::mem;

use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{SIGNED_COLUMNS, rows};
use crate::memory::stores::{Call, Page, Reading, Row, count, given, into_array, to_bytes};
use crate::memory::{Denial, Fields};

const DEFAULT_RESULTS: usize = 10;
const COLUMNS: [&str; 6] = ["ids", "embeddings", "documents", "uris", "metadatas", "distances"];

pub struct Get {
    /// Unparsed, since reading and writing a vector takes longer than verifying.
    body: BTreeMap<String, Box<RawValue>>,
    page: Page,
    /// The number of vectors in a query, whose reply has a table for each.
    queries: Option<usize>,
    include: Vec<String>,
}

impl Get {
    pub fn new(call: &Call, is_query: bool) -> Result<Self, Denial> {
        let invalid = |_| Denial::Invalid("expected a JSON object");
        let raw: BTreeMap<String, Box<RawValue>> =
            serde_json::from_slice(&call.body).map_err(invalid)?;
        let parse =
            |name: &str| Some((name.into(), serde_json::from_str(raw.get(name)?.get()).ok()?));
        let body: Fields =
            ["include", "n_results", "offset", "limit"].into_iter().filter_map(parse).collect();
        let include = match given(&body, "include") {
            Some(names) => serde_json::from_value(names.clone())
                .map_err(|_| Denial::Invalid("include must be a list of names"))?,
            None => {
                let names =
                    ["documents", "metadatas"].into_iter().chain(is_query.then_some("distances"));
                names.map(String::from).collect()
            }
        };
        let (page, queries) = if is_query {
            let vectors = raw
                .get("query_embeddings")
                .and_then(|it| serde_json::from_str::<Vec<IgnoredAny>>(it.get()).ok());
            let queries = vectors.ok_or(Denial::Invalid("query_embeddings must be a list"))?.len();
            let limit = count(given(&body, "n_results"))?.or(Some(DEFAULT_RESULTS));
            (Page { offset: 0, limit }, Some(queries))
        } else {
            let offset = count(given(&body, "offset"))?.unwrap_or(0);
            (Page { offset, limit: count(given(&body, "limit"))? }, None)
        };
        Ok(Self { body: raw, page, queries, include })
    }
}

impl Reading for Get {
    fn pages(&self) -> Vec<Page> {
        vec![self.page; self.queries.unwrap_or(1)]
    }

    fn is_search(&self) -> bool {
        self.queries.is_some()
    }

    fn request(&self, pages: &[Page]) -> Vec<u8> {
        let mut include: Vec<&str> =
            self.include.iter().map(String::as_str).chain(SIGNED_COLUMNS).collect();
        include.sort_unstable();
        include.dedup();
        let page = pages.iter().max_by_key(|page| page.limit).unwrap_or(&self.page);
        let changes = match self.queries {
            Some(_) => vec![("n_results", json!(page.limit))],
            None => vec![("offset", json!(page.offset)), ("limit", json!(page.limit))],
        };
        let changes = changes.into_iter().chain([("include", json!(include))]);
        let mut body = self.body.clone();
        body.extend(
            changes.filter_map(|(name, value)| Some((name.into(), to_raw_value(&value).ok()?))),
        );
        to_bytes(&body)
    }

    fn rows(&mut self, reply: &[u8]) -> Option<Vec<Vec<Row>>> {
        let mut reply: Fields = serde_json::from_slice(reply).ok()?;
        let Some(queries) = self.queries else { return Some(vec![rows(&mut reply)?]) };
        let mut tables = vec![Fields::new(); queries];
        for name in COLUMNS {
            let columns = reply.remove(name).and_then(into_array).unwrap_or_default();
            tables
                .iter_mut()
                .zip(columns)
                .for_each(|(table, column)| _ = table.insert(name.into(), column));
        }
        tables.iter_mut().map(rows).collect()
    }

    fn reply(&mut self, mut lists: Vec<Vec<Row>>, _: Option<Row>) -> Result<Vec<u8>, Denial> {
        // Chroma keeps a URI in the metadata, which is then empty rather than absent.
        for row in lists.iter_mut().flatten().filter(|row| row.record.fields.contains_key("uri")) {
            row.record.fields.entry("metadata").or_insert_with(|| json!({}));
        }
        let mut reply = Fields::from_iter([("include".into(), json!(self.include))]);
        for name in COLUMNS.into_iter().filter(|&name| name != "distances" || self.is_search()) {
            let cell = |row: &mut Row| match name {
                "ids" => mem::take(&mut row.record.id).into(),
                "distances" | "embeddings" => row.rest.remove(name).unwrap_or_default(),
                _ => row.record.fields.remove(name.trim_end_matches('s')).unwrap_or_default(),
            };
            let mut columns =
                lists.iter_mut().map(|rows| rows.iter_mut().map(cell).collect::<Value>());
            let value = match self.queries {
                _ if name != "ids" && !self.include.iter().any(|it| it == name) => Value::Null,
                Some(_) => columns.collect(),
                None => columns.next().unwrap_or_default(),
            };
            reply.insert(name.into(), value);
        }
        Ok(to_bytes(&reply))
    }
}
