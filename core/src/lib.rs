pub mod extract;
pub mod failure;
pub mod normalise;
