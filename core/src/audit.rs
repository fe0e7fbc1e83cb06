//! The record of a result that was not simply allowed. See docs/monitoring.md.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::extract::Place;
use crate::questions::Answers;

/// It quotes none of the result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Record {
    /// The reference that the agent was given.
    pub id: String,
    /// `refused`, `redacted`, `trimmed`, `observed` or `let_through`.
    pub outcome: String,
    /// The refusal's code.
    pub code: String,
    pub reason: String,
    pub host: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The request's `x-request-id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// Why it was flagged. All of this is left out for a result that could not be judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Evidence {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tier: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<Answers>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<RecordedFinding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RecordedFinding {
    #[serde(flatten)]
    pub place: Place,
    pub score: f32,
    /// Hashes of the lines that it touches, for an exception.
    pub sha256: Vec<String>,
}

/// What the filter sends to the backend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Submission {
    pub record: Record,
    /// The flagged result, or of a long one the flagged parts. Only a quarantine keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// One line for Envoy's log.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let route = format!("{}{}", self.host, self.path);
        write!(f, "Toolgate {} {} on {route:?}: {}.", self.id, self.outcome, self.reason)?;
        let places: Vec<String> =
            self.evidence.findings.iter().map(|it| it.place.to_string()).collect();
        if places.is_empty() { Ok(()) } else { write!(f, " Found at {}.", places.join("; ")) }
    }
}
