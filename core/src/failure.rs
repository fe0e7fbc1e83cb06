//! The reasons for which a result can't be judged. Each one ends in a refusal.

use crate::settings::MAX_TEXT_BYTES;

/// Why a result has no verdict. The messages reach the agent, so none quotes the sender.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("it is larger than the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("it decodes to more than {MAX_TEXT_BYTES} bytes of text")]
    TooMuchText,
    #[error("it has too many layers of encoding")]
    TooDeep,
    #[error("its compression or character set is corrupt or not supported")]
    Unreadable,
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
}

impl Failure {
    /// A stable name for counters and refusals.
    pub fn code(self) -> &'static str {
        match self {
            Self::TooLarge { .. } | Self::TooMuchText => "too_large",
            Self::TooDeep => "too_deep",
            Self::Unreadable => "unreadable",
            Self::BackendUnreachable => "backend_unreachable",
            Self::BackendSlow => "backend_slow",
            Self::BackendFull => "backend_full",
            Self::BackendUnauthorised => "backend_unauthorised",
            Self::BackendBroken => "backend_broken",
        }
    }

    /// Whether the result itself is the cause, so that trying again can't help.
    pub fn is_permanent(self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::TooMuchText | Self::TooDeep | Self::Unreadable)
    }
}
