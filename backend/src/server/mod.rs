//! The backend's HTTP interface. See docs/backend.md.

mod admission;
mod error;
mod metrics;
mod scoring;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use toolgate_core::patterns::Patterns;
use toolgate_core::wire::{SCORE_PATH, TOKEN_VARIABLE};

use crate::classifier;
use crate::scanner::Scanner;
use admission::Admission;
use error::ApiError;
use metrics::Metrics;

pub const DEFAULT_QUEUE_MIB: u16 = 32;
const SHORTEST_TOKEN: usize = 16;

struct Shared {
    /// Empty until the model has loaded.
    scanner: OnceLock<Scanner>,
    admission: Admission,
    metrics: Metrics,
}

impl Shared {
    fn scanner(&self) -> Result<&Scanner, ApiError> {
        self.scanner.get().ok_or(ApiError::Loading)
    }
}

pub struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
}

impl Server {
    pub async fn bind(address: SocketAddr, token: Option<String>, queue_mib: u16) -> Result<Self> {
        ensure!(
            token.is_some() || address.ip().is_loopback(),
            "{address} is not a loopback address, so {TOKEN_VARIABLE} must hold a token. \
             Make one with `openssl rand -hex 32`"
        );
        let is_usable =
            |t: &str| t.len() >= SHORTEST_TOKEN && t.bytes().all(|b| b.is_ascii_graphic());
        ensure!(
            token.as_deref().is_none_or(is_usable),
            "{TOKEN_VARIABLE} must be {SHORTEST_TOKEN} or more ASCII characters, without spaces"
        );
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("can't listen on {address}"))?;
        let admission = Admission::new(token, usize::from(queue_mib) << 20);
        let shared = Shared { scanner: OnceLock::new(), admission, metrics: Metrics::new() };
        Ok(Self { listener, shared: Arc::new(shared) })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Loads the model, which makes the server ready. Probes are answered meanwhile.
    pub fn load(
        &self,
        patterns: Patterns,
        options: classifier::Options,
    ) -> impl Future<Output = Result<()>> + use<> {
        let shared = Arc::clone(&self.shared);
        async move {
            let scanner =
                Scanner::load(patterns, &options, u8::MAX, shared.metrics.work.clone()).await?;
            shared.scanner.get_or_init(|| scanner);
            Ok(())
        }
    }

    /// Serves until `stop`, and then finishes the requests that it has.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let router = Router::new()
            .route(SCORE_PATH, post(scoring::score))
            .route("/v1/scan", post(scoring::scan))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self.shared);
        let listener = self.listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        Ok(axum::serve(listener, router).with_graceful_shutdown(stop).await?)
    }
}

async fn ready(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.scanner().map(|_| "ready\n")
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.metrics.render(shared.admission.queued_bytes())
}
