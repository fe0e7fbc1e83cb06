//! The backend's HTTP interface. See docs/backend.md.

mod admission;
mod audit;
mod defender;
mod error;
mod memory;
mod metrics;
mod openapi;
mod scoring;
mod shared;
mod system_one;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use toolgate_core::memory::handles::POOLS_PATH;
use toolgate_core::memory::{Keys, MemorySettings};
use toolgate_core::patterns::Patterns;
use toolgate_core::wire::{AUDIT_PATH, SCAN_PATH, SCORE_PATH, TOKEN_VARIABLE, deadline};

use crate::config::Changes;
use crate::config::keys;
use crate::scanner::Scanner;
use crate::voting::relay::Relay;
use crate::voting::{self, Voter};
use crate::{classifier, review};
pub use error::ApiError;
pub use shared::Shared;

const SHORTEST_TOKEN: usize = 16;
/// What the endpoints that pose as a model call it.
const MODEL_NAME: &str = concat!("toolgate-", env!("CARGO_PKG_VERSION"));
/// Smaller bodies parse faster than they could be handed to another thread.
const LARGE_BODY: usize = 64 << 10;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "server")]
pub struct Options {
    /// How much text may wait or be in work. More is refused with status 429
    #[arg(long, value_name = "MIB", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=2048))]
    queue: u16,
    #[command(flatten)]
    pub audit: crate::audit::Options,
    /// Serve the review page here. It needs a token in TOOLGATE_REVIEW_TOKEN
    #[arg(long, value_name = "ADDR", value_parser = crate::config::socket_address, help_heading = "Audit")]
    review_listen: Option<SocketAddr>,
}

/// Gives up at the deadline for `bytes` of text.
async fn in_time<T>(bytes: usize, work: impl Future<Output = Result<T>>) -> Result<T, ApiError> {
    Ok(timeout(deadline(bytes), work).await.map_err(|_| ApiError::Late)??)
}

async fn parse<T: DeserializeOwned + Send + 'static>(body: Vec<u8>) -> Result<T, ApiError> {
    let is_large = body.len() > LARGE_BODY;
    let parse = move || serde_json::from_slice(&body).map_err(|e| ApiError::Invalid(e.to_string()));
    if is_large { spawn_blocking(parse).await.context("parsing stopped")? } else { parse() }
}

pub struct Server {
    listener: TcpListener,
    pub shared: Arc<Shared>,
    has_token: bool,
    /// The review page, and the stand-in for the agents' LLM.
    others: Vec<(TcpListener, Router)>,
}

impl Server {
    pub async fn bind(
        address: SocketAddr,
        token: Option<String>,
        options: &Options,
        threads: usize,
    ) -> Result<Self> {
        let has_token = token.is_some();
        check_exposure(address, has_token)?;
        // Or any local program could forge records, and have them made into exceptions.
        ensure!(
            has_token || !options.audit.keeps_text(),
            "--quarantine needs a token in {TOKEN_VARIABLE}, for the filter too"
        );
        token.iter().try_for_each(|token| check_token(TOKEN_VARIABLE, token))?;
        let shared = Shared::new(token, options, threads)?;
        let (shared, mut others) = (Arc::new(shared), Vec::new());
        if let Some(address) = options.review_listen {
            let (router, listener) = (review::router(&shared)?, listen(address).await?);
            tracing::info!("the review page is at http://{}", listener.local_addr()?);
            others.push((listener, router));
        }
        Ok(Self { listener: listen(address).await?, shared, has_token, others })
    }

    /// Stands in for the agents' LLM, if `options` name one.
    /// If `is_open`, agents connect straight to it, and so have no token.
    pub async fn bind_relay(&mut self, options: &voting::Options, is_open: bool) -> Result<()> {
        let Some(llm) = &options.llm else { return Ok(()) };
        check_exposure(options.llm_listen, self.has_token)?;
        let (listener, relay) = (listen(options.llm_listen).await?, Relay::new(options, llm)?);
        let address = listener.local_addr()?;
        tracing::info!("agents reach their LLM at http://{address}");
        let state =
            memory::Listener { shared: Arc::clone(&self.shared), relay, demands_token: !is_open };
        self.others
            .push((listener, Router::new().fallback(memory::relay).with_state(Arc::new(state))));
        Ok(())
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Loads the model, which makes the server ready. Probes are answered meanwhile.
    pub fn load(
        &self,
        patterns: Patterns,
        options: classifier::Options,
        voting: voting::Options,
        settings: MemorySettings,
    ) -> impl Future<Output = Result<()>> + use<> {
        let shared = Arc::clone(&self.shared);
        async move {
            ensure!(options.max_tier > 1, "--max-tier 1 is only for `scan` and `eval`");
            let text = keys::read()?;
            let keys = settings.vote.as_ref().map(|_| Keys::parse(text.as_deref())).transpose()?;
            let scanner = Scanner::load(patterns, &options, shared.metrics.work.clone()).await?;
            if let Some((keys, classifier)) = keys.zip(scanner.classifier.as_ref()) {
                let voter = Voter::load(&voting, settings, keys, &classifier.engine).await?;
                shared.voter.get_or_init(|| voter);
                tokio::spawn(follow_keys(Arc::clone(&shared), text));
            }
            if let Some(classifier) = &scanner.classifier {
                let name = classifier.name()?;
                shared.model.get_or_init(|| name);
            }
            shared.scanner.get_or_init(|| scanner);
            Ok(())
        }
    }

    /// Serves until `stop`, and then finishes the requests that it has.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let router = Router::new()
            .route(SCORE_PATH, post(scoring::score))
            .route(SCAN_PATH, post(scoring::scan))
            .route(AUDIT_PATH, post(audit::add))
            .route("/v1/systemone", post(system_one::answer))
            .route("/v1/chat/completions", post(defender::complete))
            .route(POOLS_PATH, post(memory::leave_pools))
            .route("/v1/memory/answer", post(memory::answer))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .route("/openapi.json", get(async || Json(openapi::description())))
            .with_state(self.shared);
        let stop = stop.shared();
        let serve = |(listener, router): (TcpListener, Router)| {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            axum::serve(listener, router).with_graceful_shutdown(stop.clone()).into_future()
        };
        try_join_all([(self.listener, router)].into_iter().chain(self.others).map(serve)).await?;
        Ok(())
    }
}

async fn follow_keys(shared: Arc<Shared>, text: Option<String>) {
    let mut changes = Changes::new(text, keys::read);
    while let Some(voter) = shared.voter.get().filter(|_| keys::are_in_file()) {
        match Keys::parse(changes.next().await.as_deref()) {
            Ok(keys) => voter.set_keys(keys),
            Err(error) => tracing::error!("the vote keeps its keys: {error}"),
        }
    }
}

pub fn check_token(variable: &str, token: &str) -> Result<()> {
    ensure!(
        token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{variable} must be {SHORTEST_TOKEN} or more ASCII characters, without spaces. \
         Make one with `openssl rand -hex 32`"
    );
    Ok(())
}

fn check_exposure(address: SocketAddr, has_token: bool) -> Result<()> {
    ensure!(
        has_token || address.ip().is_loopback(),
        "{address} is not a loopback address, so {TOKEN_VARIABLE} must hold a token. \
         Make one with `openssl rand -hex 32`"
    );
    Ok(())
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("can't listen on {address}"))
}

async fn ready(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.scanner().map(|_| "ready\n")
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let filter = match shared.envoy.get() {
        Some(admin) => admin.filter_counters().await.unwrap_or_default(),
        None => Vec::new(),
    };
    shared.metrics.render(shared.admission.queued_bytes(), &filter)
}
