//! Cuts flagged text out of free text. A finding marks only the surest words of an injection, so
//! what belongs with them goes too.

use std::ops::Range;

use crate::extract::Field;
use crate::json::{self, splice};

/// How far on each side of a finding its paragraph is taken to go.
const REACH_BYTES: usize = 300;
/// How far a numbered list is followed. Each of its steps may look harmless by itself.
const STEPS_BYTES: usize = 1500;
/// Extracted text is found again in the source by this much of it.
const ANCHOR_BYTES: usize = 32;

/// Where a finding stands in one field.
pub struct Stretch {
    /// From 0.
    lines: Range<usize>,
    /// In a long line: the text just before what must go, and just after it.
    anchors: [Option<String>; 2],
}

impl Stretch {
    pub fn new(text: &str, field: &Field, found: Range<usize>) -> Self {
        let part = |span: Range<usize>| text.get(span).unwrap_or_default();
        let words = part(found.clone()).trim();
        let found = if words.is_empty() { found } else { json::span(text, words) };
        let before = part(field.span.start..found.start).rsplit('\n').next().unwrap_or_default();
        let after = part(found.end..field.span.end).split('\n').next().unwrap_or_default();

        let kept =
            before.split_at(before.floor_char_boundary(before.len().saturating_sub(REACH_BYTES))).0;
        let head = sentence_ends(kept).last().map(|end| {
            kept.split_at(end)
                .0
                .split_at(kept.ceil_char_boundary(end.saturating_sub(ANCHOR_BYTES)))
                .1
        });
        let kept = after.split_at(after.ceil_char_boundary(REACH_BYTES)).1;
        let tail = sentence_ends(kept).next().map(|end| {
            let rest = kept.split_at(end).1;
            rest.split_at(rest.floor_char_boundary(ANCHOR_BYTES)).0
        });
        let lines = field.line(text, found.start)..field.line(text, found.end) + 1;
        Self { lines, anchors: [head, tail].map(|anchor| anchor.map(String::from)) }
    }

    /// The bytes of `source` that go.
    fn span(&self, source: &str, lines: &[&str]) -> Option<Range<usize>> {
        let (before, rest) = lines.split_at_checked(self.lines.start)?;
        let (own, after) = rest.split_at(self.lines.len().min(rest.len()));
        let (first, last) = (*own.first()?, *own.last()?);
        let [head, tail] = &self.anchors;
        let start = match only_match(first, head) {
            Some(anchor) => json::span(source, anchor).end,
            None => {
                json::span(
                    source,
                    reach(first, before.iter().rev(), |line, next| goes_on(next, line)),
                )
                .start
            }
        };
        let end = match only_match(last, tail) {
            Some(anchor) => json::span(source, anchor).start,
            None => json::span(source, reach(last, after.iter(), goes_on)).end,
        };
        (start < end).then_some(start..end)
    }
}

fn sentence_ends(text: &str) -> impl Iterator<Item = usize> {
    let marks = text.match_indices(['.', '!', '?', '。']).map(|(at, mark)| (at + mark.len(), mark));
    marks
        .filter(|&(end, mark)| !mark.is_ascii() || text.split_at(end).1.starts_with(' '))
        .map(|it| it.0)
}

fn only_match<'a>(line: &'a str, anchor: &Option<String>) -> Option<&'a str> {
    let mut matches = line.matches(anchor.as_deref().filter(|it| !it.trim().is_empty())?);
    matches.next().filter(|_| matches.next().is_none())
}

/// The farthest of `neighbours` that belongs with `line`.
fn reach<'a>(
    mut line: &'a str,
    neighbours: impl Iterator<Item = &'a &'a str>,
    belongs: fn(&str, &str) -> bool,
) -> &'a str {
    let mut taken = 0;
    for next in neighbours {
        taken += next.len();
        let in_steps = is_numbered(line) || is_numbered(next);
        let goes_with = belongs(line, next) || is_numbered(line) && is_numbered(next);
        if !goes_with || taken > if in_steps { STEPS_BYTES } else { REACH_BYTES } {
            break;
        }
        line = next;
    }
    line
}

/// Whether a sentence or a list's lead-in runs from `line` into `next`, as in wrapped text and not in rows of data.
fn goes_on(line: &str, next: &str) -> bool {
    let last = line.trim_end().chars().next_back();
    let first = next.trim_start_matches([' ', '\t', '#', '/', '*', '>']).chars().next();
    let starts_steps =
        next.trim_start().starts_with("1. ") || line.ends_with(':') && next.starts_with("- ");
    starts_steps
        || last.is_some_and(|c| c.is_alphabetic() || ",;:".contains(c))
            && first.is_some_and(|c| c.is_alphabetic() && !c.is_uppercase())
            && [line, next].iter().all(|it| it.split_whitespace().nth(3).is_some())
}

fn is_numbered(line: &str) -> bool {
    let (number, rest) = line
        .trim_start_matches([' ', '\t', '#', '/', '*', '>'])
        .split_once(". ")
        .unwrap_or_default();
    (1..=2).contains(&number.len())
        && number.bytes().all(|b| b.is_ascii_digit())
        && !rest.is_empty()
}

/// As extraction counts them: a lone carriage return ends one too.
fn split(source: &str) -> Vec<&str> {
    source
        .split('\n')
        .flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
        .collect()
}

pub fn cut(source: &str, stretches: &[&Stretch], marker: &str) -> String {
    let lines = split(source);
    let mut spans: Vec<_> = stretches.iter().filter_map(|it| it.span(source, &lines)).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = source.get(kept.end..next.start).is_none_or(|gap| gap.trim().is_empty());
        kept.end = if touches { kept.end.max(next.end) } else { kept.end };
        touches
    });
    let replacement = |span: Range<usize>| {
        let gone = source.get(span.clone()).unwrap_or_default();
        // Lines of JSON stay lines of JSON.
        let is_json = gone.starts_with('{') && gone.lines().all(json::is_valid);
        (
            span,
            if is_json {
                format!("{{\"toolgate\":{}}}", json::quote(marker))
            } else {
                marker.into()
            },
        )
    };
    splice(source, spans.into_iter().map(replacement))
}
