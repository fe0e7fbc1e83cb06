//! The `memory` part of the configuration, which the filter, the backend and the commands share.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::stores::Mapping;
use super::writer::Writer;
use crate::settings::SettingsError;
use crate::vote::VoteSettings;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct MemorySettings {
    /// Tells apart stores that share keys.
    pub store: String,
    /// Without one, all is written by one anonymous writer.
    pub writer: Option<Identity>,
    pub tenant: Option<Identity>,
    pub lifetime_seconds: Option<NonZeroU64>,
    pub revoked_writers: BTreeSet<Writer>,
    pub unverified: Unverified,
    /// Whether the backend scans each write, and each reply that holds no records.
    pub scan: bool,
    /// The name to sign under, for each other name of a collection.
    pub aliases: BTreeMap<String, String>,
    pub mapping: Option<Mapping>,
    pub vote: Option<VoteSettings>,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self {
            store: "default".into(),
            writer: None,
            tenant: None,
            lifetime_seconds: None,
            revoked_writers: BTreeSet::new(),
            unverified: Unverified::Drop,
            scan: true,
            aliases: BTreeMap::new(),
            mapping: None,
            vote: None,
        }
    }
}

/// Something that Envoy has authenticated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Identity {
    /// One that the operator vouches for.
    Header(String),
    /// `payload` is the JWT filter's `payload_in_metadata`.
    Jwt { payload: String, claim: String },
    /// The URI in the client's certificate.
    Peer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Unverified {
    Drop,
    /// Returns them, for a store whose records are not yet enrolled.
    Count,
}

impl MemorySettings {
    pub fn check(&self) -> Result<(), SettingsError> {
        let Some(vote) = &self.vote else { return Ok(()) };
        if self.unverified == Unverified::Count {
            return Err(SettingsError::new("vote", "needs \"unverified\": \"drop\""));
        }
        vote.check()
    }
}
