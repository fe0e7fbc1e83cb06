//! `toolgate up`.

use std::net::SocketAddr;

use anyhow::Result;
use toolgate_core::protocol::Protocol;

use super::{Status, interruption, protocol, socket_address};
use crate::gateway::{self, Gateway, Route, Upstream};
use crate::voting;

#[derive(clap::Args)]
pub struct Up {
    /// The tool, MCP server or memory store, such as http://localhost:8000
    #[arg(long, value_name = "URL")]
    upstream: Upstream,
    /// Where agents connect instead
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = socket_address)]
    listen: SocketAddr,
    /// auto, http or mcp for tools, and chroma, qdrant or memory for a memory store
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = protocol)]
    protocol: Protocol,
    #[command(flatten)]
    pub gateway: gateway::Options,
    #[command(flatten)]
    voting: voting::Options,
}

impl Up {
    pub async fn run(self) -> Result<Status> {
        let route = Route {
            listen: self.listen,
            upstream: self.upstream,
            protocol: self.protocol,
            voting: self.voting,
            keys: voting::keys_in_environment(),
        };
        let mut interrupted = std::pin::pin!(interruption()?);
        let mut gateway = tokio::select! {
            gateway = Gateway::start(&route, &self.gateway, "warn") => gateway?,
            () = &mut interrupted => return Ok(Status::Clean),
        };
        tracing::info!("ready on http://{}, guarding {}", gateway.address, route.upstream.origin);
        tokio::select! {
            error = gateway.failure() => Err(error),
            () = interrupted => gateway.stop().await.map(|()| Status::Clean),
        }
    }
}
