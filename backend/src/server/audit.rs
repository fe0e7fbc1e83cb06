//! Where the filter leaves its audit records.

use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use tokio::task::spawn_blocking;
use toolgate_core::audit::Submission;

use super::error::ApiError;
use super::{Shared, parse};
use crate::audit::is_id;
use crate::telemetry;

/// A record, and 64 KiB of text in its longest spelling.
const LARGEST_SUBMISSION: usize = 512 << 10;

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
    let own = Arc::clone(&shared);
    if let Some(entry) =
        spawn_blocking(move || own.audit.add(submission)).await.context("the audit stopped")??
    {
        telemetry::log("toolgate.audit", || serde_json::json!(entry), &headers);
    }
    Ok(StatusCode::NO_CONTENT)
}
