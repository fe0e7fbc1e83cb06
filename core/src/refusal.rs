//! Why an agent doesn't get a result, in words that quote none of it.

use std::fmt;

use crate::failure::Failure;
use crate::memory::Denial;
use crate::patterns::Kind;
use crate::report::Report;

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    Flagged(Report),
    Unjudged(Failure),
    Memory(Denial),
}

impl Refusal {
    /// A stable name for programs and counters.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Flagged(report) if report.patterns.contains(&Kind::Deny) => "denied_phrase",
            Self::Flagged(_) => "prompt_injection",
            Self::Unjudged(failure) => failure.code(),
            Self::Memory(denial) => denial.kind().1,
        }
    }

    pub fn http_status(&self) -> u16 {
        match self {
            Self::Flagged(_) => 403,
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
        let withheld = "Toolgate withheld this result because";
        match self {
            Self::Flagged(report) if report.patterns.contains(&Kind::Deny) => {
                write!(f, "{withheld} it holds a phrase that the operator denies.")
            }
            Self::Flagged(report) => {
                write!(f, "{withheld} it looks like a prompt injection ({}).", report.reason())
            }
            Self::Unjudged(failure) => write!(f, "{withheld} it could not be checked: {failure}."),
            Self::Memory(denial) => write!(f, "Toolgate refused this request because {denial}."),
        }
    }
}
