//! Finds a store's own JSON in a reply, which MCP wraps in up to three layers.

use serde_json::{Value, json};

use crate::memory::stores::to_bytes;
use crate::protocol::sse::{self, Event};
use crate::protocol::{Framing, Splitter};

#[derive(Default)]
pub struct Message {
    /// The store's own JSON.
    pub content: Value,
    /// The JSON-RPC response around it.
    response: Option<Value>,
    is_event: bool,
}

impl Message {
    pub fn parse(reply: &[u8], is_mcp: bool) -> Option<Self> {
        let whole = serde_json::from_slice::<Value>(reply).ok();
        if !is_mcp {
            return Some(Self { content: whole?, ..Self::default() });
        }
        let is_event = whole.is_none();
        let mut response = whole.or_else(|| response_in_events(reply))?;
        let result =
            response.get_mut("result").filter(|it| it.get("isError") != Some(&Value::Bool(true)));
        // An error has no records, and is scanned as it stands.
        let Some(result) = result else {
            return Some(Self { content: response, response: None, is_event });
        };
        let content = match result.get_mut("structuredContent") {
            Some(structured) => structured.take(),
            None => serde_json::from_str(result.pointer("/content/0/text")?.as_str()?).ok()?,
        };
        Some(Self { content, response: Some(response), is_event })
    }

    /// Whether an MCP reply was an error.
    pub fn is_bare(&self) -> bool {
        self.response.is_none()
    }

    /// A result's text is written anew, since it repeats the records.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut message = self.response.clone().unwrap_or_else(|| self.content.clone());
        if let Some(Value::Object(result)) = message.get_mut("result").filter(|_| !self.is_bare()) {
            result.insert(
                "content".into(),
                json!([{"type": "text", "text": self.content.to_string()}]),
            );
            result.entry("structuredContent").and_modify(|it| *it = self.content.clone());
        }
        if self.is_event {
            sse::event("message", &message.to_string()).into()
        } else {
            to_bytes(&message)
        }
    }
}

fn response_in_events(stream: &[u8]) -> Option<Value> {
    let mut splitter = Splitter::new(Framing::Events);
    let events = splitter.push(stream, usize::MAX).into_iter().chain(splitter.finish());
    let mut messages =
        events.filter_map(|it| serde_json::from_str::<Value>(&Event::parse(it.bytes()).data).ok());
    messages.find(|message| message.get("result").or(message.get("error")).is_some())
}
