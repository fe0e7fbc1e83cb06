//! What an operator gives Toolgate: files, keys and addresses.

mod changes;
pub mod keys;
pub mod policy;

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use toolgate_core::extract::decode;
use toolgate_core::settings::from_json;

pub use changes::Changes;

/// The JSON file that `option` names.
pub fn read_json<T: DeserializeOwned>(option: &str, path: &Path) -> Result<T> {
    let read = || anyhow::Ok(from_json(decode(&fs::read(path)?, None).as_bytes())?);
    read().with_context(|| format!("{option} {}", path.display()))
}

pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().ok();
    // Clients that are told `localhost` can all reach IPv4.
    let address = addresses.and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address.context("expected a host and a port, such as 127.0.0.1:8080")
}
