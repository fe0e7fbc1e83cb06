//! The two endpoints that judge text.

use std::sync::Arc;

use anyhow::Context;
use axum::Json;
use axum::extract::{Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use serde::Deserialize;
use toolgate_core::protocol::ContentType;
use toolgate_core::report::Report;
use toolgate_core::settings::MAX_BODY_BYTES;
use toolgate_core::wire::{FLAG_SCORE, MAX_REQUEST_BYTES, ScoreRequest, Verdict};

use super::audit::sample;
use super::error::ApiError;
use super::{Shared, in_time, parse};
use crate::scanner::{Scan, Scanner};

#[derive(Deserialize)]
struct Choices {
    threshold: Option<f32>,
}

fn checked(threshold: f32) -> Result<f32, ApiError> {
    let invalid = || ApiError::Invalid("threshold must be from 0 to 1".into());
    (0.0..=1.0).contains(&threshold).then_some(threshold).ok_or_else(invalid)
}

/// Scores extracted text, which the filter sends for a small result.
pub async fn score(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Verdict>, ApiError> {
    let judge = async |scanner: &Scanner, body| {
        let classifier = scanner.classifier.as_ref().context("no classifier")?;
        let request: ScoreRequest = parse(body).await?;
        let threshold = checked(request.threshold)?;
        let verdict = in_time(request.text.len(), classifier.score(&request)).await?;
        let is_flagged = verdict.score >= threshold;
        if !is_flagged && !request.is_remainder {
            sample(&shared, &request.text);
        }
        Ok((Verdict { model: shared.model.get().cloned(), ..verdict }, is_flagged))
    };
    shared.serve(request, MAX_REQUEST_BYTES, judge).await
}

/// Scans a raw body, as `toolgate scan` does. The filter sends large results here.
pub async fn scan(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Report>, ApiError> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let charset = ContentType::parse(content_type.unwrap_or_default()).charset;
    let choices = Query::<Choices>::try_from_uri(request.uri());
    let judge = async |scanner: &Scanner, body: Vec<u8>| {
        let choices = choices.map_err(|error| ApiError::Invalid(error.body_text()))?;
        let (size, threshold) = (body.len(), checked(choices.threshold.unwrap_or(FLAG_SCORE))?);
        let scan = async { scanner.judge(scanner.inspect(body, charset).await?, threshold).await };
        let Scan { inspection, mut report } = in_time(size, scan).await?;
        let is_flagged = report.is_flagged();
        if !is_flagged {
            sample(&shared, inspection.text());
        }
        report.model = shared.model.get().cloned();
        Ok((report, is_flagged))
    };
    shared.serve(request, MAX_BODY_BYTES, judge).await
}
