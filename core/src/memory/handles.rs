//! Under a vote, an agent gets handles in place of records, and the backend fills them in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::text_of;
use super::{Fields, Record, Verified};
use crate::vote::{VoteSettings, units};

pub const POOLS_PATH: &str = "/v1/memory/pools";
const PREFIX: &str = "toolgate-memory-";
/// The hex digits of each part of a handle.
pub const POOL_DIGITS: usize = 32;
const SLOT_DIGITS: usize = 6;
const FIELD_DIGITS: usize = 2;
const MOST_PATHS: usize = 255;
/// An agent's code expects these even of a pool with one record.
const USUAL_FIELDS: [&str; 7] =
    ["content", "data", "document", "memory", "page_content", "text", "uri"];
/// What a handle becomes where a run has no text for it. Some APIs refuse an empty string.
const NOTHING: &str = "-";

/// The records that one retrieval found, best first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pool {
    pub tenant: String,
    pub collection: String,
    /// With their tags, since the backend verifies them again.
    pub records: Vec<Record>,
    /// How many records the agent got.
    slots: usize,
    /// The fields that have handles.
    paths: Vec<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Handle<'a> {
    pub pool: &'a str,
    slot: usize,
    /// 0 is the id, and the paths follow.
    field: usize,
}

impl Pool {
    pub fn new(
        tenant: &str,
        collection: &str,
        pool: &[Verified],
        slots: usize,
        vote: &VoteSettings,
    ) -> Self {
        let records = pool.iter().map(|verified| verified.record.clone()).collect();
        Self {
            tenant: tenant.into(),
            collection: collection.into(),
            records,
            slots,
            paths: common_paths(pool, vote),
        }
    }

    /// What the agent gets in place of `real`.
    pub(super) fn stand_in(
        &self,
        pool: &str,
        slot: usize,
        real: &Record,
        vote: &VoteSettings,
    ) -> Record {
        let mut fields = Fields::new();
        for (field, path) in (1..).zip(&self.paths) {
            let is_plain = vote.plain_fields.contains(&path.join("."));
            let handle = || Some(Handle { pool, slot, field }.to_string().into());
            if let Some(value) = if is_plain { find(&real.fields, path).cloned() } else { handle() }
            {
                insert(&mut fields, path, value);
            }
        }
        Record { id: Handle { pool, slot, field: 0 }.to_string(), fields, tags: Vec::new() }
    }

    /// The text for `handle` in a run that reads `group`. A slot holds several records if it must.
    pub fn text(&self, handle: Handle, group: &[&Record]) -> String {
        let text = |record: &&Record| match handle.field.checked_sub(1) {
            None => Some(record.id.clone()),
            Some(index) => find(&record.fields, self.paths.get(index)?).map(text_of),
        };
        let own = group.iter().skip(handle.slot).step_by(self.slots.max(1));
        let text = own.filter_map(text).collect::<Vec<_>>().join("\n");
        if text.trim().is_empty() { NOTHING.into() } else { text }
    }
}

/// A field's name reaches every run, so it must come from more units than can be poisoned.
fn common_paths(pool: &[Verified], vote: &VoteSettings) -> Vec<Vec<String>> {
    fn leaves(fields: &Fields, above: &[String], found: &mut Vec<Vec<String>>) {
        for (name, value) in fields {
            let path = [above, std::slice::from_ref(name)].concat();
            match value {
                Value::Object(inner) => leaves(inner, &path, found),
                _ => found.push(path),
            }
        }
    }
    let units = units(pool, vote);
    let mut holders: BTreeMap<Vec<String>, BTreeSet<Option<usize>>> = BTreeMap::new();
    for (verified, unit) in pool.iter().zip(&units) {
        let mut paths = Vec::new();
        leaves(&verified.record.fields, &[], &mut paths);
        paths.into_iter().for_each(|path| _ = holders.entry(path).or_default().insert(*unit));
    }
    let is_safe =
        |units: &BTreeSet<Option<usize>>| units.len() > vote.poisoned || units.contains(&None);
    let is_known = |path: &[String]| {
        let path = path.join(".");
        USUAL_FIELDS.contains(&path.as_str())
            || vote.known_fields.contains(&path)
            || vote.plain_fields.contains(&path)
    };
    let common = holders.into_iter().filter(|(path, units)| is_safe(units) || is_known(path));
    common.map(|(path, _)| path).take(MOST_PATHS).collect()
}

fn find<'a>(fields: &'a Fields, path: &[String]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(fields.get(first)?, |value, name| value.get(name))
}

fn insert(fields: &mut Fields, path: &[String], value: Value) {
    match path {
        [] => {}
        [name] => _ = fields.insert(name.clone(), value),
        [name, rest @ ..] => {
            if let Value::Object(inner) = fields.entry(name).or_insert_with(|| Fields::new().into())
            {
                insert(inner, rest, value);
            }
        }
    }
}

/// Only letters, digits and hyphens, which no template or encoder changes.
impl fmt::Display for Handle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}{:0SLOT_DIGITS$x}{:0FIELD_DIGITS$x}", self.pool, self.slot, self.field)
    }
}

const HANDLE_DIGITS: usize = POOL_DIGITS + SLOT_DIGITS + FIELD_DIGITS;

/// Each handle in `text`, and where it starts.
pub fn find_handles(text: &[u8]) -> impl Iterator<Item = (usize, Handle<'_>)> {
    memchr::memmem::find_iter(text, PREFIX).filter_map(|at| {
        let digits = text.get(at + PREFIX.len()..)?.get(..HANDLE_DIGITS)?;
        let digits =
            str::from_utf8(digits).ok().filter(|_| digits.iter().all(u8::is_ascii_hexdigit))?;
        let (pool, rest) = digits.split_at_checked(POOL_DIGITS)?;
        let (slot, field) = rest.split_at_checked(SLOT_DIGITS)?;
        let number = |digits| usize::from_str_radix(digits, 16).ok();
        Some((at, Handle { pool, slot: number(slot)?, field: number(field)? }))
    })
}

/// `text` with each handle replaced.
pub fn expand(text: &str, mut replacement: impl FnMut(Handle) -> String) -> String {
    let (mut expanded, mut done) = (String::new(), 0);
    for (at, handle) in find_handles(text.as_bytes()) {
        expanded.extend([text.get(done..at).unwrap_or_default(), &replacement(handle)]);
        done = at + PREFIX.len() + HANDLE_DIGITS;
    }
    expanded + text.get(done..).unwrap_or_default()
}
