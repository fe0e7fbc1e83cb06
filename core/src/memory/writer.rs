//! Who wrote a record.

use std::fmt;

use serde::{Deserialize, Serialize};

/// `user:NAME`, `peer:URI`, `anonymous` or `legacy`. Any other text is read as a user's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(from = "String")]
pub struct Writer(String);

impl Writer {
    pub fn user(name: &str) -> Self {
        Self(format!("user:{name}"))
    }

    /// A workload, which speaks for all of its users.
    pub fn peer(uri: &str) -> Self {
        Self(format!("peer:{uri}"))
    }

    pub fn anonymous() -> Self {
        Self("anonymous".into())
    }

    /// Whoever wrote what was enrolled.
    pub fn legacy() -> Self {
        Self("legacy".into())
    }

    pub fn is_user(&self) -> bool {
        self.0.starts_with("user:")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Writer {
    fn from(text: String) -> Self {
        let has_kind = text.starts_with("user:") || text.starts_with("peer:");
        if has_kind || text == "anonymous" || text == "legacy" {
            Self(text)
        } else {
            Self::user(&text)
        }
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
