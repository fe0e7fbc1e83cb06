//! Keeps retrieved pools until their handles expire: in this process, or in Valkey for replicas.

use std::time::Duration;

use anyhow::{Context, Result};
use moka::sync::Cache;
use redis::AsyncCommands;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use toolgate_core::memory::handles::{POOL_DIGITS, Pool};

const URL_VARIABLE: &str = "TOOLGATE_VALKEY_URL";
/// In this process, the pools that were used longest ago go first once they take more.
const MOST_BYTES: u64 = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(3);

pub enum Pools {
    InProcess(Cache<String, Vec<u8>>),
    Valkey { connection: ConnectionManager, seconds: u64 },
}

fn valkey_key(id: &str) -> String {
    format!("toolgate:pool:1:{id}")
}

impl Pools {
    pub async fn open(seconds: usize) -> Result<Self> {
        let seconds = seconds as u64;
        let Ok(url) = std::env::var(URL_VARIABLE) else {
            let cache = Cache::builder()
                .eviction_policy(moka::policy::EvictionPolicy::lru())
                .weigher(|_, json: &Vec<u8>| json.len().try_into().unwrap_or(u32::MAX))
                .max_capacity(MOST_BYTES)
                .time_to_live(Duration::from_secs(seconds));
            return Ok(Self::InProcess(cache.build()));
        };
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(1)
            .set_response_timeout(Some(PATIENCE));
        let connect =
            async { ConnectionManager::new_with_config(redis::Client::open(url)?, config).await };
        Ok(Self::Valkey {
            connection: connect.await.with_context(|| format!("can't reach {URL_VARIABLE}"))?,
            seconds,
        })
    }

    /// Returns its id, which can't be guessed.
    pub async fn leave(&self, pool: &Pool) -> Result<String> {
        let (id, json) =
            (hex::encode(rand::random::<[u8; POOL_DIGITS / 2]>()), serde_json::to_vec(pool)?);
        match self {
            Self::InProcess(cache) => cache.insert(id.clone(), json),
            Self::Valkey { connection, seconds } => {
                connection
                    .clone()
                    .set_ex::<_, _, ()>(valkey_key(&id), json, *seconds)
                    .await
                    .context("Valkey")?;
            }
        }
        Ok(id)
    }

    /// `None` if it has expired, or is another tenant's.
    pub async fn fetch(&self, id: &str, tenant: &str) -> Result<Option<Pool>> {
        let json: Option<Vec<u8>> = match self {
            Self::InProcess(cache) => cache.get(id),
            Self::Valkey { connection, .. } => {
                connection.clone().get(valkey_key(id)).await.context("Valkey")?
            }
        };
        let pool = json.and_then(|json| serde_json::from_slice::<Pool>(&json).ok());
        Ok(pool.filter(|pool| pool.tenant == tenant))
    }
}
