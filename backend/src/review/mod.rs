//! The review page. It shows hostile text, so it runs no script, and lets none run.

mod actions;
mod pages;

use std::env;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::server::{ApiError, Shared, check_token};

const TOKEN_VARIABLE: &str = "TOOLGATE_REVIEW_TOKEN";
const LARGEST_FORM: usize = 4 << 20;
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

struct Review {
    shared: Arc<Shared>,
    token: String,
    /// A browser sends the token by itself, so each form also holds this, which no other site knows.
    form_key: String,
}

pub fn router(shared: &Arc<Shared>) -> Result<Router> {
    let token = env::var(TOKEN_VARIABLE).unwrap_or_default().trim().to_owned();
    check_token(&format!("--review-listen: {TOKEN_VARIABLE}"), &token)?;
    let form_key = hex::encode(blake3::derive_key("toolgate review form 1", token.as_bytes()));
    let review = Arc::new(Review { shared: Arc::clone(shared), token, form_key });
    let style = concat!(include_str!("../pages.css"), include_str!("page.css"));
    Ok(Router::new()
        .route("/", get(actions::list))
        .route("/style.css", get(async move || ([(CONTENT_TYPE, "text/css")], style)))
        .route("/scan", post(actions::scan))
        .route("/records/{id}", get(actions::show))
        .route("/records/{id}/exception", post(actions::add_exception))
        .route("/records/{id}/row", post(actions::add_row))
        .route("/exceptions/remove", post(actions::remove_exception))
        .layer(DefaultBodyLimit::max(LARGEST_FORM))
        .layer(from_fn_with_state(Arc::clone(&review), guard))
        .with_state(review))
}

/// Basic authentication, since a cookie would also go to every other port of this host.
async fn guard(State(review): State<Arc<Review>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
    let pair = given.strip_prefix(b"Basic ").and_then(|it| BASE64_STANDARD.decode(it).ok());
    let password = pair.as_deref().and_then(|pair| pair.splitn(2, |&byte| byte == b':').nth(1));
    let token = password.or(given.strip_prefix(b"Bearer ")).unwrap_or_default();
    let mut response = match token.ct_eq(review.token.as_bytes()).into() {
        true => next.run(request).await,
        false => {
            let message = format!("Give any user name, and {TOKEN_VARIABLE} as the password.\n");
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"Toolgate\"")], message)
                .into_response()
        }
    };
    let headers = HEADERS
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

/// An error, as a page.
struct Problem(StatusCode, String);

impl<E: Into<ApiError>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error: ApiError = error.into();
        Self(error.kind().0, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, pages::problem(&self.1)).into_response()
    }
}
