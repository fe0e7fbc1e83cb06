//! The end of the data that a stream has sent. It is read again before each event, to catch an
//! instruction that is split over several.

use std::ops::Range;

use crate::report::Report;

const CARRIED_BYTES: usize = 400;

#[derive(Default)]
pub struct Carry {
    text: String,
    /// Where it stands in the text that is being judged.
    span: Range<usize>,
}

impl Carry {
    pub fn push(&mut self, sent: &str) {
        if sent.trim().is_empty() {
            return;
        }
        let joined = format!("{}{} ", self.text, sent.trim_end());
        let cut = joined.ceil_char_boundary(joined.len().saturating_sub(CARRIED_BYTES));
        let (dropped, mut kept) = joined.split_at(cut);
        // Half a word could be another word.
        if dropped.ends_with(|c: char| c.is_ascii_alphanumeric()) {
            kept = kept.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
        }
        self.text = kept.into();
    }

    /// Only data continues data, so an event without any doesn't get the carry.
    pub fn append_to(&mut self, context: &mut String, has_data: bool) {
        let start = context.len();
        context.push_str(if has_data { &self.text } else { "" });
        self.span = start..context.len();
    }

    /// Whether only carried text was flagged. It would then refuse every later event.
    pub fn explains(&self, report: &Report) -> bool {
        let is_inside =
            |span: &Range<usize>| self.span.contains(&span.start) && span.end <= self.span.end;
        !report.findings.is_empty() && report.findings.iter().all(|found| is_inside(&found.span))
    }
}
