//! Refusals in plain HTTP.

use serde_json::json;

use crate::refusal::Refusal;

pub fn error(refusal: &Refusal) -> String {
    let (code, message) = (refusal.code(), refusal.to_string());
    json!({"error": {"type": "toolgate_refusal", "code": code, "message": message}}).to_string()
}
