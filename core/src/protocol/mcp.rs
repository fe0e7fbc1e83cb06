//! MCP's messages, which are JSON-RPC, and what stands in for them.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::is_token;
use crate::policy::Tool;
use crate::refusal::Notice;

/// JSON-RPC's "internal error".
const ERROR_CODE: i32 = -32603;

#[derive(Deserialize)]
struct Message {
    #[serde(rename = "jsonrpc")]
    _version: IgnoredAny,
    id: Option<Value>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
}

/// What matters of a message's `params` or `result`, if that is an object.
#[derive(Default, Deserialize)]
struct Inside {
    name: Option<String>,
    content: Option<IgnoredAny>,
}

fn inside(json: &Option<Box<RawValue>>) -> Inside {
    json.as_ref().and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default()
}

/// One JSON-RPC message, or a batch.
#[derive(Default)]
pub struct Messages {
    list: Vec<Message>,
    is_batch: bool,
}

impl Messages {
    pub fn parse(json: &str) -> Option<Self> {
        // An error of the parser's costs more than this look.
        let is_batch =
            json.trim_start().chars().next().filter(|it| ['[', '{'].contains(it))? == '[';
        let list = match is_batch {
            true => serde_json::from_str(json).ok()?,
            false => vec![serde_json::from_str(json).ok()?],
        };
        Some(Self { list, is_batch }).filter(|it| !it.list.is_empty())
    }

    /// The message of which only `start` is left, if its id or method comes before its content.
    pub fn from_start(start: &str) -> Option<Self> {
        let keys = ["\"result\"", "\"error\"", "\"params\""];
        let end = keys.iter().filter_map(|key| start.find(key)).min()?;
        let messages = Self::parse(&format!("{}\"\":0}}", start.split_at(end).0))?;
        messages.list.iter().any(|it| it.id.is_some() || it.method.is_some()).then_some(messages)
    }

    /// The message of which only `end` is left, if its id comes after its content.
    pub fn from_end(end: &str) -> Option<Self> {
        let mut endings = end.match_indices(',').filter_map(|(at, _)| end.get(at + 1..));
        endings.find_map(|members| Self::parse(&format!("{{{members}")))
    }

    pub fn is_batch(&self) -> bool {
        self.is_batch
    }

    /// `rest` of this batch, with what stands in for each message that it no longer has.
    pub fn complete(mut self, rest: &str, calls: &Calls, notice: &Notice) -> Option<String> {
        let kept = Self::parse(rest).unwrap_or_default().list;
        let key = |it: &Message| (it.id.as_ref().map(Value::to_string), it.method.is_some());
        let kept: HashSet<_> = kept.iter().map(key).collect();
        self.list.retain(|message| !kept.contains(&key(message)));
        match self.refuse(calls, notice) {
            Some(refusals) if !kept.is_empty() => Some(format!(
                "{},{}",
                rest.trim_end().strip_suffix(']')?,
                refusals.strip_prefix('[')?
            )),
            None if !kept.is_empty() => Some(rest.into()),
            _ => None,
        }
    }

    /// What stands in for a server's messages. Notifications need nothing.
    pub fn refuse(&self, calls: &Calls, notice: &Notice) -> Option<String> {
        self.replace(|message| {
            let id = message.id.as_ref()?;
            match (&message.method, calls.find(id)) {
                (None, Some(call)) => answer_call(call, notice),
                _ if !is_quotable(id) => None,
                // The client rejects an unknown method, so the server isn't left waiting.
                (Some(_), _) => {
                    Some(json!({"jsonrpc": "2.0", "id": id, "method": "toolgate/refused"}))
                }
                // On a resumed stream or the older transport, the call was another exchange.
                (None, None) => {
                    let is_tool = inside(&message.result).content.is_some();
                    Some(answer(id, is_tool, notice))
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
    pub fn refuse_all(&self, notice: &Notice) -> Option<String> {
        self.0.replace(|call| answer_call(call, notice))
    }

    /// The tool whose result comes back. `None` if there is no call.
    pub fn tool(&self) -> Option<Tool> {
        let tool = |call: &Message| match call.method.as_deref().unwrap_or_default() {
            "tools/call" => inside(&call.params).name.map_or(Tool::Unknown, Tool::Named),
            method if method.starts_with("tasks/") => Tool::Unknown,
            _ => Tool::None,
        };
        self.0
            .list
            .iter()
            .map(tool)
            .reduce(|one, other| if one == other { one } else { Tool::Unknown })
    }

    fn find(&self, id: &Value) -> Option<&Message> {
        self.0.list.iter().find(|call| call.id.as_ref() == Some(id))
    }
}

pub fn unaddressed_error(notice: &Notice) -> String {
    answer(&Value::Null, false, notice).to_string()
}

fn answer_call(call: &Message, notice: &Notice) -> Option<Value> {
    Some(answer(call.id.as_ref()?, call.method.as_ref()? == "tools/call", notice))
}

/// A tool's failure is a result, which the agent reads. Any other is a protocol error.
fn answer(id: &Value, is_tool: bool, notice: &Notice) -> Value {
    let message = notice.to_string();
    if is_tool {
        let content = json!([{"type": "text", "text": message}]);
        let result = json!({"resultType": "complete", "isError": true, "content": content});
        json!({"jsonrpc": "2.0", "id": id, "result": result})
    } else {
        let data = json!({"toolgate": notice.refusal.code(), "id": notice.id});
        let error = json!({"code": ERROR_CODE, "message": message, "data": data});
        json!({"jsonrpc": "2.0", "id": id, "error": error})
    }
}

/// An id that the client didn't choose is the sender's text.
fn is_quotable(id: &Value) -> bool {
    id.is_number() || id.as_str().is_some_and(is_token)
}
