//! `toolgate serve`.

use std::env;
use std::net::SocketAddr;

use anyhow::Result;
use toolgate_core::wire::TOKEN_VARIABLE;

use super::{Status, interruption, socket_address};
use crate::server::{DEFAULT_QUEUE_MIB, Server};
use crate::{scanner, voting};

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen. Any address but loopback needs a token in TOOLGATE_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9200", value_parser = socket_address)]
    listen: SocketAddr,
    /// How much text may wait or be in work. More is refused with status 429
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_QUEUE_MIB, value_parser = clap::value_parser!(u16).range(1..))]
    queue: u16,
    #[command(flatten)]
    pub scanner: scanner::Options,
    #[command(flatten)]
    voting: voting::Options,
}

impl Serve {
    pub async fn run(self) -> Result<Status> {
        let token = env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().trim().into());
        let mut server = Server::bind(self.listen, token, self.queue).await?;
        server.bind_relay(&self.voting, false).await?;
        let (_, patterns) = self.scanner.patterns()?;
        let (address, loaded) = (
            server.address()?,
            server.load(
                patterns,
                self.scanner.classifier,
                self.voting,
                voting::keys_in_environment(),
            ),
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
