//! What all of the backend's endpoints share.

use std::sync::OnceLock;
use std::time::Instant;

use anyhow::Result;
use axum::Json;
use axum::extract::Request;
use toolgate_core::failure::SMALL_BYTES;
use toolgate_core::wire::{SCORE_PATH, SMALL_REQUEST_BYTES};

use super::Options;
use super::admission::Admission;
use super::error::ApiError;
use super::metrics::Metrics;
use crate::audit::Audit;
use crate::gateway::Admin;
use crate::lanes::{BulkLane, RightOfWay};
use crate::scanner::Scanner;
use crate::telemetry;
use crate::voting::Voter;

const VOTES_QUEUE_BYTES: usize = 256 << 20;

pub struct Shared {
    /// Empty until the model has loaded.
    pub(super) scanner: OnceLock<Scanner>,
    pub model: OnceLock<String>,
    pub(super) voter: OnceLock<Voter>,
    bulk: BulkLane,
    /// A disk or a pipe may stall, which must not stop scoring.
    pub(super) audit_lane: BulkLane,
    pub audit: Audit,
    /// Under `up`.
    pub envoy: OnceLock<Admin>,
    pub(super) admission: Admission,
    /// Votes wait long for an LLM, and must not take the room of scans.
    pub(super) votes: Admission,
    pub metrics: Metrics,
}

impl Shared {
    pub(super) fn new(token: Option<String>, options: &Options, threads: usize) -> Result<Self> {
        Ok(Self {
            scanner: OnceLock::new(),
            model: OnceLock::new(),
            voter: OnceLock::new(),
            bulk: BulkLane::new(threads)?,
            audit_lane: BulkLane::new(1)?,
            audit: Audit::open(&options.audit)?,
            envoy: OnceLock::new(),
            admission: Admission::new(token.clone(), usize::from(options.queue) << 20),
            votes: Admission::new(token, VOTES_QUEUE_BYTES),
            metrics: Metrics::new(),
        })
    }

    pub fn scanner(&self) -> Result<&Scanner, ApiError> {
        self.scanner.get().ok_or(ApiError::Loading)
    }

    /// Reads a request's body and has it judged, in the queue and on the record.
    /// `judge` also says whether it flagged the text.
    pub(super) async fn serve<T>(
        &self,
        request: Request,
        limit: usize,
        judge: impl AsyncFnOnce(&Scanner, Vec<u8>) -> Result<(T, bool), ApiError>,
    ) -> Result<Json<T>, ApiError> {
        let (started, mut size) = (Instant::now(), 0);
        let span = telemetry::Span::start(request.uri().path(), request.headers());
        let small =
            if request.uri().path() == SCORE_PATH { SMALL_REQUEST_BYTES } else { SMALL_BYTES };
        let reply = async {
            let (body, _room) = self.admission.admit(request, limit).await?;
            size = body.len();
            let judged = judge(self.scanner()?, body);
            if size > small {
                return self.bulk.run(judged).await;
            }
            let _right_of_way = RightOfWay::claim();
            judged.await
        };
        let reply = reply.await;
        let outcome = match &reply {
            Ok((_, true)) => "flag",
            Ok((_, false)) => "allow",
            Err(error) => error.kind().1,
        };
        self.metrics.record(outcome, started.elapsed());
        span.end(outcome, size, reply.is_err());
        reply.map(|(reply, _)| Json(reply))
    }
}
