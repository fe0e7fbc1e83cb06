//! A read: only verified records go back, and as many as the agent asked for.

use std::collections::BTreeMap;

use super::handles::{POOLS_PATH, Pool};
use super::stores::{Call, Page, Reading, Row};
use super::visit::{Errand, Visit};
use super::{Denial, Notary, Unverified, Verified};
use crate::errands::Callout;
use crate::failure::Failure;
use crate::refusal::Refusal;
use crate::vote::{Quota, VoteSettings};
use crate::wire::{deadline, parse_reply};

/// Up to this offset, a page is counted among verified records. That means reading all before it.
const LARGEST_EXACT_OFFSET: usize = 256;
/// The most records that are fetched in addition, to make up for dropped ones.
const MOST_SPARES: usize = 4096;

/// One list of records on its way to the agent.
struct List {
    /// What the agent asked for.
    wanted: Page,
    /// What the store is asked for.
    asked: Page,
    /// How many must pass, counting those before the agent's page.
    needed: Option<usize>,
    rows: Vec<Row>,
    /// Under a vote, the records of `rows`.
    pool: Vec<Verified>,
    dropped: BTreeMap<&'static str, usize>,
}

impl List {
    fn new(wanted: Page, least: usize) -> Self {
        let offset = if wanted.offset > LARGEST_EXACT_OFFSET { wanted.offset } else { 0 };
        let needed =
            wanted.limit.map(|limit| limit.max(least).saturating_add(wanted.offset - offset));
        let asked = Page { offset, limit: needed };
        Self { wanted, asked, needed, rows: Vec::new(), pool: Vec::new(), dropped: BTreeMap::new() }
    }

    /// Keeps what passes. Returns whether to ask again, for more.
    fn fill(&mut self, fetched: Vec<Row>, notary: &Notary, visit: &Visit) -> bool {
        let settings = &visit.case.guard.settings.memory;
        let (fetched_count, mut quota) = (fetched.len(), settings.vote.as_ref().map(Quota::new));
        (self.rows, self.pool, self.dropped) = Default::default();
        for Row { record, rest } in fetched {
            match (notary.verify(record), &mut quota) {
                (Ok(verified), None) => self.rows.push(Row { record: verified.record, rest }),
                (Ok(verified), Some(quota)) => {
                    if quota.admits(&verified) {
                        self.rows.push(Row { record: verified.record.clone(), rest });
                        self.pool.push(verified);
                    }
                }
                (Err((record, rejection)), _) => {
                    *self.dropped.entry(rejection.code()).or_default() += 1;
                    if settings.unverified == Unverified::Count {
                        self.rows.push(Row { record, rest });
                    }
                }
            }
        }
        let (Some(needed), Some(asked)) = (self.needed, self.asked.limit) else { return false };
        let most = needed.saturating_add(MOST_SPARES);
        let is_short = self.rows.len() < needed && fetched_count >= asked && asked < most;
        if is_short {
            self.asked.limit = Some(asked.saturating_mul(4).saturating_add(8).min(most));
        }
        is_short
    }

    /// Cuts out the agent's page. Returns the first row after it.
    fn cut(&mut self) -> Option<Row> {
        let before = self.wanted.offset - self.asked.offset;
        self.pool.truncate(self.needed.unwrap_or(usize::MAX));
        self.pool.drain(..before.min(self.pool.len()));
        self.rows.drain(..before.min(self.rows.len()));
        let end = self.wanted.limit.unwrap_or(usize::MAX).min(self.rows.len());
        self.rows.drain(end..).next()
    }
}

/// `call` is the agent's request. Returns the body of the reply.
pub async fn read(
    visit: &Visit,
    call: Call,
    collection: &str,
    mut reading: Box<dyn Reading>,
) -> Result<Vec<u8>, Refusal> {
    let (notary, vote) =
        (visit.notary(collection)?, visit.case.guard.settings.memory.vote.as_ref());
    let least = vote.filter(|_| reading.is_search()).map_or(0, |vote| vote.pool);
    let mut lists: Vec<List> = reading.pages().into_iter().map(|it| List::new(it, least)).collect();
    let pages = |lists: &[List]| lists.iter().map(|list| list.asked).collect::<Vec<_>>();

    let mut reply = visit.desk.run(Errand::Forward(reading.request(&pages(&lists)))).await.body;
    loop {
        let fetched = reading.rows(&reply).filter(|it| it.len() == lists.len());
        let mut is_short = false;
        for (list, rows) in lists.iter_mut().zip(fetched.ok_or(Denial::StoreBroken)?) {
            is_short |= list.fill(rows, &notary, visit);
        }
        if !is_short {
            break;
        }
        reply = match visit
            .ask_store(Call { body: reading.request(&pages(&lists)), ..call.clone() })
            .await
        {
            // A short page is better than none.
            Err(Refusal::Unjudged(Failure::TooLarge { .. })) => break,
            reply => reply?,
        };
    }

    let mut next = None;
    for list in &mut lists {
        next = list.cut();
        visit.case.count("memory_returned", list.rows.len());
        list.dropped.iter().for_each(|(reason, count)| visit.case.count(*reason, *count));
    }
    if let Some(text) = reading.other_text(vote.is_some()) {
        visit.scan(text).await?;
    }
    if let Some(vote) = vote {
        leave_pools(visit, collection, vote, &mut lists).await?;
    }
    Ok(reading.reply(lists.into_iter().map(|list| list.rows).collect(), next)?)
}

/// Leaves the records with the backend, and puts handles in their place.
async fn leave_pools(
    visit: &Visit,
    collection: &str,
    vote: &VoteSettings,
    lists: &mut [List],
) -> Result<(), Refusal> {
    let mut lists: Vec<&mut List> = lists.iter_mut().filter(|it| !it.rows.is_empty()).collect();
    if lists.is_empty() {
        return Ok(());
    }
    let tenant = visit.tenant.clone()?;
    let pool = |list: &&mut List| Pool::new(&tenant, collection, &list.pool, list.rows.len(), vote);
    let pools: Vec<Pool> = lists.iter().map(pool).collect();
    let body = serde_json::to_vec(&pools).map_err(|_| Failure::BackendBroken)?;
    let callout = Callout { path: POOLS_PATH.into(), deadline: deadline(body.len()), body };
    let reply = visit.case.desk.run(callout).await;
    let ids: Vec<String> = parse_reply(reply.status, &reply.body)?;
    if ids.len() != pools.len() {
        return Err(Failure::BackendBroken.into());
    }
    for ((list, pool), id) in lists.iter_mut().zip(pools).zip(ids) {
        for (slot, row) in list.rows.iter_mut().enumerate() {
            row.record = pool.stand_in(&id, slot, &row.record, vote);
        }
    }
    Ok(())
}
