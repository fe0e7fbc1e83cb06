//! Tool results inside requests to OpenAI Chat Completions, OpenAI Responses and Anthropic Messages.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::failure::Failure;
use crate::json::{self, string};

const PATH_ENDINGS: [&str; 4] =
    ["/chat/completions", "/responses", "/responses/compact", "/v1/messages"];

pub fn is_llm_path(path: &str) -> bool {
    PATH_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// A string will do in its place.
    Text,
    /// Anthropic's, which can be marked as an error if it isn't marked yet.
    Unmarked,
    /// A list of commands' outputs.
    Shell,
}

pub struct ToolResult<'a> {
    /// JSON, cut from the request.
    pub content: &'a str,
    pub call_id: Cow<'a, str>,
    /// `None` if the request doesn't hold the call.
    pub tool: Option<Cow<'a, str>>,
    shape: Shape,
}

impl ToolResult<'_> {
    /// What goes in place of `content` to tell the model `message`.
    pub fn saying(&self, message: &str, is_terse: bool) -> String {
        match self.shape {
            Shape::Unmarked if !is_terse => format!("{},\"is_error\":true", json::quote(message)),
            Shape::Shell => {
                let outcome = json!({"type": "exit", "exit_code": 1});
                json!([{"stdout": "", "stderr": message, "outcome": outcome}]).to_string()
            }
            _ => json::quote(message),
        }
    }
}

/// Any object of the three APIs: a request, a message, an item, a block or a call.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Object<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a RawValue>,
    role: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    call_id: Option<&'a RawValue>,
    tool_call_id: Option<&'a RawValue>,
    tool_use_id: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    is_error: Option<&'a RawValue>,
    function: Option<&'a RawValue>,
    custom: Option<&'a RawValue>,
    tool_calls: Option<&'a RawValue>,
    messages: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    requests: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
}

/// Any other value gives an empty object.
fn object(json: &str) -> Result<Object<'_>, Failure> {
    match json.trim_start().starts_with('{') {
        true => serde_json::from_str(json).map_err(|_| Failure::NotJson),
        false => Ok(Object::default()),
    }
}

fn objects(list: Option<&RawValue>) -> Result<Vec<Object<'_>>, Failure> {
    let Some(list) = list.map(RawValue::get).filter(|it| it.starts_with('[')) else {
        return Ok(Vec::new());
    };
    // Nearly every list holds only objects, and then one pass will do.
    let one_by_one = |_| json::children(list).unwrap_or_default().into_iter().map(object).collect();
    serde_json::from_str(list).or_else(one_by_one)
}

/// The results in `request`, in order.
pub fn tool_results(request: &str) -> Result<Vec<ToolResult<'_>>, Failure> {
    let (request, mut reader) =
        (object(request.trim_start_matches('\u{feff}'))?, Reader::default());
    for batched in objects(request.requests)? {
        reader.request(&object(batched.params.map_or("", RawValue::get))?)?;
    }
    reader.request(&request)?;
    reader.results.sort_by_key(|result| result.content.as_ptr());
    Ok(reader.results)
}

#[derive(Default)]
struct Reader<'a> {
    /// The tool of each call so far, by its id.
    tools: HashMap<Cow<'a, str>, Cow<'a, str>>,
    results: Vec<ToolResult<'a>>,
}

impl<'a> Reader<'a> {
    fn request(&mut self, request: &Object<'a>) -> Result<(), Failure> {
        objects(request.messages)?.iter().try_for_each(|message| self.message(message))?;
        objects(request.input)?.iter().for_each(|item| self.item(item));
        Ok(())
    }

    fn message(&mut self, message: &Object<'a>) -> Result<(), Failure> {
        if matches!(string(message.role).as_deref(), Some("tool" | "function")) {
            self.result(message.content, message.tool_call_id, message.name, Shape::Text);
            return Ok(());
        }
        for call in objects(message.tool_calls)? {
            self.call(
                call.id,
                object(call.function.or(call.custom).map_or("", RawValue::get))?.name,
            );
        }
        for block in objects(message.content)? {
            match string(block.kind).as_deref() {
                Some("tool_use" | "mcp_tool_use") => self.call(block.id, block.name),
                Some("tool_result" | "mcp_tool_result") => {
                    let shape =
                        if block.is_error.is_some() { Shape::Text } else { Shape::Unmarked };
                    self.result(block.content, block.tool_use_id, None, shape);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn item(&mut self, item: &Object<'a>) {
        let (kind, id) = (string(item.kind).unwrap_or_default(), item.call_id.or(item.id));
        match &*kind {
            // It is a screenshot, for which no text can stand.
            "computer_call_output" => {}
            "shell_call_output" => self.result(item.output, id, None, Shape::Shell),
            _ if kind == "mcp_call" || kind.ends_with("_call_output") => {
                self.result(item.output, id, item.name, Shape::Text);
            }
            _ => self.call(id, item.name),
        }
    }

    fn call(&mut self, id: Option<&'a RawValue>, name: Option<&'a RawValue>) {
        self.tools.extend(string(id).zip(string(name)));
    }

    fn result(
        &mut self,
        content: Option<&'a RawValue>,
        id: Option<&'a RawValue>,
        name: Option<&'a RawValue>,
        shape: Shape,
    ) {
        let call_id = string(id).unwrap_or_default();
        let tool = self.tools.get(&call_id).cloned().or_else(|| string(name));
        self.results.extend(content.map(|it| ToolResult {
            content: it.get(),
            call_id,
            tool,
            shape,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_gives_its_results_and_their_tools() {
        let call = json!({"id": "1", "function": {"name": "read"}});
        let chat =
            json!([{"tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "a"}]);
        let blocks = json!([
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "read"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "a"}]},
        ]);
        for request in [
            json!({"messages": chat}),
            json!({"messages": [3, {"role": "function", "name": "read", "content": "a"}]}),
            json!({"messages": blocks}),
            json!({"requests": [{"params": {"messages": blocks}}]}),
            json!({"input": [
                {"role": "user", "content": "b"},
                {"type": "function_call", "id": "x", "call_id": "1", "name": "read"},
                {"type": "function_call_output", "call_id": "1", "output": "a"},
            ]}),
        ] {
            let request = request.to_string();
            let results = tool_results(&request).unwrap();
            let found: Vec<_> = results.iter().map(|it| (it.content, it.tool.as_deref())).collect();
            assert_eq!(found, [("\"a\"", Some("read"))], "{request}");
        }
    }

    #[test]
    fn other_requests_have_none_and_broken_ones_are_refused() {
        for request in ["", "a=b", r#"{"input": "a"}"#, r#"{"input": [[1], "a"], "messages": 1}"#] {
            assert!(tool_results(request).unwrap().is_empty());
        }
        for request in [r#"{"top_p": NaN}"#, r#"{"messages": [], "messages": []}"#] {
            assert_eq!(tool_results(request).err(), Some(Failure::NotJson));
        }
    }
}
