//! The reasons for which a result can't be judged.

use crate::extract::{MAX_DECODING_DEPTH, MAX_NESTING};
use crate::settings::MAX_TEXT_BYTES;

/// The backend keeps room and time for results up to this size, whatever larger ones do.
pub const SMALL_BYTES: usize = 64 << 10;

/// Why a result has no verdict. The messages reach the agent, so none quotes the sender.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("it is larger than the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("it decompresses to more than the limit of {limit} bytes")]
    InflatesTooFar { limit: usize },
    #[error("it has an event, or a burst of events, over the limit of {limit} bytes")]
    EventTooLarge { limit: usize },
    #[error("it decodes to more than {MAX_TEXT_BYTES} bytes of text")]
    TooMuchText,
    #[error("it has too many layers of encoding for the limit of {MAX_DECODING_DEPTH}")]
    TooDeep,
    #[error("its JSON is nested deeper than the limit of {MAX_NESTING} levels")]
    TooNested,
    #[error("its compression or character set is corrupt or not supported")]
    Unreadable,
    #[error("the request is not valid JSON")]
    NotJson,
    #[error("so much of it is suspect that it used up its budget of model work")]
    OverBudget,
    #[error("the filter already holds its limit of {limit} bytes")]
    FilterFull { limit: usize },
    #[error("the Toolgate backend is unreachable")]
    BackendUnreachable,
    #[error("the Toolgate backend did not answer in time")]
    BackendSlow,
    #[error("the Toolgate backend's queue is full")]
    BackendFull,
    #[error("the Toolgate backend rejected the filter's token")]
    BackendUnauthorised,
    #[error("the Toolgate backend's reply was not a verdict")]
    BackendBroken,
    #[error("the Toolgate backend failed on it")]
    BackendFailed,
}

impl Failure {
    /// The codes of the failures that a route may let through.
    pub const BACKEND_CODES: [&str; 5] = [
        "backend_unreachable",
        "backend_slow",
        "backend_full",
        "backend_unauthorised",
        "backend_broken",
    ];

    /// A stable name for counters and refusals.
    pub fn code(self) -> &'static str {
        match self {
            Self::TooLarge { .. }
            | Self::InflatesTooFar { .. }
            | Self::EventTooLarge { .. }
            | Self::TooMuchText => "too_large",
            Self::TooDeep | Self::TooNested => "too_deep",
            Self::Unreadable | Self::NotJson => "unreadable",
            Self::OverBudget => "over_budget",
            Self::FilterFull { .. } => "filter_full",
            Self::BackendUnreachable => "backend_unreachable",
            Self::BackendSlow => "backend_slow",
            Self::BackendFull => "backend_full",
            Self::BackendUnauthorised => "backend_unauthorised",
            Self::BackendBroken | Self::BackendFailed => "backend_broken",
        }
    }

    /// Whether the result itself is the cause, so that trying again can't help.
    pub fn is_permanent(self) -> bool {
        !matches!(self, Self::FilterFull { .. }) && !Self::BACKEND_CODES.contains(&self.code())
    }

    /// Whether the sender of a result of this size could have brought it about. Such a failure
    /// never lets a result through.
    pub fn may_be_senders_doing(self, bytes: usize) -> bool {
        match self {
            Self::BackendUnreachable | Self::BackendUnauthorised | Self::BackendBroken => false,
            Self::BackendSlow | Self::BackendFull => bytes > SMALL_BYTES,
            _ => true,
        }
    }
}
