//! `toolgate up`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use toolgate_core::policy::Action;
use toolgate_core::protocol::Protocol;

use super::{Status, choice, interruption, socket_address};
use crate::changes::Changes;
use crate::gateway::{self, Gateway, Plan, Route, Upstream};
use crate::{keys, policy_file, voting};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

#[derive(clap::Args)]
pub struct Up {
    /// A tool, MCP server, LLM or memory store, such as http://localhost:8000. May be repeated
    #[arg(long, value_name = "URL", required_unless_present = "config")]
    upstream: Vec<Upstream>,
    /// Where agents connect instead, once for each --upstream [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", requires = "upstream", value_parser = socket_address)]
    listen: Vec<SocketAddr>,
    /// A policy, in YAML or JSON. Changes to it apply at once
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// auto, http, mcp or llm, or for a memory store chroma, qdrant or memory [default: auto]
    #[arg(long, value_name = "NAME", value_parser = choice::<Protocol>)]
    protocol: Option<Protocol>,
    /// block, redact or observe [default: block]
    #[arg(long, value_name = "NAME", conflicts_with = "config", value_parser = choice::<Action>)]
    action: Option<Action>,
    #[command(flatten)]
    pub gateway: gateway::Options,
    #[command(flatten)]
    voting: voting::Options,
}

impl Up {
    pub async fn run(self) -> Result<Status> {
        let (plan, mut interrupted) = (self.plan()?, std::pin::pin!(interruption()?));
        let (routes, mut changes) =
            (plan.routes.clone(), Changes::new(plan.clone(), || self.plan()));
        let mut gateway = tokio::select! {
            gateway = Gateway::start(plan, &self.gateway, &self.voting, "warn") => gateway?,
            () = &mut interrupted => return Ok(Status::Clean),
        };
        for (address, route) in gateway.addresses.iter().zip(routes) {
            tracing::info!("ready on http://{address}, guarding {}", route.upstream.origin);
        }
        loop {
            tokio::select! {
                error = gateway.failure() => return Err(error),
                () = &mut interrupted => return gateway.stop().await.map(|()| Status::Clean),
                plan = changes.next() => match gateway.apply(plan) {
                    Ok(()) => tracing::info!("the change has been applied"),
                    Err(error) => tracing::error!("a change was not applied: {error:#}"),
                },
            }
        }
    }

    /// The policy file, with what the options override and the review page has added.
    fn plan(&self) -> Result<Plan> {
        let mut policy =
            self.config.as_deref().map(policy_file::read).transpose()?.unwrap_or_default();
        policy.protocol = self.protocol.unwrap_or(policy.protocol);
        policy.action = self.action.unwrap_or(policy.action);
        policy.memory = self.voting.settings(policy.memory)?;
        if let Some(phrases) = self.gateway.scanner.phrases()? {
            policy.patterns = phrases;
        }
        policy.exceptions.extend(self.gateway.server.audit.exceptions()?);
        let routes =
            if self.upstream.is_empty() { Route::all_in(&policy)? } else { self.routes()? };
        ensure!(!routes.is_empty(), "give --upstream, or name `upstreams` in the policy");
        Ok(Plan { routes, policy, keys: keys::read()? })
    }

    fn routes(&self) -> Result<Vec<Route>> {
        let listen =
            if self.listen.is_empty() { vec![DEFAULT_ADDRESS] } else { self.listen.clone() };
        ensure!(listen.len() == self.upstream.len(), "give one --listen for each --upstream");
        let pairs = self.upstream.iter().cloned().zip(listen);
        Ok(pairs.map(|(upstream, listen)| Route { listen, upstream, protocol: None }).collect())
    }
}
