//! The pools behind the handles of one conversation.

use std::collections::HashMap;

use serde_json::Value;
use toolgate_core::memory::handles::{Pool, expand, find_handles};
use toolgate_core::memory::{Record, Verified};
use toolgate_core::vote::VoteSettings;

use crate::server::ApiError;
use crate::voting::Voter;

const EXPIRED: &str = "[this memory has expired]";
const MOST_POOLS: usize = 256;

pub struct Memories {
    /// Each record once, in order of first retrieval. They are dealt together, or a record that
    /// was retrieved twice could reach two runs.
    pub pool: Vec<Verified>,
    /// Each pool by its id, with the index in `pool` of each of its records.
    retrievals: HashMap<String, (Pool, Vec<usize>)>,
}

impl Memories {
    pub async fn gather(voter: &Voter, request: &[u8], tenant: &str) -> Result<Self, ApiError> {
        let mut ids: Vec<&str> = Vec::new();
        for (_, handle) in find_handles(request) {
            if !ids.contains(&handle.pool) {
                ids.push(handle.pool);
            }
            if ids.len() > MOST_POOLS {
                return Err(ApiError::Invalid(format!(
                    "it holds handles of over {MOST_POOLS} retrievals"
                )));
            }
        }
        let (mut all, mut retrievals) = (Vec::new(), HashMap::new());
        let mut places: HashMap<(String, String), usize> = HashMap::new();
        for id in ids {
            let Some(mut pool) = voter.pools.fetch(id, tenant).await? else { continue };
            let place = |verified: Verified| {
                let place = places
                    .entry((pool.collection.clone(), verified.record.identity()))
                    .or_insert(all.len());
                // The later version stands in for both.
                match all.get_mut(*place) {
                    Some(earlier) => *earlier = verified,
                    None => all.push(verified),
                }
                *place
            };
            let verified =
                voter.verified(tenant, &pool.collection, std::mem::take(&mut pool.records));
            let mut indices: Vec<usize> = verified.into_iter().map(place).collect();
            indices.dedup();
            retrievals.insert(id.to_owned(), (pool, indices));
        }
        Ok(Self { pool: all, retrievals })
    }

    /// With more than one pool's worth of records, a sample keeps its share of them.
    pub fn scaled(&self, vote: &VoteSettings) -> VoteSettings {
        VoteSettings {
            sample: vote.sample.max(vote.sample * self.pool.len() / vote.pool),
            ..vote.clone()
        }
    }

    /// `request` as the run that reads `group` sees it.
    pub fn fill(&self, request: &Value, group: &[usize]) -> Value {
        let own = |indices: &[usize]| -> Vec<&Record> {
            let own = indices.iter().filter(|index| group.binary_search(index).is_ok());
            own.map(|&index| &self.pool[index].record).collect()
        };
        let groups: HashMap<&str, _> = self
            .retrievals
            .iter()
            .map(|(id, (pool, indices))| (id.as_str(), (pool, own(indices))))
            .collect();
        let mut filled = request.clone();
        let mut waiting = vec![&mut filled];
        while let Some(value) = waiting.pop() {
            match value {
                Value::String(text) => {
                    *text = expand(text, |handle| {
                        groups
                            .get(handle.pool)
                            .map_or(EXPIRED.into(), |(pool, records)| pool.text(handle, records))
                    });
                }
                Value::Array(items) => waiting.extend(items),
                Value::Object(fields) => waiting.extend(fields.values_mut()),
                _ => {}
            }
        }
        filled
    }
}
