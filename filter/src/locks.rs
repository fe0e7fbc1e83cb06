//! Leases in the data that Envoy's workers share. A key there can't be removed, so all names map
//! onto a few.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use proxy_wasm::hostcalls::{get_shared_data, set_shared_data};

const LOCKS: u64 = 256;

fn key(number: u64) -> String {
    format!("toolgate.lock.{}", number % LOCKS)
}

/// Only a key that exists can be swapped atomically. Envoy configures its main thread first.
pub fn create() {
    for key in (0..LOCKS).map(key) {
        if !matches!(get_shared_data(&key), Ok((_, Some(_)))) {
            let _ = set_shared_data(&key, Some(&0_u64.to_be_bytes()), None);
        }
    }
}

pub fn swap(name: &str, lease: Duration, allows: &dyn Fn(Duration) -> bool) -> bool {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let key = key(hasher.finish());
    let Ok((value, version)) = get_shared_data(&key) else { return false };
    let current = value.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
    let lease = (lease.as_nanos() as u64).to_be_bytes();
    allows(Duration::from_nanos(current)) && set_shared_data(&key, Some(&lease), version).is_ok()
}
