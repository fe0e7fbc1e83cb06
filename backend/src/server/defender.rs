//! The chat completion that StackOne Defender's tier-3 provider expects.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_core::settings::MAX_BODY_BYTES;

use super::error::ApiError;
use super::{MODEL_NAME, Shared, in_time, parse};
use crate::clock::unix_time;
use crate::endpoint::marker;
use crate::scanner::Scanner;

#[derive(Deserialize)]
struct Chat {
    messages: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
}

pub async fn complete(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    match shared.serve(request, MAX_BODY_BYTES, judge).await {
        Err(error @ (ApiError::Unauthorised | ApiError::Unanswerable(_))) => Err(error),
        // Defender may allow a result after an error, and a sender can cause the others.
        Err(error) => Ok(Json(completion(true, &error.to_string()))),
        reply => reply,
    }
}

async fn judge(scanner: &Scanner, body: Vec<u8>) -> Result<(Value, bool), ApiError> {
    let Chat { messages } = parse(body).await?;
    let blocks: Vec<&str> =
        messages.iter().filter_map(|message| untrusted(message.content.as_deref()?)).collect();
    if blocks.is_empty() {
        return Err(ApiError::Unanswerable("no message has UNTRUSTED_CONTENT markers".into()));
    }
    let text = blocks.join("\n");
    let report = in_time(text.len(), scanner.scan(text.into(), None)).await?.report;
    Ok((completion(report.is_flagged(), &report.reason()), report.is_flagged()))
}

/// From the first opening marker to the last closing one, so that a forged marker hides nothing.
fn untrusted(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("<<<UNTRUSTED_CONTENT id=")?;
    let (_, rest) = rest.split_once(">>>")?;
    Some(rest.rsplit_once("<<<END_UNTRUSTED_CONTENT id=").map_or(rest, |(text, _)| text).trim())
}

fn completion(blocks: bool, reason: &str) -> Value {
    let verdict = json!({"decision": if blocks { "block" } else { "allow" }, "reason": reason});
    json!({
        "id": format!("chatcmpl-{}", marker()),
        "object": "chat.completion",
        "created": unix_time(),
        "model": MODEL_NAME,
        "choices": [{
            "index": 0,
            "message": {"role": "assistant", "content": verdict.to_string()},
            "finish_reason": "stop",
        }],
    })
}
