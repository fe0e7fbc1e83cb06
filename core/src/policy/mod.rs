//! What is done with a result, by where it comes from. See docs/policy.md.

mod exception;
mod scope;

use std::cmp::max_by_key;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use exception::{Exception, line_hashes};
pub use scope::{Glob, Route, Tool};

use crate::media::Media;
use crate::protocol::Protocol;
use crate::settings::{Settings, SettingsError, check_range};
use scope::{Scope, given};

/// In order of strictness, like the other two choices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Changes nothing, delays nothing, and records the verdict.
    Observe,
    /// Takes the flagged text out and keeps the rest, or else blocks.
    Redact,
    /// Replaces the result with a refusal.
    Block,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    /// The result passes.
    Open,
    /// Tier 1 decides.
    Patterns,
    /// The result is refused.
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum MediaRule {
    /// It is not looked at. Only for websocket and grpc.
    Pass,
    /// What stands in it as plain text is scanned. Not for websocket.
    Scan,
    Block,
}

pub type MediaRules = BTreeMap<Media, MediaRule>;

/// Overrides the defaults where each of `host`, `path` and `tool` that it gives matches.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// A host name, with or without its port. `*` stands for any text.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub host: Option<Glob>,
    /// A path, and all below it.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub path: Option<String>,
    /// The name of an MCP or LLM tool. `*` stands for any text.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub tool: Option<Glob>,
    pub protocol: Option<Protocol>,
    pub action: Option<Action>,
    #[cfg_attr(feature = "schema", schemars(extend("exclusiveMinimum" = 0, "exclusiveMaximum" = 1)))]
    pub threshold: Option<f32>,
    pub on_failure: Option<OnFailure>,
    /// The top-level value caps it.
    #[cfg_attr(feature = "schema", schemars(range(max = 100)))]
    pub enforce_percent: Option<u8>,
    pub media: MediaRules,
}

impl Rule {
    fn scope(&self) -> Scope<'_> {
        Scope { host: self.host.as_ref(), path: self.path.as_deref(), tool: self.tool.as_ref() }
    }

    pub(crate) fn check(&self, at: &str) -> Result<(), SettingsError> {
        self.scope().check(at)?;
        if self.tool.is_some() && self.protocol.is_some() {
            let problem = "can't depend on a tool, since the protocol is what names the tool";
            return Err(SettingsError::new(format_args!("{at}protocol"), problem));
        }
        check_choices(at, self.threshold, self.enforce_percent, &self.media)
    }
}

/// Checks what both the top level and a rule can set. `at` starts each field's name.
pub(crate) fn check_choices(
    at: &str,
    threshold: Option<f32>,
    enforce_percent: Option<u8>,
    media: &MediaRules,
) -> Result<(), SettingsError> {
    if let Some(threshold) = threshold.filter(|it| !(*it > 0.0 && *it < 1.0)) {
        let problem = format_args!("{threshold} is not a score above 0 and below 1");
        return Err(SettingsError::new(format_args!("{at}threshold"), problem));
    }
    check_range(&format!("{at}enforce_percent"), enforce_percent.unwrap_or(0).into(), 0..=100)?;
    for (&media, &rule) in media {
        let problem = match rule {
            MediaRule::Pass if !media.is_asked_for() => {
                "takes scan or block, as text can pose as it"
            }
            MediaRule::Scan if media == Media::Websocket => "takes pass or block",
            _ => continue,
        };
        return Err(SettingsError::new(format_args!("{at}media.{}", media.name()), problem));
    }
    Ok(())
}

/// All that the policy says about one result.
#[derive(Debug, Clone, PartialEq)]
pub struct Terms {
    pub protocol: Protocol,
    pub action: Action,
    pub threshold: f32,
    pub on_failure: OnFailure,
    media: MediaRules,
}

impl Terms {
    /// `lot` is the exchange's random number below 100, which a roll-out goes by.
    pub fn new(settings: &Settings, route: &Route, tool: &Tool, lot: u8) -> Self {
        // An unknown tool may be that of any one rule.
        let named = settings.rules.iter().filter(|it| *tool == Tool::Unknown && it.tool.is_some());
        let of = |path, assumed: Option<&Rule>| {
            let holds = |rule: &&Rule| {
                let is_assumed = assumed.is_some_and(|it| std::ptr::eq(it, *rule));
                let scope =
                    Scope { tool: rule.tool.as_ref().filter(|_| !is_assumed), ..rule.scope() };
                scope.holds(route, path, tool.name())
            };
            Self::under(settings, settings.rules.iter().filter(holds), lot)
        };
        let assumptions = [None].into_iter().chain(named.map(Some));
        let cases = assumptions.flat_map(|assumed| route.paths().map(move |path| (path, assumed)));
        cases.skip(1).fold(of(&route.path, None), |terms, (path, assumed)| {
            terms.strictest(&of(path, assumed))
        })
    }

    fn under<'a>(settings: &Settings, rules: impl Iterator<Item = &'a Rule>, lot: u8) -> Self {
        let Settings { protocol, action, threshold, on_failure, .. } = *settings;
        let mut terms =
            Self { protocol, action, threshold, on_failure, media: settings.media.clone() };
        let mut percent = 100;
        for rule in rules {
            terms.protocol = rule.protocol.unwrap_or(terms.protocol);
            terms.action = rule.action.unwrap_or(terms.action);
            terms.threshold = rule.threshold.unwrap_or(terms.threshold);
            terms.on_failure = rule.on_failure.unwrap_or(terms.on_failure);
            terms.media.extend(&rule.media);
            percent = rule.enforce_percent.unwrap_or(percent);
        }
        if lot >= percent.min(settings.enforce_percent) {
            terms.action = Action::Observe;
        }
        terms
    }

    fn strictest(self, other: &Self) -> Self {
        Self {
            protocol: max_by_key(other.protocol, self.protocol, |it| {
                (it.is_store(), *it != Protocol::Llm)
            }),
            action: self.action.max(other.action),
            threshold: self.threshold.min(other.threshold),
            on_failure: self.on_failure.max(other.on_failure),
            media: Media::ALL.map(|it| (it, self.media(it).max(other.media(it)))).into(),
        }
    }

    pub fn media(&self, media: Media) -> MediaRule {
        let default = if media == Media::Websocket { MediaRule::Block } else { MediaRule::Scan };
        self.media.get(&media).copied().unwrap_or(default)
    }

    pub fn is_enforced(&self) -> bool {
        self.action != Action::Observe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: &str = r#"{"action": "observe", "enforce_percent": 50, "rules": [
        {"host": "*.example.com", "action": "block", "enforce_percent": 100},
        {"host": "docs.example.com", "path": "/public", "action": "redact"},
        {"path": "/notes", "action": "block"},
        {"tool": "read_*", "action": "block", "threshold": 0.3, "enforce_percent": 10},
        {"tool": "read_?", "action": "observe"}]}"#;

    #[test]
    fn later_rules_override_earlier_ones_and_the_top_level_caps_the_roll_out() {
        let settings = Settings::parse(POLICY.as_bytes()).unwrap();
        let named = |name: &str| Tool::Named(name.into());
        for (host, path, tool, lot, action) in [
            ("other.test", "/", Tool::None, 0, Action::Observe),
            ("API.example.com.:8080", "/", Tool::None, 49, Action::Block),
            ("api.example.com", "/", Tool::None, 50, Action::Observe),
            ("docs.example.com", "/public/a?b", Tool::None, 0, Action::Redact),
            ("docs.example.com", "/publication", Tool::None, 0, Action::Block),
            ("docs.example.com", "/public/%2e%2e/secret", Tool::None, 0, Action::Block),
            ("other.test", "/notes/a%2F..%2F..%2Fb", Tool::None, 0, Action::Block),
            ("docs.example.com", "/a%2F..%2Fpublic", Tool::None, 0, Action::Block),
            ("other.test", "/", named("read_mail"), 9, Action::Block),
            ("other.test", "/", named("read_mail"), 10, Action::Observe),
            ("other.test", "/", named("send_mail"), 0, Action::Observe),
            ("other.test", "/", Tool::Unknown, 0, Action::Block),
        ] {
            let terms = Terms::new(&settings, &Route::new(host, path), &tool, lot);
            assert_eq!(terms.action, action, "{host}{path} {tool:?} {lot}");
        }
    }
}
