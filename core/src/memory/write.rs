//! A write: each record is scanned, and signed as it will stand in the store.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::stores::{Writing, to_bytes};
use super::visit::{Errand, Visit};
use super::{Denial, Fields, Notary, Record, Unverified, Writer};
use crate::failure::Failure;
use crate::refusal::Refusal;

/// Each one lengthens the tag.
const MOST_WRITERS: usize = 32;

/// Returns the body of the reply.
pub async fn write(
    visit: &Visit,
    collection: &str,
    writing: Box<dyn Writing>,
) -> Result<Vec<u8>, Refusal> {
    let (notary, writer) = (visit.notary(collection)?, visit.writer.clone()?);
    scan(visit, writing.written()).await?;

    if !writing.is_mapped() {
        // Or two writes could each sign a record that lacks the other's change.
        visit.desk.run(Errand::Lock(collection.into())).await;
    }
    let stored = match writing.lookup() {
        Some(lookup) => writing.stored(&visit.ask_store(lookup).await?)?,
        None => Vec::new(),
    };
    let ids = writing.ids(&stored);
    let mut stored: HashMap<String, Record> =
        stored.into_iter().map(|it| (it.id.clone(), it)).collect();

    let signer = Signer { visit, notary, writer, writing: writing.as_ref() };
    let (mut signed, mut merged) = (Vec::new(), Vec::new());
    let (mut size, limit) = (0, visit.case.guard.settings.max_body_bytes);
    for (index, id) in ids.into_iter().enumerate() {
        let before = stored.remove(&id);
        let outcome = signer.sign(index, id, before)?;
        // One payload can be set on thousands of records.
        size += outcome.as_ref().map_or(0, |outcome| to_bytes(&outcome.record.fields).len());
        if size > limit {
            return Err(Failure::TooLarge { limit }.into());
        }
        let mixture = outcome.as_ref().filter(|outcome| outcome.is_mixed);
        merged.push(mixture.map_or(Value::Null, |outcome| json!(outcome.record.fields)));
        signed.push(outcome.map(|outcome| outcome.record));
    }
    // An injection could be split between the old fields and the new.
    scan(visit, merged).await?;

    let count = signed.iter().flatten().count();
    let reply = visit.desk.run(Errand::Forward(writing.request(signed))).await.body;
    visit.case.count("memory_signed", count);
    let reply = writing.reply(reply);
    if writing.is_mapped() {
        visit.scan(String::from_utf8_lossy(&reply).into()).await?;
    }
    Ok(reply)
}

async fn scan(visit: &Visit, records: Vec<Value>) -> Result<(), Refusal> {
    let report = match visit.scan(Value::from(records).to_string()).await {
        Err(Refusal::Flagged(report)) => report,
        other => return other,
    };
    let path = report.findings.first().map_or("", |finding| &finding.place.path);
    let index = path.split(['[', ']']).nth(1).and_then(|index| index.parse().ok()).unwrap_or(0);
    Err(Denial::Injection { number: index + 1, reason: report.reason() }.into())
}

struct Signer<'a> {
    visit: &'a Visit,
    notary: Notary<'a>,
    writer: Writer,
    writing: &'a dyn Writing,
}

struct Outcome {
    record: Record,
    /// Whether it has both stored fields and new ones.
    is_mixed: bool,
}

impl Signer<'_> {
    /// `None` if there is nothing to sign.
    fn sign(
        &self,
        index: usize,
        id: String,
        before: Option<Record>,
    ) -> Result<Option<Outcome>, Denial> {
        let number = index + 1;
        let after = self.writing.outcome(index, before.as_ref().map(|record| &record.fields));
        let is_whole =
            after.is_some() && after == self.writing.outcome(index, Some(&Fields::new()));
        let (mut writers, mut is_mixed) = (BTreeSet::from([self.writer.clone()]), false);
        match before.map(|record| self.notary.verify(record)) {
            Some(Ok(old)) if !is_whole => {
                writers.extend(old.claims.writers);
                is_mixed = after.as_ref() != Some(&old.record.fields);
            }
            // A tag would bless what is planted, and an ignored write would be lost unseen.
            Some(Err(_)) if !is_whole => {
                let is_counting =
                    self.visit.case.guard.settings.memory.unverified == Unverified::Count;
                return if is_counting { Ok(None) } else { Err(Denial::Unverified { number }) };
            }
            _ => {}
        }
        if writers.len() > MOST_WRITERS {
            return Err(Denial::TooManyWriters { number });
        }
        Ok(after.map(|fields| {
            let mut record = Record { id, fields, tags: Vec::new() };
            record.tags.push(self.notary.sign(&record, &writers));
            Outcome { record, is_mixed }
        }))
    }
}
