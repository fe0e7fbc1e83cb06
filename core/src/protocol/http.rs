//! Refusals in plain HTTP. The clients of LLM APIs read the same form.

use serde_json::json;

use crate::refusal::Notice;

pub fn error(notice: &Notice) -> String {
    let (code, message, id) = (notice.refusal.code(), notice.to_string(), &notice.id);
    json!({"error": {"type": "toolgate_refusal", "code": code, "message": message, "id": id}})
        .to_string()
}
