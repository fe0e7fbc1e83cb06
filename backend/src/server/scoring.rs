//! The two endpoints that judge text.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use toolgate_core::protocol::ContentType;
use toolgate_core::report::Report;
use toolgate_core::settings::MAX_BODY_BYTES;
use toolgate_core::wire::{MAX_REQUEST_BYTES, ScoreRequest, Verdict, deadline};

use super::Shared;
use super::error::ApiError;

/// Smaller bodies parse faster than they could be handed to another thread.
const LARGE_BODY: usize = 64 << 10;

/// Scores extracted text. This is what the filter calls.
pub async fn score(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Verdict>, ApiError> {
    let started = Instant::now();
    let verdict = async {
        let (body, _room) = shared.admission.admit(request, MAX_REQUEST_BYTES).await?;
        let classifier = shared.scanner()?.classifier.as_ref().context("no classifier")?;
        let request = parse(body).await?;
        let scored = timeout(deadline(request.text.len()), classifier.score(&request)).await;
        Ok(scored.map_err(|_| ApiError::Late)??)
    };
    let verdict = verdict.await;
    shared.metrics.record(verdict.as_ref().map(Verdict::is_flagged), started.elapsed());
    verdict.map(Json)
}

/// Scans a raw body, as `toolgate scan` does.
pub async fn scan(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Report>, ApiError> {
    let started = Instant::now();
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let charset = ContentType::parse(content_type.unwrap_or_default()).charset;
    let report = async {
        let (body, _room) = shared.admission.admit(request, MAX_BODY_BYTES).await?;
        let scanned = timeout(deadline(body.len()), shared.scanner()?.scan(body, charset)).await;
        Ok(scanned.map_err(|_| ApiError::Late)??.report)
    };
    let report = report.await;
    shared.metrics.record(report.as_ref().map(Report::is_flagged), started.elapsed());
    report.map(Json)
}

async fn parse(body: Vec<u8>) -> Result<ScoreRequest<'static>, ApiError> {
    let is_large = body.len() > LARGE_BODY;
    let parse = move || serde_json::from_slice(&body).map_err(|e| ApiError::Invalid(e.to_string()));
    if is_large { spawn_blocking(parse).await.context("parsing stopped")? } else { parse() }
}
