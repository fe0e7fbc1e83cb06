//! What `/metrics` shows.

use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::classifier::Work;

pub struct Metrics {
    registry: Registry,
    requests: Family<[(&'static str, &'static str); 1], Counter>,
    seconds: Histogram,
    queued_bytes: Gauge,
    pub work: Work,
}

impl Metrics {
    pub fn new() -> Self {
        let (requests, queued_bytes) = (Family::default(), Gauge::default());
        let (seconds, work) =
            (Histogram::new(exponential_buckets(0.0005, 2.0, 18)), Work::default());
        let mut registry = Registry::with_prefix("toolgate");
        registry.register("requests", "Requests answered, by outcome", requests.clone());
        registry.register("request_duration_seconds", "Time to answer", seconds.clone());
        registry.register("queued_bytes", "Room taken in the queue", queued_bytes.clone());
        registry.register("batches", "Batches run, by network", work.batches.clone());
        registry.register("tokens", "Tokens read, by network", work.tokens.clone());
        registry.register("cache_hits", "Verdicts that were remembered", work.cache_hits.clone());
        Self { registry, requests, seconds, queued_bytes, work }
    }

    pub fn record(&self, outcome: &'static str, time: Duration) {
        self.requests.get_or_create(&[("outcome", outcome)]).inc();
        self.seconds.observe(time.as_secs_f64());
    }

    /// `filter` has the counters of the Envoy that `up` runs, under the names that Envoy gives them.
    pub fn render(
        &self,
        queued_bytes: usize,
        filter: &[(String, u64)],
    ) -> impl IntoResponse + use<> {
        self.queued_bytes.set(queued_bytes as i64);
        let mut text: String =
            filter.iter().map(|(name, count)| format!("{name} {count}\n")).collect();
        // Writing to a string can't fail.
        let _ = encode(&mut text, &self.registry);
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    }
}
