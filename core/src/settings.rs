//! The filter's configuration. See docs/policy.md.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::failure::Failure;
use crate::memory::MemorySettings;
use crate::patterns::Phrases;
use crate::policy::{Action, Exception, MediaRules, OnFailure, Rule, check_choices};
use crate::protocol::Protocol;
use crate::wire::FLAG_SCORE;

/// The default limit on a body. The backend and the commands take no more.
pub const MAX_BODY_BYTES: usize = 10 << 20;
/// Decoding can lengthen text, so the limit on what is extracted is higher.
pub const MAX_TEXT_BYTES: usize = MAX_BODY_BYTES * 3 / 2;
/// The smallest buffer that any platform gives a stream.
pub(crate) const PORTABLE_BUFFER_BYTES: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SettingsError {
    field: String,
    problem: String,
}

impl SettingsError {
    pub fn new(field: impl Display, problem: impl Display) -> Self {
        let types = [
            ("expected u8", "expected a whole number"),
            ("expected usize", "expected a whole number"),
            ("expected f32", "expected a number"),
        ];
        let problem =
            types.iter().fold(problem.to_string(), |text, (ours, plain)| text.replace(ours, plain));
        Self { field: field.to_string(), problem }
    }
}

/// Toolgate's policy, for the filter and for `toolgate up`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub protocol: Protocol,
    pub action: Action,
    /// A result is flagged from this score up.
    #[cfg_attr(feature = "schema", schemars(extend("exclusiveMinimum" = 0, "exclusiveMaximum" = 1)))]
    pub threshold: f32,
    /// What happens to a result while the backend can't judge it.
    pub on_failure: OnFailure,
    /// The share of requests on which actions are taken. The rest are observed.
    #[cfg_attr(feature = "schema", schemars(range(max = 100)))]
    pub enforce_percent: u8,
    /// What happens to each kind of thing that can't be read as text.
    pub media: MediaRules,
    /// Each rule that matches applies, in order.
    #[serde(deserialize_with = "list")]
    pub rules: Vec<Rule>,
    #[serde(deserialize_with = "list")]
    pub exceptions: Vec<Exception>,
    pub patterns: Phrases,
    pub memory: MemorySettings,
    /// Applies before and after decompression.
    pub max_body_bytes: usize,
    /// The most that one of Envoy's workers holds for all of its requests.
    pub max_held_bytes: usize,
    /// The Envoy cluster that leads to the backend.
    pub backend_cluster: String,
    /// Lets a refusal set the status. Needs `allow_on_headers_stop_iteration` on the plugin.
    pub hold_headers: bool,
    /// The most that the filter writes at once. Envoy crashes if this is above its own buffer
    /// limit.
    pub buffer_limit_bytes: usize,
    /// The host that rules and records go by, in place of the one that a client names.
    pub upstream_host: Option<String>,
    /// What `toolgate up` stands in front of. The filter ignores it.
    #[serde(deserialize_with = "list")]
    pub upstreams: Vec<Upstream>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    /// An origin, such as https://tools.example.
    pub url: String,
    /// Where agents connect instead, such as 127.0.0.1:8080.
    pub listen: String,
    pub protocol: Option<Protocol>,
}

/// In YAML, a list whose entries are all commented out is null.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(parser: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(parser).map(Option::unwrap_or_default)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            protocol: Protocol::Auto,
            action: Action::Block,
            threshold: FLAG_SCORE,
            on_failure: OnFailure::Closed,
            enforce_percent: 100,
            media: MediaRules::new(),
            rules: Vec::new(),
            exceptions: Vec::new(),
            patterns: Phrases::default(),
            memory: MemorySettings::default(),
            max_body_bytes: MAX_BODY_BYTES,
            max_held_bytes: 128 << 20,
            backend_cluster: "toolgate_backend".into(),
            hold_headers: false,
            buffer_limit_bytes: PORTABLE_BUFFER_BYTES,
            upstream_host: None,
            upstreams: Vec::new(),
        }
    }
}

impl Settings {
    /// An empty configuration gives the defaults.
    pub fn parse(json: &[u8]) -> Result<Self, SettingsError> {
        if json.trim_ascii().is_empty() { Ok(Self::default()) } else { from_json(json) }
    }

    pub(crate) fn check_size(&self, size: usize) -> Result<(), Failure> {
        let limit = self.max_body_bytes;
        if size > limit { Err(Failure::TooLarge { limit }) } else { Ok(()) }
    }

    /// Whether `body` may replace the `held` bytes in Envoy's buffer. A larger write crashes Envoy.
    pub(crate) fn check_write(&self, held: usize, body: &[u8]) -> Result<(), Failure> {
        let limit = held.max(self.buffer_limit_bytes);
        if body.len() > limit { Err(Failure::TooLarge { limit }) } else { Ok(()) }
    }

    /// Each protocol that a request may get.
    pub fn protocols(&self) -> impl Iterator<Item = Protocol> {
        self.rules.iter().filter_map(|rule| rule.protocol).chain([self.protocol])
    }

    pub fn check(&self) -> Result<(), SettingsError> {
        if self.backend_cluster.is_empty() {
            return Err(SettingsError::new("backend_cluster", "must name an Envoy cluster"));
        }
        check_range("max_body_bytes", self.max_body_bytes, 1..=MAX_BODY_BYTES)?;
        check_range("buffer_limit_bytes", self.buffer_limit_bytes, 4096..=1 << 30)?;
        check_range("max_held_bytes", self.max_held_bytes, 2 * self.max_body_bytes..=1 << 30)?;
        check_choices("", Some(self.threshold), Some(self.enforce_percent), &self.media)?;
        for (index, rule) in self.rules.iter().enumerate() {
            rule.check(&format!("rules[{index}]."))?;
        }
        for (index, exception) in self.exceptions.iter().enumerate() {
            exception.check(&format!("exceptions[{index}]."))?;
        }
        // Or a route that was meant to be protected would quietly not be.
        let protocols =
            || self.protocols().chain(self.upstreams.iter().filter_map(|it| it.protocol));
        if !protocols().any(Protocol::is_store) && self.memory != MemorySettings::default() {
            return Err(SettingsError::new(
                "memory",
                "needs the protocol chroma, qdrant or memory",
            ));
        }
        if protocols().any(|it| it == Protocol::Memory) != self.memory.mapping.is_some() {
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
    use crate::guard::Guard;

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
            (r#"{"threshold": 1}"#, "threshold: 1 is not a score"),
            (r#"{"max_held_bytes": 1000}"#, "max_held_bytes: 1000 is not between"),
            (r#"{"media": {"pdf": "pass"}}"#, "media.pdf: takes scan or block"),
            (r#"{"rules": [{}, {"enforce_percent": 101}]}"#, "rules[1].enforce_percent: 101"),
            (r#"{"rules": [{"host": "https://a.test"}]}"#, "rules[0].host: must be"),
            (r#"{"rules": [{"path": "v1/*"}]}"#, "rules[0].path: must be"),
            (r#"{"rules": [{"tool": "a", "protocol": "llm"}]}"#, "rules[0].protocol: can't"),
            (r#"{"exceptions": [{"reason": "r"}]}"#, "exceptions[0]: missing field `expires`"),
            (
                r#"{"exceptions": [{"field": "$.a", "reason": "r", "expires": "2030-01-01"}]}"#,
                "exceptions[0].field: needs a host",
            ),
            (
                r#"{"exceptions": [{"field": "$", "reason": "r", "expires": "2030-01-01"}]}"#,
                "exceptions[0].field: must be a path",
            ),
            ("{", "JSON: EOF"),
            ("{} {}", "JSON: trailing"),
        ] {
            let error = Settings::parse(json.as_bytes())
                .and_then(|it| Guard::new(it, None, 0))
                .err()
                .unwrap();
            assert!(error.to_string().starts_with(start), "{json}: {error}");
        }
    }
}
