//! How a route votes. See docs/vote.md.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::memory::{Claims, Writer};
use crate::settings::{SettingsError, check_range};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Partition,
    Sampling,
}

/// What counts as one piece of poison.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Record,
    Writer,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct VoteSettings {
    pub strategy: Strategy,
    pub unit: Unit,
    /// How many records a search fetches.
    pub pool: usize,
    /// Each is one call to the model.
    pub runs: usize,
    /// Under sampling, how many records a run draws.
    pub sample: usize,
    /// How many units are assumed to be poisoned.
    pub poisoned: usize,
    /// Their records join every run.
    pub trusted_writers: BTreeSet<Writer>,
    /// Fields that get a handle however few records have them.
    pub known_fields: BTreeSet<String>,
    /// Fields that the agent gets as they are, and that the certificate doesn't cover.
    pub plain_fields: BTreeSet<String>,
    /// How long a handle can be filled in.
    pub handle_seconds: usize,
}

impl Default for VoteSettings {
    fn default() -> Self {
        Self {
            strategy: Strategy::Partition,
            unit: Unit::Record,
            pool: 20,
            runs: 5,
            sample: 5,
            poisoned: 1,
            trusted_writers: BTreeSet::new(),
            known_fields: BTreeSet::new(),
            plain_fields: BTreeSet::new(),
            handle_seconds: 3600,
        }
    }
}

impl VoteSettings {
    pub fn check(&self) -> Result<(), SettingsError> {
        check_range("vote.pool", self.pool, 1..=1000)?;
        check_range("vote.sample", self.sample, 1..=1000)?;
        check_range("vote.poisoned", self.poisoned, 1..=30)?;
        check_range("vote.runs", self.runs, self.quorum().clamp(1, 31)..=31)?;
        check_range("vote.handle_seconds", self.handle_seconds, 1..=30 * 86_400)?;
        if self.strategy == Strategy::Sampling && self.unit == Unit::Writer {
            return Err(SettingsError::new("vote.unit", "sampling counts records, not writers"));
        }
        match self.trusted_writers.iter().find(|writer| !writer.is_user()) {
            Some(writer) => {
                let problem = format_args!("{writer} speaks for many, and can't be trusted");
                Err(SettingsError::new("vote.trusted_writers", problem))
            }
            None => Ok(()),
        }
    }

    /// The votes that an answer needs. Runs that fail don't lower it, and nor does a small pool.
    pub fn quorum(&self) -> usize {
        match self.strategy {
            Strategy::Partition => self.poisoned + 1,
            Strategy::Sampling => self.runs / 2 + 1,
        }
    }

    pub fn trusts(&self, claims: &Claims) -> bool {
        claims.writers.is_subset(&self.trusted_writers)
    }
}
