//! `toolgate serve`.

use std::env;
use std::net::SocketAddr;

use anyhow::Result;
use toolgate_core::memory::MemorySettings;
use toolgate_core::wire::TOKEN_VARIABLE;

use super::{Status, interruption};
use crate::config::socket_address;
use crate::server::{self, Server};
use crate::{scanner, voting};

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen. Any address but loopback needs a token in TOOLGATE_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9200", value_parser = socket_address)]
    listen: SocketAddr,
    #[command(flatten)]
    server: server::Options,
    #[command(flatten)]
    pub scanner: scanner::Options,
    #[command(flatten)]
    voting: voting::Options,
}

impl Serve {
    pub async fn run(self) -> Result<Status> {
        let token = env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().trim().into());
        let mut server =
            Server::bind(self.listen, token, &self.server, self.scanner.classifier.threads())
                .await?;
        server.bind_relay(&self.voting, false).await?;
        let patterns = self.scanner.patterns()?;
        let memory = self.voting.settings(MemorySettings::default())?;
        let (address, loaded) = (
            server.address()?,
            server.load(patterns, self.scanner.classifier, self.voting, memory),
        );
        let mut serving = std::pin::pin!(server.run(interruption()?));
        tokio::select! {
            loaded = loaded => loaded?,
            stopped = &mut serving => return stopped.map(|()| Status::Clean),
        }
        tracing::info!("ready on http://{address}");
        serving.await.map(|()| Status::Clean)
    }
}
