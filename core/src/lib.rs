//! All of Toolgate that is a function of bytes and settings. It does no I/O and reads no clock.

pub mod compression;
pub mod exchange;
pub mod extract;
pub mod failure;
pub mod inspection;
pub mod normalise;
pub mod patterns;
pub mod protocol;
pub mod refusal;
pub mod report;
pub mod settings;
pub mod wire;
