//! Anthropic's Messages.

use serde_json::{Value, json};
use toolgate_core::protocol::sse;

use super::Api;
use crate::endpoint::marker;
use crate::voting::ballot::{Ballot, ToolCall};

pub struct Anthropic;

impl Api for Anthropic {
    fn ballot(&self, reply: &Value) -> Option<Ballot> {
        let blocks = reply["content"].as_array()?;
        let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
        let call = |block: &Value| {
            let (id, name) = (block["id"].as_str()?.into(), block["name"].as_str()?.into());
            Some(ToolCall { id, name, arguments: block.get("input")?.clone() })
        };
        let text: String =
            of_type("text").map(|block| block["text"].as_str()).collect::<Option<_>>()?;
        Some(Ballot::new(
            &text,
            of_type("tool_use").map(call).collect::<Option<_>>()?,
            reply["stop_reason"] == "max_tokens",
        ))
    }

    fn reply(&self, ballot: &Ballot, model: &Value, mut usage: Value) -> Value {
        let call = |it: &ToolCall| json!({"type": "tool_use", "id": it.id, "name": it.name, "input": it.arguments});
        let (content, stop) = if ballot.calls.is_empty() {
            (
                json!([{"type": "text", "text": ballot.text}]),
                if ballot.is_cut_short { "max_tokens" } else { "end_turn" },
            )
        } else {
            (ballot.calls.iter().map(call).collect(), "tool_use")
        };
        for name in ["input_tokens", "output_tokens"] {
            usage[name] = usage[name].as_u64().unwrap_or(0).into();
        }
        json!({
            "id": format!("msg_{}", marker()),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": stop,
            "stop_sequence": null,
            "usage": usage,
        })
    }

    fn mark_abstention(&self, reply: &mut Value, request: &Value) {
        if request["output_config"]["format"].is_object() {
            reply["stop_reason"] = "refusal".into();
        }
    }

    fn events(&self, mut reply: Value, _: &Value) -> String {
        let event = |kind: &str, mut data: Value| {
            data["type"] = kind.into();
            sse::event(kind, &data.to_string())
        };
        let (mut blocks, stop) =
            (std::mem::replace(&mut reply["content"], json!([])), reply["stop_reason"].take());
        let mut events = event("message_start", json!({"message": reply}));
        for (index, block) in blocks.as_array_mut().into_iter().flatten().enumerate() {
            let delta = if block["type"] == "text" {
                json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], json!(""))})
            } else {
                let input = std::mem::replace(&mut block["input"], json!({}));
                json!({"type": "input_json_delta", "partial_json": input.to_string()})
            };
            events +=
                &event("content_block_start", json!({"index": index, "content_block": block}));
            events += &event("content_block_delta", json!({"index": index, "delta": delta}));
            events += &event("content_block_stop", json!({"index": index}));
        }
        let delta = json!({"stop_reason": stop, "stop_sequence": null});
        events += &event("message_delta", json!({"delta": delta, "usage": reply["usage"]}));
        events + &event("message_stop", json!({}))
    }
}
