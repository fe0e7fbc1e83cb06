//! The backend's HTTP interface. See docs/backend.md.

mod admission;
mod defender;
mod error;
mod memory;
mod metrics;
mod scoring;
mod system_one;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use axum::extract::{Request, State};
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
use toolgate_core::memory::Keys;
use toolgate_core::memory::handles::POOLS_PATH;
use toolgate_core::patterns::Patterns;
use toolgate_core::wire::{SCORE_PATH, TOKEN_VARIABLE, deadline};

use crate::classifier;
use crate::scanner::Scanner;
use crate::voting::relay::Relay;
use crate::voting::{self, Voter};
use admission::Admission;
pub use error::ApiError;
use metrics::Metrics;

pub const DEFAULT_QUEUE_MIB: u16 = 32;
const VOTES_QUEUE_BYTES: usize = 256 << 20;
const SHORTEST_TOKEN: usize = 16;
/// What the endpoints that pose as a model call it.
const MODEL_NAME: &str = concat!("toolgate-", env!("CARGO_PKG_VERSION"));
/// Smaller bodies parse faster than they could be handed to another thread.
const LARGE_BODY: usize = 64 << 10;

struct Shared {
    /// Empty until the model has loaded.
    scanner: OnceLock<Scanner>,
    voter: OnceLock<Voter>,
    admission: Admission,
    /// Votes wait long for an LLM, and must not take the room of scans.
    votes: Admission,
    metrics: Metrics,
}

impl Shared {
    fn scanner(&self) -> Result<&Scanner, ApiError> {
        self.scanner.get().ok_or(ApiError::Loading)
    }

    /// Reads a request's body and has it judged, in the queue and on the record.
    /// `judge` also says whether it flagged the text.
    async fn serve<T>(
        &self,
        request: Request,
        limit: usize,
        judge: impl AsyncFnOnce(&Scanner, Vec<u8>) -> Result<(T, bool), ApiError>,
    ) -> Result<Json<T>, ApiError> {
        let started = Instant::now();
        let reply = async {
            let (body, _room) = self.admission.admit(request, limit).await?;
            judge(self.scanner()?, body).await
        };
        let reply = reply.await;
        self.metrics.record(reply.as_ref().map(|(_, is_flagged)| *is_flagged), started.elapsed());
        reply.map(|(reply, _)| Json(reply))
    }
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
    shared: Arc<Shared>,
    has_token: bool,
    relay: Option<(TcpListener, memory::Listener)>,
}

impl Server {
    pub async fn bind(address: SocketAddr, token: Option<String>, queue_mib: u16) -> Result<Self> {
        let has_token = token.is_some();
        check_exposure(address, has_token)?;
        let is_usable =
            |t: &str| t.len() >= SHORTEST_TOKEN && t.bytes().all(|b| b.is_ascii_graphic());
        ensure!(
            token.as_deref().is_none_or(is_usable),
            "{TOKEN_VARIABLE} must be {SHORTEST_TOKEN} or more ASCII characters, without spaces"
        );
        let shared = Shared {
            scanner: OnceLock::new(),
            voter: OnceLock::new(),
            admission: Admission::new(token.clone(), usize::from(queue_mib) << 20),
            votes: Admission::new(token, VOTES_QUEUE_BYTES),
            metrics: Metrics::new(),
        };
        Ok(Self {
            listener: listen(address).await?,
            shared: Arc::new(shared),
            has_token,
            relay: None,
        })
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
        self.relay = Some((listener, state));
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
        keys: Option<String>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let shared = Arc::clone(&self.shared);
        async move {
            ensure!(options.max_tier > 1, "--max-tier 1 is only for `scan` and `eval`");
            let settings = voting.settings()?;
            let keys = settings.vote.as_ref().map(|_| Keys::parse(keys.as_deref())).transpose()?;
            let scanner = Scanner::load(patterns, &options, shared.metrics.work.clone()).await?;
            if let Some((keys, classifier)) = keys.zip(scanner.classifier.as_ref()) {
                let voter = Voter::load(&voting, settings, keys, &classifier.engine).await?;
                shared.voter.get_or_init(|| voter);
            }
            shared.scanner.get_or_init(|| scanner);
            Ok(())
        }
    }

    /// Serves until `stop`, and then finishes the requests that it has.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let router = Router::new()
            .route(SCORE_PATH, post(scoring::score))
            .route("/v1/scan", post(scoring::scan))
            .route("/v1/systemone", post(system_one::answer))
            .route("/v1/chat/completions", post(defender::complete))
            .route(POOLS_PATH, post(memory::leave_pools))
            .route("/v1/memory/answer", post(memory::answer))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self.shared);
        let stop = stop.shared();
        let serve = |listener: TcpListener, router: Router| {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            axum::serve(listener, router).with_graceful_shutdown(stop.clone()).into_future()
        };
        let relay = self.relay.map(|(listener, state)| {
            serve(listener, Router::new().fallback(memory::relay).with_state(Arc::new(state)))
        });
        try_join_all([serve(self.listener, router)].into_iter().chain(relay)).await?;
        Ok(())
    }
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
    shared.metrics.render(shared.admission.queued_bytes())
}
