//! What the filter and the backend say to each other. Both ignore fields that they don't know.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, SMALL_BYTES};
use crate::media::Media;
use crate::questions::Answers;
use crate::settings::MAX_TEXT_BYTES;

pub const SCORE_PATH: &str = "/v1/score";
pub const SCAN_PATH: &str = "/v1/scan";
pub const AUDIT_PATH: &str = "/v1/audit";
/// Holds the bearer token, for the filter and for the backend.
pub const TOKEN_VARIABLE: &str = "TOOLGATE_TOKEN";
/// JSON at most doubles extracted text, and the hints add less than its length.
pub const MAX_REQUEST_BYTES: usize = MAX_TEXT_BYTES * 3;
pub const SMALL_REQUEST_BYTES: usize = SMALL_BYTES * 3;
/// A result is flagged from this score up, unless a policy says otherwise.
pub const FLAG_SCORE: f32 = 0.5;

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ScoreRequest<'a> {
    /// Extracted text.
    pub text: Cow<'a, str>,
    /// Offsets at which tier 1 hit. The classifier reads closely there.
    #[serde(default)]
    pub hints: Vec<usize>,
    /// The score from which a stretch is a finding.
    #[serde(default = "flag_score")]
    pub threshold: f32,
    /// Whether it is what is left of a flagged result, and so no sample of clean traffic.
    #[serde(default)]
    pub is_remainder: bool,
}

fn flag_score() -> f32 {
    FLAG_SCORE
}

/// How long the backend may take over `bytes` of text: 5 s, and 30 s for each MiB.
pub fn deadline(bytes: usize) -> Duration {
    Duration::from_millis(5000 + ((bytes as u64 * 30_000) >> 20))
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Verdict {
    /// From 0 to 1.
    pub score: f32,
    /// The stretches that were flagged, in order.
    pub findings: Vec<Finding>,
    /// Tier 3's answers, if it read any of the text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<Answers>,
    /// Names the models and their calibration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// For a raw body: the kinds of file in it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub media: BTreeSet<Media>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Finding {
    /// Bytes of the extracted text.
    #[serde(flatten)]
    pub span: Range<usize>,
    pub score: f32,
}

impl Verdict {
    /// Reads the answer to a callout. `status` is `None` if it broke off.
    pub fn from_reply(status: Option<u16>, body: &[u8]) -> Result<Self, Failure> {
        let verdict: Self = parse_reply(status, body)?;
        (0.0..=1.0).contains(&verdict.score).then_some(verdict).ok_or(Failure::BackendBroken)
    }
}

pub(crate) fn parse_reply<T: DeserializeOwned>(
    status: Option<u16>,
    body: &[u8],
) -> Result<T, Failure> {
    match status {
        Some(200) => serde_json::from_slice(body).map_err(|_| Failure::BackendBroken),
        Some(401) => Err(Failure::BackendUnauthorised),
        Some(429) => Err(Failure::BackendFull),
        // Envoy makes up these two when a connection fails or times out.
        Some(503) | None => Err(Failure::BackendUnreachable),
        Some(504) => Err(Failure::BackendSlow),
        Some(_) => Err(match serde_json::from_slice::<ErrorReply>(body) {
            Ok(reply) if reply.error.code == Failure::OverBudget.code() => Failure::OverBudget,
            Ok(_) => Failure::BackendFailed,
            Err(_) => Failure::BackendBroken,
        }),
    }
}

/// What the backend says when it gives no verdict.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ErrorReply {
    pub error: ErrorDetail,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ErrorDetail {
    pub code: String,
    pub message: String,
}
