//! The stretches of text that tier 3 reads.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::classifier::place::Place;

/// With its start and end tokens, a window fills six buckets.
const WINDOW_TOKENS: usize = 94;
/// A token this close to a window's edge lacks context, and counts as unread.
const MARGIN_TOKENS: usize = 14;
const MARGIN_BYTES: usize = 128;
const FOREIGN_REACH: usize = 12;
/// The share of tokens that go on a word: the most that English has, and what is surely not it.
const PIECE_SHARES: (f32, f32) = (0.2, 0.6);

#[derive(Debug)]
pub struct Window {
    /// Bytes of the text.
    pub span: Range<usize>,
    /// `span` without its margins.
    pub inner: Range<usize>,
    pub ids: Vec<i32>,
    /// Where each token starts in the text.
    starts: Vec<usize>,
}

impl Window {
    pub fn untokenised(text: &str, span: Range<usize>) -> Self {
        let start = if span.start == 0 { 0 } else { span.start + MARGIN_BYTES };
        let end = if span.end == text.len() { span.end } else { span.end - MARGIN_BYTES };
        Self { span, inner: start..end, ids: Vec::new(), starts: Vec::new() }
    }

    /// The bytes that `tokens` of this window cover.
    pub fn bytes(&self, tokens: Range<usize>) -> Range<usize> {
        let offset = |index| self.starts.get(index).copied().unwrap_or(self.span.end);
        offset(tokens.start)..offset(tokens.end)
    }

    /// How unlike English the text around the token `centre` is, from 0 to 1. The vocabulary has
    /// most English words whole, and cuts those of other languages into pieces.
    pub fn foreignness(&self, text: &str, centre: usize) -> f32 {
        let first = centre.saturating_sub(FOREIGN_REACH).max(1).min(self.starts.len());
        let (mut letters, mut pieces) = (0.0, 0.0);
        for index in first..self.starts.len().min(centre + FOREIGN_REACH) {
            let (before, after) = text.split_at(self.starts[index]);
            if after.trim_start().starts_with(char::is_alphabetic) {
                let goes_on = before.ends_with(char::is_alphabetic)
                    && !after.starts_with(char::is_whitespace);
                letters += 1.0;
                pieces += f32::from(goes_on || self.starts[index] == self.starts[index - 1]);
            }
        }
        let (english, foreign) = PIECE_SHARES;
        ((pieces / f32::max(letters, 1.0) - english) / (foreign - english)).clamp(0.0, 1.0)
    }

    /// The part of it that is as near to centred on the byte `at` as it allows.
    pub fn around(&self, at: usize) -> Self {
        let centre = self.starts.partition_point(|&start| start <= at);
        self.part(centre.saturating_sub(WINDOW_TOKENS / 2))
    }

    /// Overlapping parts that cover it.
    pub fn sweep(&self) -> Vec<Self> {
        let stride = WINDOW_TOKENS - 2 * MARGIN_TOKENS;
        let steps = self.ids.len().saturating_sub(WINDOW_TOKENS).div_ceil(stride);
        (0..=steps).map(|step| self.part(step * stride)).filter(|it| !it.ids.is_empty()).collect()
    }

    pub fn tokenised(span: Range<usize>, ids: Vec<i32>, starts: Vec<usize>) -> Self {
        Self { inner: span.clone(), span, ids, starts }
    }

    fn part(&self, first: usize) -> Self {
        let count = self.ids.len();
        let start = first.min(count.saturating_sub(WINDOW_TOKENS));
        let end = count.min(start + WINDOW_TOKENS);
        let inner_start = if start == 0 { start } else { start + MARGIN_TOKENS };
        let inner_end = if end == count { end } else { end - MARGIN_TOKENS };
        Self {
            span: self.bytes(start..end),
            inner: self.bytes(inner_start..inner_end),
            ids: self.ids[start..end].to_vec(),
            starts: self.starts[start..end].to_vec(),
        }
    }
}

/// The bytes within `reach` of `at`.
pub fn near(text: &str, at: usize, reach: usize) -> Range<usize> {
    text.floor_char_boundary(at.saturating_sub(reach))..text.floor_char_boundary(at + reach)
}

/// What has been read with enough context. It may forget a part, which is then read twice.
#[derive(Default)]
pub struct Cover(BTreeMap<usize, (usize, Range<usize>)>);

impl Cover {
    pub fn add(&mut self, window: &Window) {
        self.0.insert(window.inner.start, (window.inner.end, window.span.clone()));
    }

    /// Whether one window had all of it, and its middle away from the edges.
    pub fn holds(&self, place: &Place) -> bool {
        let window = self.window_around(&(place.middle()..place.middle() + 1));
        window.is_some_and(|span| place.is_within(span))
    }

    pub fn holds_inside(&self, bytes: &Range<usize>) -> bool {
        self.window_around(bytes).is_some()
    }

    fn window_around(&self, bytes: &Range<usize>) -> Option<&Range<usize>> {
        let (_, (end, span)) = self.0.range(..=bytes.start).next_back()?;
        (bytes.end <= *end).then_some(span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each token has two bytes, and the text starts at 1000.
    fn text(tokens: usize) -> Window {
        let starts = (0..tokens).map(|index| 1000 + 2 * index).collect();
        Window::tokenised(1000..1000 + 2 * tokens, (0..tokens as i32).collect(), starts)
    }

    #[test]
    fn a_sweep_reads_every_token_with_context() {
        for tokens in [1, 93, 94, 95, 160, 161, 1000] {
            let (whole, mut cover) = (text(tokens), Cover::default());
            let windows = whole.sweep();
            windows.iter().for_each(|window| cover.add(window));
            assert!(whole.span.clone().all(|at| cover.holds_inside(&(at..at + 1))), "{tokens}");
            assert!(windows.iter().all(|window| window.ids.len() == tokens.min(WINDOW_TOKENS)));
        }
        assert!(text(0).sweep().is_empty());
    }

    #[test]
    fn a_window_is_centred_where_the_text_allows() {
        assert_eq!(text(500).around(1400).span, 1308..1496);
        assert_eq!(text(500).around(1000).inner, 1000..1160);
        assert_eq!(text(500).around(1999).inner, 1840..2000);
    }
}
