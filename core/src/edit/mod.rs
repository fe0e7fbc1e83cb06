//! Takes flagged parts out of a result, and leaves every other byte as it was written.

mod lines;
mod redact;
mod trim;

use std::collections::BTreeMap;

use crate::json::{self, children, splice};
pub use redact::redact;
pub use trim::{trim_batch, trim_lists};

/// A change to the part of a result that `steps` lead to.
struct Cut {
    steps: Vec<usize>,
    what: What,
}

enum What {
    /// An array's item, or an object's member.
    Child,
    Text(lines::Stretch),
}

/// What is left of the steps, as an edit goes down them.
type Pending<'a> = (&'a [usize], &'a What);

/// `None` if nothing changed, or JSON stopped being JSON.
fn apply(source: &str, cuts: &[Cut], marker: &str) -> Option<String> {
    let cuts: Vec<Pending> = cuts.iter().map(|cut| (cut.steps.as_slice(), &cut.what)).collect();
    let edited = (!cuts.is_empty()).then(|| edit(source, &cuts, marker))??;
    (edited != source && (json::is_valid(&edited) || !json::is_valid(source))).then_some(edited)
}

/// Goes down as extraction does, through JSON inside strings too.
fn edit(source: &str, cuts: &[Pending], marker: &str) -> Option<String> {
    if let Ok(inner) = serde_json::from_str::<String>(source) {
        let quoted = json::quote(&edit(&inner, cuts, marker)?);
        return Some(splice(source, [(json::span(source, source.trim()), quoted)]));
    }
    let (mut own, mut by_child) = (Vec::new(), BTreeMap::<usize, Vec<Pending>>::new());
    for &(steps, what) in cuts {
        match (steps.split_first(), what) {
            (Some((&step, rest)), _) => by_child.entry(step).or_default().push((rest, what)),
            (None, What::Text(stretch)) => own.push(stretch),
            (None, What::Child) => return None,
        }
    }
    match children(source) {
        Some(children) if own.is_empty() => edit_children(source, &children, &by_child, marker),
        // A list of byte values, or JSON that is too deep to walk.
        Some(_) => Some(json::quote(marker)),
        None => Some(lines::cut(source, &own, marker)),
    }
}

fn edit_children(
    source: &str,
    children: &[&str],
    cuts: &BTreeMap<usize, Vec<Pending>>,
    marker: &str,
) -> Option<String> {
    let width = if source.trim_start().starts_with('{') { 2 } else { 1 };
    let span = |index: usize| children.get(index).map(|child| json::span(source, child));
    let (mut edits, mut has_kept_one) = (Vec::new(), false);
    for first in (0..children.len()).step_by(width) {
        let own = cuts.range(first..first + width);
        let goes = |cut: &Pending| matches!(cut, ([], What::Child));
        if own.clone().any(|(_, cuts)| cuts.iter().any(goes)) {
            // A comma goes too: the one before it, or while none is kept, the one after.
            let (start, end) = (span(first)?.start, span(first + width - 1)?.end);
            let gone = match has_kept_one {
                true => span(first - 1)?.end..end,
                false => start..span(first + width).map_or(end, |next| next.start),
            };
            edits.push((gone, String::new()));
            continue;
        }
        has_kept_one = true;
        for (&index, cuts) in own {
            edits.push((span(index)?, edit(children.get(index)?, cuts, marker)?));
        }
    }
    Some(splice(source, edits))
}

#[cfg(test)]
mod tests;
