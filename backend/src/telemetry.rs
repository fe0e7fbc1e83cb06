//! OpenTelemetry spans and logs. They are sent only if the environment names a collector.

use std::env;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use axum::http::HeaderMap;
use opentelemetry::logs::{AnyValue, LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{self, Span as _, SpanKind, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{LogExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::SdkLoggerProvider;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use serde_json::Value;

const NAME: &str = "toolgate";

static SPANS: OnceLock<SdkTracerProvider> = OnceLock::new();
static LOGS: OnceLock<SdkLoggerProvider> = OnceLock::new();

/// The exporters have threads of their own, and must be made outside the async runtime.
pub fn start() -> Result<()> {
    let is_wanted = |signal: &str| {
        let is_set = |name: String| env::var_os(name).is_some_and(|it| !it.is_empty());
        let names =
            ["".into(), format!("{signal}_")].map(|it| format!("OTEL_EXPORTER_OTLP_{it}ENDPOINT"));
        names.into_iter().any(is_set)
            && !env::var(format!("OTEL_{signal}_EXPORTER")).is_ok_and(|it| it == "none")
    };
    let service = env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| NAME.into());
    let resource = || Resource::builder().with_service_name(service.clone()).build();
    if is_wanted("TRACES") {
        let exporter = SpanExporter::builder().with_http().build().context("OTLP spans")?;
        let provider = SdkTracerProvider::builder().with_resource(resource());
        SPANS.get_or_init(|| provider.with_batch_exporter(exporter).build());
    }
    if is_wanted("LOGS") {
        let exporter = LogExporter::builder().with_http().build().context("OTLP logs")?;
        let provider = SdkLoggerProvider::builder().with_resource(resource());
        LOGS.get_or_init(|| provider.with_batch_exporter(exporter).build());
    }
    Ok(())
}

/// Sends what is left.
pub fn stop() {
    let _ = (SPANS.get().map(|it| it.shutdown()), LOGS.get().map(|it| it.shutdown()));
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}

fn parent(headers: &HeaderMap) -> Context {
    TraceContextPropagator::new().extract(&Headers(headers))
}

/// The backend's part in the trace that a request's `traceparent` names.
pub struct Span(Option<opentelemetry_sdk::trace::Span>);

impl Span {
    pub fn start(path: &str, headers: &HeaderMap) -> Self {
        Self(SPANS.get().map(|provider| {
            let tracer = provider.tracer(NAME);
            let builder = tracer.span_builder(format!("POST {path}")).with_kind(SpanKind::Server);
            builder.start_with_context(&tracer, &parent(headers))
        }))
    }

    pub fn end(self, outcome: &'static str, bytes: usize, is_error: bool) {
        let Some(mut span) = self.0 else { return };
        span.set_attribute(KeyValue::new("toolgate.outcome", outcome));
        span.set_attribute(KeyValue::new("http.request.body.size", bytes as i64));
        if is_error {
            span.set_status(trace::Status::error(outcome));
        }
    }
}

pub fn log(event: &'static str, body: impl FnOnce() -> Value, headers: &HeaderMap) {
    let Some(logger) = LOGS.get().map(|provider| provider.logger(NAME)) else { return };
    let mut record = logger.create_log_record();
    record.set_event_name(event);
    record.set_timestamp(SystemTime::now());
    record.set_severity_number(Severity::Warn);
    record.set_body(any_value(body()));
    let span = parent(headers).span().span_context().clone();
    if span.is_valid() {
        record.set_trace_context(span.trace_id(), span.span_id(), Some(span.trace_flags()));
    }
    logger.emit(record);
}

fn any_value(value: Value) -> AnyValue {
    match value {
        Value::Null => "".into(),
        Value::Bool(value) => value.into(),
        Value::Number(it) => {
            it.as_i64().map_or(it.as_f64().unwrap_or_default().into(), AnyValue::Int)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(any_value).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, it)| (key, any_value(it))).collect()
        }
    }
}
