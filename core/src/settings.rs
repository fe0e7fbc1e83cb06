//! The filter's configuration. See docs/envoy.md.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::memory::MemorySettings;
use crate::patterns::Phrases;
use crate::protocol::Protocol;

/// The default limit on a body. The backend and the commands take no more.
pub const MAX_BODY_BYTES: usize = 10 << 20;
/// Decoding can lengthen text, so the limit on what is extracted is higher.
pub const MAX_TEXT_BYTES: usize = MAX_BODY_BYTES * 3 / 2;
/// The smallest buffer that any platform gives a stream.
const PORTABLE_BUFFER_BYTES: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SettingsError {
    field: String,
    problem: String,
}

impl SettingsError {
    pub(crate) fn new(field: impl Display, problem: impl Display) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The Envoy cluster that leads to the backend.
    pub backend_cluster: String,
    pub protocol: Protocol,
    /// Lets a refusal set the status. Needs `allow_on_headers_stop_iteration` on the plugin.
    pub hold_headers: bool,
    /// Applies before and after decompression.
    pub max_body_bytes: usize,
    /// The most that the filter writes into an event stream at once. Envoy crashes if this is
    /// above its own buffer limit.
    pub buffer_limit_bytes: usize,
    pub patterns: Phrases,
    pub memory: MemorySettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend_cluster: "toolgate_backend".into(),
            protocol: Protocol::Auto,
            hold_headers: false,
            max_body_bytes: MAX_BODY_BYTES,
            buffer_limit_bytes: PORTABLE_BUFFER_BYTES,
            patterns: Phrases::default(),
            memory: MemorySettings::default(),
        }
    }
}

impl Settings {
    /// An empty configuration gives the defaults.
    pub fn parse(json: &[u8]) -> Result<Self, SettingsError> {
        if json.trim_ascii().is_empty() { Ok(Self::default()) } else { from_json(json) }
    }

    /// Whether `body` may replace the `held` bytes in Envoy's buffer. A larger write crashes Envoy.
    pub(crate) fn check_write(&self, held: usize, body: &[u8]) -> Result<(), Failure> {
        let limit = held.max(self.buffer_limit_bytes);
        if body.len() > limit { Err(Failure::TooLarge { limit }) } else { Ok(()) }
    }

    pub fn check(&self) -> Result<(), SettingsError> {
        if self.backend_cluster.is_empty() {
            return Err(SettingsError::new("backend_cluster", "must name an Envoy cluster"));
        }
        check_range("max_body_bytes", self.max_body_bytes, 1..=MAX_BODY_BYTES)?;
        check_range("buffer_limit_bytes", self.buffer_limit_bytes, 4096..=1 << 30)?;
        // Or a route that was meant to be protected would quietly not be.
        let is_store =
            matches!(self.protocol, Protocol::Chroma | Protocol::Qdrant | Protocol::Memory);
        if !is_store && self.memory != MemorySettings::default() {
            return Err(SettingsError::new(
                "memory",
                "needs the protocol chroma, qdrant or memory",
            ));
        }
        if (self.protocol == Protocol::Memory) != self.memory.mapping.is_some() {
            return Err(SettingsError::new(
                "memory.mapping",
                "goes with the protocol memory, which needs it",
            ));
        }
        self.memory.check()
    }
}

/// Reads JSON, with errors that name the field.
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, SettingsError> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        match error.path().to_string().as_str() {
            "." | "?" => SettingsError::new("JSON", error.inner()),
            field => SettingsError::new(field, error.inner()),
        }
    })?;
    parser.end().map_err(|error| SettingsError::new("JSON", error))?;
    Ok(value)
}

pub(crate) fn check_range(
    field: &str,
    value: usize,
    range: RangeInclusive<usize>,
) -> Result<(), SettingsError> {
    if range.contains(&value) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    Err(SettingsError::new(field, format_args!("{value} is not between {low} and {high}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exchange::Guard;

    #[test]
    fn an_empty_configuration_gives_the_defaults() {
        for json in ["", " \n", "{}"] {
            assert_eq!(Settings::parse(json.as_bytes()).unwrap(), Settings::default());
        }
    }

    #[test]
    fn an_error_names_its_field() {
        for (json, start) in [
            (r#"{"protocol": "ftp"}"#, "protocol: unknown variant `ftp`"),
            (r#"{"hold_header": true}"#, "hold_header: unknown field"),
            (r#"{"max_body_bytes": 0}"#, "max_body_bytes: 0 is not between 1 and"),
            (r#"{"buffer_limit_bytes": -1}"#, "buffer_limit_bytes: invalid value"),
            (r#"{"backend_cluster": ""}"#, "backend_cluster: must name"),
            (r#"{"patterns": {"deny": ["a", " "]}}"#, "patterns.deny[1]: is empty"),
            (r#"{"patterns": {"deny": ["<script>alert"]}}"#, "patterns.deny[0]: can't match"),
            (r#"{"protocol": "chroma"}"#, "memory: TOOLGATE_MEMORY_KEYS is not set"),
            (r#"{"protocol": "memory"}"#, "memory.mapping: goes with"),
            (r#"{"memory": {"scan": false}}"#, "memory: needs the protocol"),
            (r#"{"protocol": "qdrant", "memory": {"vote": {"runs": 1}}}"#, "vote.runs: 1 is not"),
            ("{", "JSON: EOF"),
            ("{} {}", "JSON: trailing"),
        ] {
            let error =
                Settings::parse(json.as_bytes()).and_then(|it| Guard::new(it, None)).err().unwrap();
            assert!(error.to_string().starts_with(start), "{json}: {error}");
        }
    }
}
