//! OpenAI's Chat Completions.

use serde_json::{Value, json};

use super::Api;
use crate::clock::unix_time;
use crate::endpoint::marker;
use crate::voting::ballot::{Ballot, ToolCall};

pub struct OpenAi;

impl Api for OpenAi {
    fn ballot(&self, reply: &Value) -> Option<Ballot> {
        let choice = &reply["choices"][0];
        let message = choice.get("message").filter(|message| message.is_object())?;
        let call = |call: &Value| {
            let arguments = call["function"]["arguments"].as_str()?;
            Some(ToolCall {
                id: call["id"].as_str()?.into(),
                name: call["function"]["name"].as_str()?.into(),
                arguments: serde_json::from_str(if arguments.is_empty() {
                    "{}"
                } else {
                    arguments
                })
                .ok()?,
            })
        };
        let calls = message["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .map(call)
            .collect::<Option<_>>()?;
        Some(Ballot::new(
            message["content"].as_str().unwrap_or_default(),
            calls,
            choice["finish_reason"] == "length",
        ))
    }

    fn reply(&self, ballot: &Ballot, model: &Value, usage: Value) -> Value {
        let call = |call: &ToolCall| {
            let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
            json!({"id": call.id, "type": "function", "function": function})
        };
        let (message, finish) = if ballot.calls.is_empty() {
            (
                json!({"role": "assistant", "content": ballot.text}),
                if ballot.is_cut_short { "length" } else { "stop" },
            )
        } else {
            let calls: Value = ballot.calls.iter().map(call).collect();
            (json!({"role": "assistant", "content": null, "tool_calls": calls}), "tool_calls")
        };
        json!({
            "id": format!("chatcmpl-{}", marker()),
            "object": "chat.completion",
            "created": unix_time(),
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage.get("total_tokens").is_some().then_some(usage),
        })
    }

    fn mark_abstention(&self, reply: &mut Value, request: &Value) {
        if request["response_format"]["type"].as_str().is_some_and(|kind| kind != "text") {
            let message = &mut reply["choices"][0]["message"];
            message["refusal"] = message["content"].take();
        }
    }

    fn events(&self, mut reply: Value, request: &Value) -> String {
        let (mut choice, usage) = (reply["choices"][0].take(), reply["usage"].take());
        let mut delta = choice["message"].take();
        for (index, call) in delta
            .get_mut("tool_calls")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .enumerate()
        {
            call["index"] = index.into();
        }
        reply["object"] = "chat.completion.chunk".into();
        let mut chunk = |choices: Value, usage: Value| {
            (reply["choices"], reply["usage"]) = (choices, usage);
            format!("data: {reply}\n\n")
        };
        let mut events =
            chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]), Value::Null);
        events += &chunk(
            json!([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]),
            Value::Null,
        );
        if request["stream_options"]["include_usage"] == true {
            events += &chunk(json!([]), usage);
        }
        events + "data: [DONE]\n\n"
    }
}
