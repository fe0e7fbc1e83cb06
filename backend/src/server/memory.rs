//! The vote's endpoints, and the listener that stands in for the agents' LLM.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::future::try_join_all;
use serde_json::Value;
use toolgate_core::memory::Identity;
use toolgate_core::memory::handles::Pool;
use toolgate_core::settings::MAX_BODY_BYTES;
use toolgate_core::wire::MAX_REQUEST_BYTES;

use super::error::ApiError;
use super::{Shared, parse};
use crate::voting::Voter;
use crate::voting::relay::Relay;

const TENANT_HEADER: &str = "x-toolgate-tenant";
/// The agent's own key is in `authorization`.
const TOKEN_HEADER: &str = "x-toolgate-token";
/// A conversation may hold images.
const LARGEST_LLM_REQUEST: usize = 50 << 20;

pub struct Listener {
    pub shared: Arc<Shared>,
    pub relay: Relay,
    pub demands_token: bool,
}

impl Shared {
    fn voter(&self) -> Result<&Voter, ApiError> {
        self.scanner()?;
        self.voter.get().ok_or_else(|| ApiError::Unanswerable("the vote needs --llm".into()))
    }
}

/// From the header that the operator trusts, or else from one that Envoy is set to fill in.
fn tenant(voter: &Voter, headers: &HeaderMap) -> Result<String, ApiError> {
    let name = match &voter.settings.tenant {
        None => return Ok(String::new()),
        Some(Identity::Header(name)) => name,
        Some(_) => TENANT_HEADER,
    };
    let mut values = headers.get_all(name).iter();
    let value = values.next().filter(|_| values.next().is_none());
    let value = value.and_then(|value| String::from_utf8(value.as_bytes().into()).ok());
    value.ok_or_else(|| ApiError::Invalid(format!("expected the tenant in one {name} header")))
}

/// The filter leaves what a read found, and gets ids for its handles.
pub async fn leave_pools(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Vec<String>>, ApiError> {
    let (body, _room) = shared.admission.admit(request, MAX_REQUEST_BYTES).await?;
    let (voter, pools) = (shared.voter()?, parse::<Vec<Pool>>(body).await?);
    Ok(Json(try_join_all(pools.iter().map(|pool| voter.pools.leave(pool))).await?))
}

pub async fn answer(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let headers = request.headers().clone();
    let (body, _room) = shared.votes.admit(request, MAX_BODY_BYTES).await?;
    let voter = shared.voter()?;
    Ok(Json(voter.answer(parse(body).await?, &tenant(voter, &headers)?).await?))
}

pub async fn relay(
    State(listener): State<Arc<Listener>>,
    request: Request,
) -> Result<Response, ApiError> {
    let (Listener { shared, relay, demands_token }, (head, body)) =
        (&*listener, request.into_parts());
    let token = head.headers.get(TOKEN_HEADER).map(|value| value.as_bytes());
    let allowed = if *demands_token { shared.votes.check_token(token) } else { Ok(()) };
    let (body, _room) = shared.votes.read(allowed, body, LARGEST_LLM_REQUEST).await?;
    let voter = shared.voter()?;
    relay.serve(voter, &head, body.into(), tenant(voter, &head.headers)).await
}
