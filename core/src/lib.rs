//! All of Toolgate that is a function of bytes and settings. It does no I/O and reads no clock.

pub mod audit;
pub mod compression;
mod edit;
pub mod errands;
pub mod exchange;
pub mod extract;
pub mod failure;
pub mod guard;
pub mod inspection;
pub mod json;
mod judge;
pub mod media;
pub mod memory;
pub mod normalise;
pub mod patterns;
pub mod policy;
pub mod protocol;
pub mod questions;
pub mod refusal;
pub mod report;
mod room;
pub mod settings;
pub mod vote;
pub mod wire;

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    pub fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }
}
