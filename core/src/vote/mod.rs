//! The arithmetic of the certified vote: who reads what, who wins, and what that guarantees.

mod bound;
mod groups;
mod settings;
mod tally;

pub use bound::sampling_bound;
pub use groups::{Quota, groups, units};
pub use settings::{Strategy, Unit, VoteSettings};
pub use tally::{Tally, tally};

#[cfg(test)]
mod tests;
