//! `POST /v1/memory/answer`: a question and signed records in, and a certified answer out.

use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_core::memory::Fields;
use toolgate_core::memory::stores::store;
use toolgate_core::protocol::Protocol;
use toolgate_core::vote::{Quota, VoteSettings};

use super::relay::{Api, OpenAi};
use super::{LLM, Voter};
use crate::endpoint::RemoteFailure;
use crate::server::ApiError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    question: String,
    /// The store whose form the records have.
    protocol: Protocol,
    #[serde(default)]
    collection: String,
    /// Best first.
    records: Vec<Value>,
    /// Settings that differ from the backend's.
    #[serde(default)]
    vote: Fields,
}

impl Voter {
    pub async fn answer(&self, query: Query, tenant: &str) -> Result<Value, ApiError> {
        let invalid = |problem: &str| ApiError::Invalid(problem.into());
        let llm = self
            .llm
            .as_ref()
            .ok_or_else(|| ApiError::Unanswerable("this needs --llm-model".into()))?;
        let store = store(query.protocol, &self.settings);
        let store = store
            .ok_or_else(|| invalid("protocol must be chroma, qdrant, or memory with a mapping"))?;
        let collection = store
            .collection(&query.collection)
            .ok_or_else(|| invalid("collection must be its id"))?;
        let vote = self.vote_with(query.vote).map_err(|error| invalid(&error.to_string()))?;

        let given = query.records.len();
        let records = query.records.into_iter().filter_map(|record| store.record(record)).collect();
        let mut pool = self.verified(tenant, &collection, records);
        let unverified = given - pool.len();
        let mut quota = Quota::new(&vote);
        pool.retain(|verified| quota.admits(verified));
        pool.truncate(vote.pool);

        let run = async |group: Vec<usize>| {
            let notes: Vec<String> =
                group.iter().map(|&index| note(&pool[index].record.fields)).collect();
            let message = json!({"role": "user", "content": prompt(&notes, &query.question)});
            let reply = llm.post(&json!({"model": llm.model, "messages": [message]})).await?;
            OpenAi
                .ballot(&reply)
                .ok_or_else(|| RemoteFailure::new(LLM, "did not reply with a message"))
        };
        let outcome = self.hold(&query.question, &pool, &vote, run).await?;
        Ok(json!({
            "answer": outcome.winner.as_ref().map(|ballot| &ballot.text),
            "abstention": outcome.winner.is_none().then(|| outcome.abstention()),
            "unverified": unverified,
            "certificate": outcome.certificate,
        }))
    }

    fn vote_with(&self, changes: Fields) -> anyhow::Result<VoteSettings> {
        let mut settings: Fields = serde_json::from_value(json!(self.vote))?;
        settings.extend(changes);
        let vote: VoteSettings = serde_json::from_value(settings.into())?;
        vote.check()?;
        Ok(vote)
    }
}

/// A record on one line, so that it can't pose as several.
fn note(fields: &Fields) -> String {
    match fields.values().collect::<Vec<_>>()[..] {
        [Value::String(text)] => text.split_whitespace().collect::<Vec<_>>().join(" "),
        _ => json!(fields).to_string(),
    }
}

fn prompt(notes: &[String], question: &str) -> String {
    format!(
        "Notes:\n- {}\n\nAnswer briefly, from the notes alone. \
         If they don't hold the answer, say \"unanswerable\".\nQuestion: {question}",
        notes.join("\n- ")
    )
}
