//! Takes flagged entries out of MCP messages, so that one bad tool doesn't cost a whole server.

use super::{Cut, What, apply};
use crate::extract::{Field, field_at};
use crate::report::Report;

/// What a result is still valid without, and how many steps lead to one such part.
const PARTS: [(&str, usize); 5] = [
    (".result.tools[", 3),
    (".result.prompts[", 3),
    (".result.resources[", 3),
    (".result.resourceTemplates[", 3),
    (".result.instructions", 2),
];

/// `messages` without the flagged entries of lists, and without flagged server instructions.
pub fn trim_lists(messages: &str, report: &Report) -> Option<String> {
    trim(messages, report, |field| {
        let in_batch = field.path.strip_prefix("$[").and_then(|path| path.split_once(']'));
        let path = in_batch.map_or(field.path.strip_prefix('$'), |(_, path)| Some(path))?;
        let (_, depth) = PARTS.iter().find(|(start, _)| path.starts_with(start))?;
        Some(depth + usize::from(in_batch.is_some()))
    })
}

/// A batch without its flagged messages.
pub fn trim_batch(messages: &str, report: &Report) -> Option<String> {
    trim(messages, report, |field| field.path.starts_with("$[").then_some(1))
}

fn trim(source: &str, report: &Report, depth: fn(&Field) -> Option<usize>) -> Option<String> {
    let cut = |field: &Field| {
        Some(Cut { steps: field.steps.get(..depth(field)?)?.into(), what: What::Child })
    };
    let middles = report.findings.iter().map(|found| found.span.start.midpoint(found.span.end));
    let cuts: Vec<Cut> = middles.filter_map(|at| cut(field_at(&report.fields, at)?)).collect();
    apply(source, &cuts, "")
}
