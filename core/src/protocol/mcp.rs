//! Refusals in MCP, which is JSON-RPC.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::refusal::Refusal;

/// JSON-RPC's "internal error".
const ERROR_CODE: i32 = -32603;
/// Long enough for a UUID, and too short for an instruction.
const LONGEST_QUOTED_ID: usize = 40;

#[derive(Deserialize)]
struct Message {
    #[serde(rename = "jsonrpc")]
    _version: IgnoredAny,
    id: Option<Value>,
    method: Option<String>,
    result: Option<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    content: Option<IgnoredAny>,
}

/// One JSON-RPC message, or a batch.
#[derive(Default)]
pub struct Messages {
    list: Vec<Message>,
    is_batch: bool,
}

impl Messages {
    pub fn parse(json: &str) -> Option<Self> {
        let is_batch = json.trim_start().starts_with('[');
        let list = match is_batch {
            true => serde_json::from_str(json).ok()?,
            false => vec![serde_json::from_str(json).ok()?],
        };
        Some(Self { list, is_batch })
    }

    /// What stands in for a server's messages. Notifications need nothing.
    pub fn refuse(&self, calls: &Calls, refusal: &Refusal) -> Option<String> {
        self.replace(|message| {
            let id = message.id.as_ref()?;
            match (&message.method, calls.find(id)) {
                (None, Some(call)) => answer_call(call, refusal),
                _ if !is_quotable(id) => None,
                // The client rejects an unknown method, so the server isn't left waiting.
                (Some(_), _) => {
                    Some(json!({"jsonrpc": "2.0", "id": id, "method": "toolgate/refused"}))
                }
                // On a resumed stream or the older transport, the call was another exchange.
                (None, None) => {
                    let is_tool = message.result.as_ref().is_some_and(|r| r.content.is_some());
                    Some(answer(id, is_tool, refusal))
                }
            }
        })
    }

    fn replace(&self, replacement: impl Fn(&Message) -> Option<Value>) -> Option<String> {
        let replacements: Vec<Value> = self.list.iter().filter_map(replacement).collect();
        let first = replacements.first()?.to_string();
        Some(if self.is_batch { Value::from(replacements).to_string() } else { first })
    }
}

/// What the client sent in one request.
pub struct Calls(Messages);

impl Calls {
    pub fn parse(body: &[u8]) -> Self {
        Self(str::from_utf8(body).ok().and_then(Messages::parse).unwrap_or_default())
    }

    /// An answer to each call, or `None` if the client expects none.
    pub fn refuse_all(&self, refusal: &Refusal) -> Option<String> {
        self.0.replace(|call| answer_call(call, refusal))
    }

    fn find(&self, id: &Value) -> Option<&Message> {
        self.0.list.iter().find(|call| call.id.as_ref() == Some(id))
    }
}

pub fn unaddressed_error(refusal: &Refusal) -> String {
    answer(&Value::Null, false, refusal).to_string()
}

fn answer_call(call: &Message, refusal: &Refusal) -> Option<Value> {
    Some(answer(call.id.as_ref()?, call.method.as_ref()? == "tools/call", refusal))
}

/// A tool's failure is a result, which the agent reads. Any other is a protocol error.
fn answer(id: &Value, is_tool: bool, refusal: &Refusal) -> Value {
    let message = refusal.to_string();
    if is_tool {
        let content = json!([{"type": "text", "text": message}]);
        let result = json!({"resultType": "complete", "isError": true, "content": content});
        json!({"jsonrpc": "2.0", "id": id, "result": result})
    } else {
        let data = json!({"toolgate": refusal.code()});
        let error = json!({"code": ERROR_CODE, "message": message, "data": data});
        json!({"jsonrpc": "2.0", "id": id, "error": error})
    }
}

/// An id that the client didn't choose is the sender's text.
fn is_quotable(id: &Value) -> bool {
    let is_token = |text: &str| {
        text.len() <= LONGEST_QUOTED_ID
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_:./#".contains(&b))
    };
    id.is_number() || id.as_str().is_some_and(is_token)
}
