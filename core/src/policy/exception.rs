//! Text that the operator has looked at, and that is left out when a result is judged again.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};

use super::scope::{Glob, Route, Scope, given};
use crate::extract::is_plain_name;
use crate::json::span;
use crate::settings::SettingsError;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Exception {
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub host: Option<Glob>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub path: Option<String>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub tool: Option<Glob>,
    /// A field, and all inside it, such as `$.items[*].note`. Needs a host, a path or a tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// Hashes of lines of extracted text, as an audit record gives them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(inner(regex(pattern = "^[0-9a-f]{64}$"))))]
    pub sha256: Vec<String>,
    pub reason: String,
    /// The last day on which it applies, in UTC.
    #[cfg_attr(feature = "schema", schemars(with = "String", extend("format" = "date")))]
    #[serde(deserialize_with = "date")]
    pub expires: Date,
}

fn date<'de, D: Deserializer<'de>>(parser: D) -> Result<Date, D::Error> {
    Date::deserialize(parser).map_err(|_| D::Error::custom("expected a date such as 2027-03-31"))
}

impl Exception {
    fn scope(&self) -> Scope<'_> {
        Scope { host: self.host.as_ref(), path: self.path.as_deref(), tool: self.tool.as_ref() }
    }

    /// `now` is in seconds since 1970.
    pub fn has_expired(&self, now: u64) -> bool {
        let now = i64::try_from(now).ok().and_then(|it| Timestamp::from_second(it).ok());
        now.is_none_or(|now| TimeZone::UTC.to_datetime(now).date() > self.expires)
    }

    pub fn applies(&self, route: &Route, tool: Option<&str>, now: u64) -> bool {
        route.paths().all(|path| self.scope().holds(route, path, tool)) && !self.has_expired(now)
    }

    pub(crate) fn covers_field(&self, path: &str) -> bool {
        self.field.as_deref().is_some_and(|pattern| {
            let mut steps = steps(path);
            self::steps(pattern).all(|wanted| {
                steps.next().is_some_and(|step| {
                    step == wanted
                        || wanted == "*]" && step.ends_with(']')
                        || wanted == "*" && !step.ends_with(']')
                })
            })
        })
    }

    pub fn check(&self, at: &str) -> Result<(), SettingsError> {
        self.scope().check(at)?;
        let fault = |field, problem| Err(SettingsError::new(format_args!("{at}{field}"), problem));
        let is_hash =
            |it: &String| it.len() == 64 && it.bytes().all(|b| b"0123456789abcdef".contains(&b));
        let is_everywhere = self.host.is_none() && self.path.is_none() && self.tool.is_none();
        match &self.field {
            _ if self.reason.trim().is_empty() => fault("reason", "is empty"),
            _ if !self.sha256.iter().all(is_hash) => {
                fault("sha256", "takes 64 lower-case hex digits each")
            }
            field if field.is_some() != self.sha256.is_empty() => {
                fault("field", "an exception takes either field or sha256")
            }
            Some(field) if !is_field(field) => {
                fault("field", "must be a path such as $.items[*].note")
            }
            Some(_) if is_everywhere => fault("field", "needs a host, a path or a tool as well"),
            _ => Ok(()),
        }
    }
}

/// `$.a[1]` has the steps `$`, `a` and `1]`.
fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '['])
}

fn is_field(pattern: &str) -> bool {
    let is_step = |step: &str| match step.strip_suffix(']') {
        Some(index) => index == "*" || index.parse::<usize>().is_ok(),
        None => step == "*" || is_plain_name(step),
    };
    (pattern.starts_with("$.") || pattern.starts_with("$[")) && steps(pattern).skip(1).all(is_step)
}

/// Each line of `text` that has part of `within` and isn't blank, with its hash.
pub fn line_hashes(
    text: &str,
    within: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, String)> {
    let before = text.as_bytes().get(..within.start).unwrap_or_default();
    let start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
    let lines = text.get(start..).unwrap_or_default().split('\n').map(str::trim);
    (lines.map(move |line| (span(text, line), line)))
        .take_while(move |(span, _)| span.start < within.end)
        .filter(move |(span, line)| !line.is_empty() && span.end > within.start)
        .map(|(span, line)| (span, hex::encode(Sha256::digest(line))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_covers_what_is_inside_it_until_its_last_day_ends() {
        let json =
            r#"{"tool": "t", "field": "$.items[*].note", "reason": "r", "expires": "1970-01-02"}"#;
        let exception: Exception = serde_json::from_str(json).unwrap();
        for (path, is_covered) in [
            ("$.items[12].note", true),
            ("$.items[0].note.text", true),
            ("$.items[0].notes", false),
            ("$.items.x.note", false),
            ("$.items[0]", false),
        ] {
            assert_eq!(exception.covers_field(path), is_covered, "{path}");
        }
        assert!(!exception.has_expired(2 * 86_400 - 1) && exception.has_expired(2 * 86_400));
    }
}
