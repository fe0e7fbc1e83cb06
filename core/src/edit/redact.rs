//! Chooses what to take out for each finding.

use std::ops::Range;

use super::lines::Stretch;
use super::{Cut, What, apply};
use crate::extract::{Field, is_plain_name};
use crate::inspection::Inspection;
use crate::report::Report;

/// A finding's edge reaches into its neighbours by less than this.
const EDGE_BYTES: usize = 12;
/// A client parses these, and rejects a message in which one is changed.
const STRUCTURAL_KEYS: [&str; 10] =
    ["id", "jsonrpc", "level", "method", "mimeType", "mode", "resultType", "role", "type", "uri"];

/// The source with `marker` in place of the flagged text. `None` if nothing else would be left.
pub fn redact(inspection: &Inspection, report: &Report, marker: &str) -> Option<String> {
    let spans = || report.findings.iter().map(|finding| finding.span.clone());
    let middle = |span: Range<usize>| {
        let (text, at) = (inspection.text(), span.start.midpoint(span.end));
        text.floor_char_boundary(at)..text.ceil_char_boundary(at + 1)
    };
    // A finding can take in all of a short result. Later rounds widen what this leaves.
    cut(inspection, &report.fields, spans(), marker)
        .or_else(|| cut(inspection, &report.fields, spans().map(middle), marker))
}

fn cut(
    inspection: &Inspection,
    fields: &[Field],
    found: impl Iterator<Item = Range<usize>> + Clone,
    marker: &str,
) -> Option<String> {
    let text = inspection.text();
    let mut cuts = Vec::new();
    for field in fields.iter().filter(|field| !is_structure(field, text)) {
        for found in found.clone() {
            let shared = shared(&field.span, &found);
            if shared.len() >= EDGE_BYTES.min(field.span.len()).min(found.len()).max(1) {
                let what = What::Text(Stretch::new(text, field, shared));
                cuts.push(Cut { steps: field.steps.clone(), what });
            }
        }
    }
    let rest = apply(&inspection.source, &cuts, marker)?;
    rest.split(marker).any(|part| part.contains(char::is_alphanumeric)).then_some(rest)
}

fn shared(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn is_structure(field: &Field, text: &str) -> bool {
    let own = text.get(field.span.clone()).unwrap_or_default();
    let key = field.path.rsplit('.').next().unwrap_or_default();
    match field.is_key {
        true => is_plain_name(own),
        false => STRUCTURAL_KEYS.contains(&key) && !own.contains(char::is_whitespace),
    }
}
