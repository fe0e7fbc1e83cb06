//! Envoy's admin interface, on a socket that only this user can open. An agent could reach a port.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use reqwest::Client;

#[derive(Clone)]
pub struct Admin(Client);

impl Admin {
    pub fn new(socket: &Path) -> Result<Self> {
        Ok(Self(Client::builder().unix_socket(socket).timeout(Duration::from_secs(5)).build()?))
    }

    /// The counters and gauges whose names match `pattern`.
    async fn stats(&self, pattern: &str) -> Result<Vec<(String, u64)>> {
        let text =
            self.0.get(format!("http://envoy/stats?filter={pattern}")).send().await?.text().await?;
        let stat = |line: &str| {
            line.split_once(": ").and_then(|(name, it)| Some((name.into(), it.parse().ok()?)))
        };
        Ok(text.lines().filter_map(stat).collect())
    }

    pub async fn filter_counters(&self) -> Result<Vec<(String, u64)>> {
        let stats = self.stats("wasmcustom.toolgate_").await?.into_iter();
        Ok(stats.map(|(name, count)| (name.replace("wasmcustom.", ""), count)).collect())
    }

    /// Takes no more connections, and waits for the requests that Envoy has.
    pub async fn drain(&self) -> Result<()> {
        self.0.post("http://envoy/drain_listeners").send().await?;
        while self.stats("toolgate.downstream_rq_active").await?.iter().any(|(_, count)| *count > 0)
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
