//! Signs what agents write to a memory store, and verifies what they read. See docs/memory.md.

mod canonical;
mod denial;
pub mod handles;
mod keys;
pub(crate) mod read;
mod record;
mod settings;
pub mod stores;
mod tag;
pub(crate) mod visit;
pub(crate) mod write;
mod writer;

pub use denial::Denial;
pub use keys::{KEYS_VARIABLE, Keys, KeysError};
pub use record::{Fields, Record, Verified};
pub use settings::{Identity, MemorySettings, Unverified};
pub use tag::{Claims, Notary, Rejection};
pub use writer::Writer;

#[cfg(test)]
mod tests;
