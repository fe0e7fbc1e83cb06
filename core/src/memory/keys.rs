//! The keys that sign and verify records.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::canonical::frame;

pub const KEYS_VARIABLE: &str = "TOOLGATE_MEMORY_KEYS";
const SHORTEST_KEY: usize = 32;
const LONGEST_ID: usize = 32;

pub(super) type Hasher = Hmac<Sha256>;

/// It quotes nothing, since any part of the text could be a key.
#[derive(Debug, thiserror::Error)]
#[error(
    "{KEYS_VARIABLE} {0}. It takes id:hex[,id:hex…]. \
     Make a key with: export {KEYS_VARIABLE}=$(toolgate memory key)"
)]
pub struct KeysError(String);

/// The first signs, and all verify.
pub struct Keys(Vec<(String, Hasher)>);

impl Keys {
    pub fn parse(text: Option<&str>) -> Result<Self, KeysError> {
        let text = text.map(str::trim).filter(|text| !text.is_empty());
        let text = text.ok_or_else(|| KeysError("is not set".into()))?;
        let mut keys: Vec<(String, Hasher)> = Vec::new();
        for (number, entry) in (1..).zip(text.split(',')) {
            let fault =
                |problem: &str| KeysError(format!("has a fault in key {number}: {problem}"));
            let (id, digits) = entry.trim().split_once(':').ok_or_else(|| fault("it has no id"))?;
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if id.is_empty() || id.len() > LONGEST_ID || !id.bytes().all(is_plain) {
                return Err(fault("its id must be 1 to 32 letters, digits, - or _"));
            }
            if keys.iter().any(|(other, _)| other == id) {
                return Err(fault("another key has its id"));
            }
            let key = hex::decode(digits).map_err(|_| fault("it is not hex"))?;
            let hasher = Hasher::new_from_slice(&key).ok().filter(|_| key.len() >= SHORTEST_KEY);
            keys.push((id.into(), hasher.ok_or_else(|| fault("it is shorter than 64 digits"))?));
        }
        Ok(Self(keys))
    }

    /// Each key's id, and its working key for one tenant of one store.
    pub(super) fn derive(&self, tenant: &str, store: &str) -> Vec<(String, Hasher)> {
        let derive = |(id, master): &(String, Hasher)| {
            let mut hasher = master.clone();
            for part in ["toolgate memory key 1", tenant, store] {
                frame(&mut hasher, part);
            }
            Some((id.clone(), Hasher::new_from_slice(&hasher.finalize().into_bytes()).ok()?))
        };
        self.0.iter().filter_map(derive).collect()
    }
}
