//! Takes audit records and samples to the one thread that writes them.

use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use tokio::sync::Semaphore;
use toolgate_core::audit::Submission;
use toolgate_core::failure::SMALL_BYTES;

use super::error::ApiError;
use super::{Shared, parse};
use crate::audit::{Quarantine, is_id};
use crate::telemetry;

/// A record, and 64 KiB of text in its longest spelling.
const LARGEST_SUBMISSION: usize = 512 << 10;

/// While the log store stalls, further records are refused, and go to Envoy's log.
static WAITING: Semaphore = Semaphore::const_new(256);

pub async fn add(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<StatusCode, ApiError> {
    let headers = request.headers().clone();
    let (body, _room) = shared.admission.admit(request, LARGEST_SUBMISSION).await?;
    let submission: Submission = parse(body).await?;
    if !is_id(&submission.record.id) {
        return Err(ApiError::Invalid("id must be 16 lower-case hex digits".into()));
    }
    let (own, turn) = (Arc::clone(&shared), WAITING.try_acquire().map_err(|_| ApiError::Full)?);
    let write = move || (own.audit.add(submission), turn).0;
    let written = shared.audit_lane.spawn(write).await;
    if let Some(entry) = written.context("the audit stopped")?? {
        telemetry::log("toolgate.audit", || serde_json::json!(entry), &headers);
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Offers an allowed result to the sample, without waiting for the disk.
pub fn sample(shared: &Arc<Shared>, text: &str) {
    if shared.audit.quarantine.as_ref().is_some_and(Quarantine::wants_samples)
        && text.len() <= SMALL_BYTES
        && let Ok(turn) = WAITING.try_acquire()
    {
        let (own, text) = (Arc::clone(shared), text.to_owned());
        shared.audit_lane.spawn(move || {
            if let Some(Err(error)) = own.audit.quarantine.as_ref().map(|it| it.sample(&text)) {
                tracing::warn!("{error:#}");
            }
            drop(turn);
        });
    }
}
