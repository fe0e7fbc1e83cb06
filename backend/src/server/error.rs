//! Each way in which a request fails, with its status.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use toolgate_core::failure::Failure;
use toolgate_core::wire::{ErrorDetail, ErrorReply};

use crate::endpoint::RemoteFailure;
use crate::voting::LLM;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the request lacks the right bearer token")]
    Unauthorised,
    #[error("the request is not valid: {0}")]
    Invalid(String),
    #[error("the body can't be checked: {0}")]
    Unjudgeable(Failure),
    #[error("the queue is full")]
    Full,
    #[error("the model is still loading")]
    Loading,
    #[error("the deadline has passed")]
    Late,
    #[error("{0}")]
    Unanswerable(String),
    #[error("{0}")]
    Remote(RemoteFailure),
    #[error("{0:#}")]
    Internal(anyhow::Error),
}

impl ApiError {
    /// The status, and a stable name for clients and counters.
    pub fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthorised => (StatusCode::UNAUTHORIZED, "unauthorised"),
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Self::Unjudgeable(failure @ (Failure::TooLarge { .. } | Failure::TooMuchText)) => {
                (StatusCode::PAYLOAD_TOO_LARGE, failure.code())
            }
            Self::Unjudgeable(failure) => (StatusCode::UNPROCESSABLE_ENTITY, failure.code()),
            Self::Full => (StatusCode::TOO_MANY_REQUESTS, "full"),
            Self::Loading => (StatusCode::SERVICE_UNAVAILABLE, "loading"),
            Self::Late => (StatusCode::GATEWAY_TIMEOUT, "late"),
            Self::Unanswerable(_) => (StatusCode::UNPROCESSABLE_ENTITY, "unanswerable"),
            Self::Remote(failure) => {
                // These are about the caller's own key or request, which its client acts on.
                let is_callers = |it: &StatusCode| failure.role == LLM && it.is_client_error();
                (
                    failure.status.filter(is_callers).unwrap_or(StatusCode::BAD_GATEWAY),
                    "remote_failed",
                )
            }
            Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        }
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        let other =
            |error: anyhow::Error| error.downcast().map_or_else(Self::Internal, Self::Remote);
        error.downcast().map_or_else(other, Self::Unjudgeable)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if let Self::Internal(_) | Self::Remote(_) = self {
            tracing::error!("{self}");
        }
        let (status, code) = self.kind();
        let error = ErrorDetail { code: code.into(), message: self.to_string() };
        (status, Json(ErrorReply { error })).into_response()
    }
}
