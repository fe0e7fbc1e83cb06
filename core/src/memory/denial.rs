//! Why a request to a memory store is refused. The messages quote nothing.

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("it can't sign or verify the records at this endpoint")]
    UnknownEndpoint,
    #[error("the request is not valid: {0}")]
    Invalid(&'static str),
    #[error("the request lacks the authenticated {0} that this route needs")]
    NoIdentity(&'static str),
    #[error("its writer has been revoked")]
    Revoked,
    #[error(
        "record {number} of the write looks like a prompt injection ({reason}). Nothing was written"
    )]
    Injection { number: usize, reason: String },
    #[error("it holds a memory handle in place of text")]
    HoldsHandle,
    #[error(
        "record {number} of the write has the id of a stored record that is not verified. \
         Delete or enrol that one first. Nothing was written"
    )]
    Unverified { number: usize },
    #[error(
        "record {number} of the write has too many writers. Write it whole. Nothing was written"
    )]
    TooManyWriters { number: usize },
    #[error("there is no verified record with that id")]
    NotFound,
    #[error("the store answered with status {0}")]
    StoreRefused(u16),
    #[error("the store's reply could not be understood")]
    StoreBroken,
}

impl Denial {
    /// The status, and a stable name for programs and counters.
    pub fn kind(&self) -> (u16, &'static str) {
        match self {
            // MCP clients take 405 to mean that a server has no stream to offer.
            Self::UnknownEndpoint => (405, "memory_unknown_endpoint"),
            Self::Invalid(_) => (400, "memory_invalid"),
            Self::NoIdentity(_) => (401, "memory_no_identity"),
            Self::Revoked => (403, "memory_writer_revoked"),
            Self::Injection { .. } => (403, "prompt_injection"),
            Self::HoldsHandle => (400, "memory_holds_handle"),
            Self::Unverified { .. } | Self::TooManyWriters { .. } => (409, "memory_conflict"),
            Self::NotFound => (404, "memory_not_found"),
            Self::StoreRefused(status @ 400..600) => (*status, "memory_store_failed"),
            Self::StoreRefused(_) | Self::StoreBroken => (502, "memory_store_failed"),
        }
    }
}
