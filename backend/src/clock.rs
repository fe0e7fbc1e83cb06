//! The time, in the form that `core` takes it.

use std::time::SystemTime;

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
