//! `toolgate up`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use toolgate_core::policy::{Action, Exception};
use toolgate_core::protocol::Protocol;
use toolgate_core::settings::Settings;

use super::{Status, choice, interruption};
use crate::config::Changes;
use crate::config::keys;
use crate::config::policy;
use crate::config::socket_address;
use crate::gateway::{self, Frontage, Gateway, Plan, Upstream};
use crate::voting;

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

/// What a plan is put together from.
#[derive(Clone)]
struct Parts {
    written: Plan,
    keys: Option<String>,
    /// On the review page.
    marked: Vec<Exception>,
}

impl Parts {
    fn plan(&self) -> Plan {
        let mut plan = Plan { keys: self.keys.clone(), ..self.written.clone() };
        plan.policy.exceptions.extend_from_slice(&self.marked);
        plan
    }
}

impl Up {
    pub async fn run(self) -> Result<Status> {
        let mut interrupted = std::pin::pin!(interruption()?);
        let mut parts =
            Parts { written: self.written()?, keys: keys::read()?, marked: self.marked()? };
        // Each is followed apart, so that a slip in the policy can't hold up a change of keys.
        let mut written = Changes::new(parts.written.clone(), || self.written());
        let mut keys = Changes::new(parts.keys.clone(), keys::read);
        let mut marked = Changes::new(parts.marked.clone(), || self.marked());
        let plan = parts.plan();
        let mut gateway = tokio::select! {
            gateway = Gateway::start(plan, &self.gateway, &self.voting, "warn") => gateway?,
            () = &mut interrupted => return Ok(Status::Clean),
        };
        for (address, route) in gateway.addresses.iter().zip(&parts.written.routes) {
            tracing::info!("ready on http://{address}, guarding {}", route.upstream.origin);
        }
        loop {
            let changed = tokio::select! {
                error = gateway.failure() => return Err(error),
                () = &mut interrupted => return gateway.stop().await.map(|()| Status::Clean),
                written = written.next() => Parts { written, ..parts.clone() },
                keys = keys.next() => Parts { keys, ..parts.clone() },
                marked = marked.next() => Parts { marked, ..parts.clone() },
            };
            if let Err(error) = gateway.check(&changed.plan()) {
                tracing::error!("a change was not applied: {error:#}");
                continue;
            }
            parts = changed;
            // To go on would leave Envoy with a policy or keys that the operator has withdrawn.
            gateway.apply(parts.plan()).context("can't hand a change to Envoy")?;
            let Settings { action, enforce_percent, .. } = parts.written.policy;
            tracing::info!(
                "the change has been applied: action {}, enforce_percent {enforce_percent}",
                json!(action)
            );
        }
    }

    fn marked(&self) -> Result<Vec<Exception>> {
        self.gateway.server.audit.exceptions()
    }

    /// The policy file and the options.
    fn written(&self) -> Result<Plan> {
        let mut policy = self.config.as_deref().map(policy::read).transpose()?.unwrap_or_default();
        policy.protocol = self.protocol.unwrap_or(policy.protocol);
        policy.action = self.action.unwrap_or(policy.action);
        policy.memory = self.voting.settings(policy.memory)?;
        if let Some(phrases) = self.gateway.scanner.phrases()? {
            ensure!(
                policy.patterns.is_empty(),
                "give phrases in the policy or in --patterns, not both"
            );
            policy.patterns = phrases;
        }
        let routes =
            if self.upstream.is_empty() { Frontage::all_in(&policy)? } else { self.routes()? };
        ensure!(!routes.is_empty(), "give --upstream, or name `upstreams` in the policy");
        Ok(Plan { routes, policy, keys: None })
    }

    fn routes(&self) -> Result<Vec<Frontage>> {
        let listen =
            if self.listen.is_empty() { vec![DEFAULT_ADDRESS] } else { self.listen.clone() };
        ensure!(listen.len() == self.upstream.len(), "give one --listen for each --upstream");
        let pairs = self.upstream.iter().cloned().zip(listen);
        Ok(pairs.map(|(upstream, listen)| Frontage { listen, upstream, protocol: None }).collect())
    }
}
