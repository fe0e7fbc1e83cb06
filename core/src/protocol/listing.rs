//! Takes flagged entries out of an MCP list, so that one bad tool doesn't cost a whole server.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

use crate::report::Report;

const LISTS: [&str; 4] = ["tools", "prompts", "resources", "resourceTemplates"];

/// Values stay as they were written.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// `response` on one line, without the entries that `report` points at. `None` if it points
/// anywhere else.
pub fn without_flagged(response: &str, report: &Report) -> Option<String> {
    let flagged: Vec<(&str, usize)> =
        report.findings.iter().map(|finding| entry(&finding.place.path)).collect::<Option<_>>()?;
    let list = flagged.first()?.0;
    let mut message: Object = serde_json::from_str(response).ok()?;
    message.get("jsonrpc")?;
    let mut result: Object = serde_json::from_str(message.get("result")?.get()).ok()?;
    let entries: Vec<&RawValue> = serde_json::from_str(result.get(list)?.get()).ok()?;

    let kept = entries.iter().enumerate().filter(|(index, _)| !flagged.contains(&(list, *index)));
    let kept = to_raw_value(&kept.map(|(_, entry)| entry).collect::<Vec<_>>()).ok()?;
    result.insert(list.into(), &kept);
    let result = to_raw_value(&result).ok()?;
    message.insert("result".into(), &result);
    // In JSON, a raw line break can only be spacing.
    Some(serde_json::to_string(&message).ok()?.replace(['\r', '\n'], ""))
}

/// The list and the index in a path such as `$.result.tools[3].description`.
fn entry(path: &str) -> Option<(&str, usize)> {
    let (list, rest) = path.strip_prefix("$.result.")?.split_once('[')?;
    LISTS.contains(&list).then_some((list, rest.split_once(']')?.0.parse().ok()?))
}
