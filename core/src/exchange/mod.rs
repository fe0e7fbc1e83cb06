//! The state machine of one request and its response.
//!
//! Envoy crashes or leaks if a filter writes or resumes at the wrong moment. The rules are in
//! docs/architecture.md, and the pretend host in `tests` enforces them.

mod background;
mod body;
mod carry;
mod frames;
mod head;
mod host;
mod identity;
mod llm;
mod memory;
mod request;
mod response;
mod session;
mod stream;
mod watch;
mod whole;

pub use background::{Background, Job};
pub use host::{Flow, Header, Host, Outside};
pub use memory::VERIFIED_HEADER;
pub use session::Session;

use crate::failure::Failure;
use crate::media::Media;
use crate::refusal::Refusal;

const MEMORY_COUNTERS: [&str; 7] = [
    "memory_signed",
    "memory_returned",
    "memory_unsigned",
    "memory_unknown_key",
    "memory_bad_tag",
    "memory_expired",
    "memory_revoked",
];

/// The counters that start at zero so that a rate can be taken of them.
pub fn counters() -> Vec<String> {
    let plain = [
        "exchanges",
        "exchanges_passed",
        "exchanges_changed",
        "exchanges_abandoned",
        "allowed",
        "redacted",
        "excused",
        "remembered",
        "audit_lost",
    ];
    let codes = || Refusal::CODES.into_iter().chain(Failure::BACKEND_CODES);
    (plain.into_iter().chain(codes()).map(String::from))
        .chain(codes().map(|code| format!("observed_{code}")))
        .chain(Failure::BACKEND_CODES.map(|code| format!("let_through_{code}")))
        .chain(Media::ALL.map(|media| format!("media_{}", media.name())))
        .chain(MEMORY_COUNTERS.map(String::from))
        .collect()
}

#[cfg(any(test, feature = "pretend"))]
pub mod pretend;
#[cfg(test)]
mod tests;
