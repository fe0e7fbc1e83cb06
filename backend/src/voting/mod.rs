//! The certified vote: an answer from memory counts only if enough separate runs give it.

mod answer;
mod ballot;
mod decline;
pub mod judge;
mod options;
mod pools;
pub mod relay;

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use toolgate_core::memory::{Keys, MemorySettings, Notary, Record, Verified, Writer};
use toolgate_core::vote::{self, Strategy, Unit, VoteSettings};

use ballot::Ballot;
use judge::Judge;
pub use options::{Options, read_settings};
pub use pools::Pools;

use crate::classifier::Engine;
use crate::clock::unix_time;
use crate::endpoint::{Endpoint, RemoteFailure};

/// What messages call the model that the runs ask.
pub const LLM: &str = "LLM";

pub struct Voter {
    pub settings: MemorySettings,
    pub vote: VoteSettings,
    pub pools: Pools,
    keys: RwLock<Keys>,
    judge: Judge,
    /// For the answer endpoint.
    llm: Option<Endpoint>,
}

#[derive(Debug, Serialize)]
pub struct Certificate {
    strategy: Strategy,
    unit: Unit,
    /// The verified records that were really retrieved, and how many of them are trusted.
    pool: usize,
    trusted_records: usize,
    trusted_writers: Vec<Writer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sample: Option<usize>,
    runs: usize,
    quorum: usize,
    votes: usize,
    rival_votes: usize,
    failed_runs: usize,
    poisoned: usize,
    /// The highest chance that `poisoned` units decide the answer.
    bound: f64,
}

pub struct Outcome {
    /// `None` is an abstention.
    pub winner: Option<Ballot>,
    pub certificate: Certificate,
}

impl Outcome {
    /// Why there is no answer.
    pub fn abstention(&self) -> String {
        let Certificate { votes, runs, quorum, .. } = self.certificate;
        let reason = match votes {
            0 => "no run found an answer".into(),
            _ if votes < quorum => format!("{votes} of {runs} runs agreed, and {quorum} must"),
            _ => "two answers have equal support".into(),
        };
        format!("Toolgate can't confirm an answer from memory: {reason}.")
    }
}

impl Voter {
    pub async fn load(
        options: &Options,
        settings: MemorySettings,
        keys: Keys,
        engine: &Arc<Engine>,
    ) -> Result<Self> {
        let vote = settings.vote.clone().unwrap_or_default();
        Ok(Self {
            keys: keys.into(),
            llm: options.own_endpoint()?,
            pools: Pools::open(vote.handle_seconds).await?,
            judge: Judge::load(&options.judge, engine).await?,
            settings,
            vote,
        })
    }

    pub fn set_keys(&self, keys: Keys) {
        *self.keys.write().unwrap_or_else(PoisonError::into_inner) = keys;
    }

    fn verified(&self, tenant: &str, collection: &str, records: Vec<Record>) -> Vec<Verified> {
        let keys = self.keys.read().unwrap_or_else(PoisonError::into_inner);
        let notary = Notary::new(&keys, &self.settings, tenant, collection, unix_time());
        records.into_iter().filter_map(|record| notary.verify(record).ok()).collect()
    }

    /// `run` asks the model with the records of `pool` whose indices it is given.
    async fn hold<F: Future<Output = Result<Ballot, RemoteFailure>>>(
        &self,
        question: &str,
        pool: &[Verified],
        vote: &VoteSettings,
        run: impl Fn(Vec<usize>) -> F,
    ) -> Result<Outcome> {
        let units = vote::units(pool, vote);
        let groups = vote::groups(&units, vote, &mut rand::rng());
        let results = join_all(groups.into_iter().filter(|group| !group.is_empty()).map(run)).await;
        let failures: Vec<_> = results.iter().filter_map(|it| it.as_ref().err().cloned()).collect();
        let mut ballots: Vec<Ballot> =
            results.into_iter().flatten().filter(Ballot::is_cast).collect();

        let (agreements, judges_error) = self.judge.agreements(question, &ballots).await;
        let lengths: Vec<usize> = ballots.iter().map(|ballot| ballot.text.len()).collect();
        let tally = vote::tally(&lengths, |a, b| agreements[a][b], vote.quorum());
        let error = failures.first().map(|failure| failure.clone().into()).or(judges_error);
        if let (None, Some(error)) = (tally.winner, error) {
            return Err(error);
        }

        let (untrusted, is_sampled) =
            (units.iter().flatten().count(), vote.strategy == Strategy::Sampling);
        let certificate = Certificate {
            strategy: vote.strategy,
            unit: vote.unit,
            pool: pool.len(),
            trusted_records: pool.len() - untrusted,
            trusted_writers: vote.trusted_writers.iter().cloned().collect(),
            sample: is_sampled.then_some(vote.sample),
            runs: vote.runs,
            quorum: vote.quorum(),
            votes: tally.votes,
            rival_votes: tally.rival_votes,
            failed_runs: failures.len(),
            poisoned: vote.poisoned,
            bound: if is_sampled {
                vote::sampling_bound(untrusted, vote.sample, vote.runs, vote.poisoned)
            } else {
                0.0
            },
        };
        Ok(Outcome { winner: tally.winner.map(|index| ballots.swap_remove(index)), certificate })
    }
}
