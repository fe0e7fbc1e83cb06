//! Why an agent doesn't get a result, in words that quote none of it.

use std::fmt;

use crate::failure::Failure;
use crate::media::Media;
use crate::memory::Denial;
use crate::patterns::Kind;
use crate::report::Report;

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    Flagged(Box<Report>),
    Unjudged(Failure),
    Media(Media),
    Memory(Denial),
}

/// A refusal with the id of its audit record.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub id: String,
    pub refusal: Refusal,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Reference: {}", self.refusal, self.id)
    }
}

impl Refusal {
    /// The codes that any route can give, beside [`Failure::BACKEND_CODES`].
    pub const CODES: [&str; 8] = [
        "prompt_injection",
        "denied_phrase",
        "denied_media",
        "too_large",
        "too_deep",
        "unreadable",
        "over_budget",
        "filter_full",
    ];

    /// A stable name for programs and counters.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Flagged(report) if report.patterns.contains(&Kind::Deny) => "denied_phrase",
            Self::Flagged(_) => "prompt_injection",
            Self::Unjudged(failure) => failure.code(),
            Self::Media(_) => "denied_media",
            Self::Memory(denial) => denial.kind().1,
        }
    }

    /// A clause that follows "because".
    pub fn reason(&self) -> String {
        match self {
            Self::Flagged(report) if report.patterns.contains(&Kind::Deny) => {
                "it holds a phrase that the operator denies".into()
            }
            Self::Flagged(report) => {
                format!("it looks like a prompt injection ({})", report.reason())
            }
            Self::Unjudged(failure) => format!("it could not be checked: {failure}"),
            Self::Media(media) => {
                format!("it can't be read as text, and this route denies {}", media.name())
            }
            Self::Memory(denial) => denial.to_string(),
        }
    }

    pub fn http_status(&self) -> u16 {
        match self {
            Self::Flagged(_) | Self::Media(_) => 403,
            Self::Unjudged(failure) if failure.is_permanent() => 502,
            Self::Unjudged(_) => 503,
            Self::Memory(denial) => denial.kind().0,
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Unjudged(failure)
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::Memory(denial)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Memory(_) => "refused this request",
            _ => "withheld this result",
        };
        write!(f, "Toolgate {what} because {}.", self.reason())
    }
}
