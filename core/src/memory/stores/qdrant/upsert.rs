//! Upserts, alone or in a batch. They replace a point whole, so what was stored doesn't matter.

use serde_json::{Value, json};

use super::id_text;
use crate::memory::record::{TAG_FIELD, take_tags};
use crate::memory::stores::{Call, Writing, given, to_bytes};
use crate::memory::{Denial, Fields, Record};

const MALFORMED: Denial =
    Denial::Invalid("expected points or a batch, with an id and at most one payload for each");

pub struct Upsert {
    body: Fields,
    is_batch: bool,
    records: Vec<Record>,
}

impl Upsert {
    pub fn new(call: &Call) -> Result<Self, Denial> {
        let (mut body, is_batch, mut records) = (call.json()?, call.method == "POST", Vec::new());
        for_each_point(&mut body, is_batch, &mut |id, payload| {
            take_tags(payload);
            records.push(Record { id, fields: payload.clone(), tags: Vec::new() });
        })?;
        Ok(Self { body, is_batch, records })
    }
}

fn for_each_point(
    body: &mut Fields,
    is_batch: bool,
    visit: &mut impl FnMut(String, &mut Fields),
) -> Result<(), Denial> {
    if !is_batch {
        return for_each_upserted(body, visit).ok_or(MALFORMED);
    }
    for operation in body.get_mut("operations").and_then(Value::as_array_mut).ok_or(MALFORMED)? {
        for (kind, body) in operation.as_object_mut().ok_or(MALFORMED)? {
            match kind.as_str() {
                "upsert" => body
                    .as_object_mut()
                    .and_then(|it| for_each_upserted(it, visit))
                    .ok_or(MALFORMED)?,
                "delete" | "update_vectors" | "delete_vectors" => {}
                _ => {
                    return Err(Denial::Invalid(
                        "a batch can't edit payloads; send each edit alone",
                    ));
                }
            }
        }
    }
    Ok(())
}

fn for_each_upserted(body: &mut Fields, visit: &mut impl FnMut(String, &mut Fields)) -> Option<()> {
    let mut point = |id: &Value, payload: &mut Value| {
        if payload.is_null() {
            *payload = json!({});
        }
        visit(id_text(id)?, payload.as_object_mut()?);
        Some(())
    };
    match (given(body, "points").is_some(), given(body, "batch").is_some()) {
        (true, false) => body.get_mut("points")?.as_array_mut()?.iter_mut().try_for_each(|it| {
            let id = it.get("id")?.clone();
            point(&id, it.as_object_mut()?.entry("payload").or_insert(Value::Null))
        }),
        (false, true) => {
            let batch = body.get_mut("batch")?.as_object_mut()?;
            let ids = batch.get("ids")?.as_array()?.clone();
            if given(batch, "payloads").is_none() {
                batch.insert("payloads".into(), vec![Value::Null; ids.len()].into());
            }
            let payloads =
                batch.get_mut("payloads")?.as_array_mut().filter(|it| it.len() == ids.len())?;
            ids.iter().zip(payloads).try_for_each(|(id, payload)| point(id, payload))
        }
        _ => None,
    }
}

impl Writing for Upsert {
    fn written(&self) -> Vec<Value> {
        self.records.iter().map(|record| json!(record.fields)).collect()
    }

    fn ids(&self, _: &[Record]) -> Vec<String> {
        self.records.iter().map(|record| record.id.clone()).collect()
    }

    fn outcome(&self, index: usize, _: Option<&Fields>) -> Option<Fields> {
        Some(self.records.get(index)?.fields.clone())
    }

    fn request(&self, signed: Vec<Option<Record>>) -> Vec<u8> {
        let (mut body, mut signed) = (self.body.clone(), signed.into_iter());
        // The same walk succeeded in `new`.
        let _ = for_each_point(&mut body, self.is_batch, &mut |_, payload| {
            payload.extend(
                signed.next().flatten().map(|it| (TAG_FIELD.into(), json!(it.tags.first()))),
            );
        });
        to_bytes(&body)
    }
}
