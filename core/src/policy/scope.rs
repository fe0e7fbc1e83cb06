//! Which results a rule or an exception is about.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, Serialize};
use wildmatch::WildMatch;

use crate::settings::SettingsError;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String", inline))]
#[serde(from = "String", into = "String")]
pub struct Glob {
    text: String,
    pattern: WildMatch,
}

impl From<String> for Glob {
    fn from(text: String) -> Self {
        Self { pattern: WildMatch::new(&text), text }
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.text
    }
}

impl Glob {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Where a request goes, in the form in which a server would understand it.
#[derive(Debug, Clone)]
pub struct Route {
    /// With any port.
    pub host: String,
    /// Without its query.
    pub path: String,
    /// The path as a server that resolves nothing would take it, if that differs.
    unresolved: Option<String>,
}

impl Route {
    pub fn new(host: &str, path: &str) -> Self {
        let written = path.split(['?', '#']).next().unwrap_or_default();
        let mut host = host.trim_end_matches('.').to_ascii_lowercase();
        if host.contains(".:") {
            host = host.replace(".:", ":");
        }
        let is_plain = |segment: &str| {
            !matches!(segment, "" | "." | "..") && !segment.contains(['%', ';', '\\'])
        };
        if written
            .strip_prefix('/')
            .is_some_and(|rest| rest.is_empty() || rest.split('/').all(is_plain))
        {
            return Self { host, path: written.into(), unresolved: None };
        }
        let path = percent_decode_str(written).decode_utf8_lossy();
        let mut segments = Vec::new();
        for segment in path.split(['/', '\\']) {
            // Some servers take what follows a semicolon for parameters.
            match segment.split(';').next() {
                Some("" | ".") => {}
                Some("..") => drop(segments.pop()),
                _ => segments.push(segment),
            }
        }
        let path = format!("/{}", segments.join("/"));
        let whole = |segment| percent_decode_str(segment).decode_utf8_lossy().replace('/', "%2F");
        let unresolved = written.split('/').map(whole).collect::<Vec<_>>().join("/");
        Self { host, unresolved: (unresolved != path).then_some(unresolved), path }
    }

    /// Each way in which a server may read the path. The strictest terms of them all apply.
    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        [&self.path].into_iter().chain(&self.unresolved).map(String::as_str)
    }
}

/// The tool that gave a result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tool {
    None,
    Named(String),
    /// It could be any, so the strictest of the rules applies.
    Unknown,
}

impl Tool {
    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

/// Rejects a null, as an empty template value gives, which would widen a scope to everything.
pub(super) fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    parser: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(parser).map(Some)
}

pub(super) struct Scope<'a> {
    pub host: Option<&'a Glob>,
    pub path: Option<&'a str>,
    pub tool: Option<&'a Glob>,
}

impl Scope<'_> {
    pub fn holds(&self, route: &Route, path: &str, tool: Option<&str>) -> bool {
        let name = route.host.rsplit_once(':').map_or(route.host.as_str(), |(name, _)| name);
        let is_below = |prefix: &str| {
            let rest = path.strip_prefix(prefix.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.host.is_none_or(|it| it.pattern.matches(&route.host) || it.pattern.matches(name))
            && self.path.is_none_or(is_below)
            && self.tool.is_none_or(|it| tool.is_some_and(|name| it.pattern.matches(name)))
    }

    /// Rejects what could never match, and so would quietly do nothing.
    pub fn check(&self, at: &str) -> Result<(), SettingsError> {
        let fault = |field, problem| Err(SettingsError::new(format_args!("{at}{field}"), problem));
        let is_no_host = |c: char| c.is_ascii_uppercase() || c.is_whitespace() || c == '/';
        let is_plain = |path: &str| {
            !path.contains('*')
                && Route::new("", path).path.trim_end_matches('/') == path.trim_end_matches('/')
        };
        match self {
            Self { host: Some(host), .. }
                if host.text.is_empty() || host.text.contains(is_no_host) =>
            {
                fault("host", "must be a lower-case name such as api.example.com, and not a URL")
            }
            Self { path: Some(path), .. } if path.is_empty() || !is_plain(path) => {
                fault("path", "must be a prefix such as /v1/files, without *, escapes or a query")
            }
            Self { tool: Some(tool), .. } if tool.text.is_empty() => fault("tool", "is empty"),
            _ => Ok(()),
        }
    }
}
