//! The two endpoints that judge text.

use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use toolgate_core::protocol::ContentType;
use toolgate_core::report::Report;
use toolgate_core::settings::MAX_BODY_BYTES;
use toolgate_core::wire::{MAX_REQUEST_BYTES, ScoreRequest, Verdict};

use super::error::ApiError;
use super::{Shared, in_time, parse};
use crate::scanner::Scanner;

/// Scores extracted text. This is what the filter calls.
pub async fn score(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Verdict>, ApiError> {
    let judge = async |scanner: &Scanner, body| {
        let classifier = scanner.classifier.as_ref().context("no classifier")?;
        let request: ScoreRequest = parse(body).await?;
        let verdict = in_time(request.text.len(), classifier.score(&request)).await?;
        let is_flagged = verdict.is_flagged();
        Ok((verdict, is_flagged))
    };
    shared.serve(request, MAX_REQUEST_BYTES, judge).await
}

/// Scans a raw body, as `toolgate scan` does.
pub async fn scan(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Report>, ApiError> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let charset = ContentType::parse(content_type.unwrap_or_default()).charset;
    let judge = async |scanner: &Scanner, body: Vec<u8>| {
        let report = in_time(body.len(), scanner.scan(body, charset)).await?.report;
        let is_flagged = report.is_flagged();
        Ok((report, is_flagged))
    };
    shared.serve(request, MAX_BODY_BYTES, judge).await
}
