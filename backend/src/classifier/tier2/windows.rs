//! Which text each network reads.

use std::iter;
use std::ops::Range;

/// The screen reads a section at a time, which bounds both memory and the wait of other callers.
const SECTION_BYTES: usize = 8192;
/// Longer than an excerpt, so that a sentence on a border is whole on one side.
const OVERLAP_BYTES: usize = 512;
/// With its start token, an excerpt fills four buckets.
const EXCERPT_TOKENS: usize = 63;
/// A token this close to an excerpt's edge lacks context, and may get an excerpt of its own.
const MARGIN_TOKENS: usize = 8;

/// Overlapping byte ranges that cover `text`.
pub fn sections(text: &str) -> impl Iterator<Item = Range<usize>> {
    let from = |start: usize| start..text.floor_char_boundary(start + SECTION_BYTES);
    iter::successors(Some(from(0)), move |last| {
        (last.end < text.len()).then(|| from(text.floor_char_boundary(last.end - OVERLAP_BYTES)))
    })
}

/// Token ranges that cover each hinted token and each that the screen scores above `gate`.
pub fn excerpts(screen: &[f32], gate: f32, hinted: &[usize]) -> Vec<Range<usize>> {
    let mut centres: Vec<usize> = (0..screen.len()).filter(|&at| screen[at] > gate).collect();
    centres.sort_by(|&a, &b| screen[b].total_cmp(&screen[a]));

    let mut covered = vec![false; screen.len()];
    let mut excerpts = Vec::new();
    for &centre in centres.iter().chain(hinted) {
        if covered.get(centre) != Some(&false) {
            continue;
        }
        let last_start = screen.len().saturating_sub(EXCERPT_TOKENS);
        let start = centre.saturating_sub(EXCERPT_TOKENS / 2).min(last_start);
        let end = screen.len().min(start + EXCERPT_TOKENS);
        let inner_start = if start == 0 { start } else { start + MARGIN_TOKENS };
        let inner_end = if end == screen.len() { end } else { end - MARGIN_TOKENS };
        covered[inner_start..inner_end].fill(true);
        excerpts.push(start..end);
    }
    excerpts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_overlap_and_cover_every_byte() {
        for text in [String::new(), "a".repeat(SECTION_BYTES), "가나a".repeat(9000)] {
            let sections: Vec<_> = sections(&text).collect();
            assert_eq!((sections[0].start, sections.last().unwrap().end), (0, text.len()));
            assert!(sections.iter().all(|s| text[s.clone()].len() <= SECTION_BYTES));
            assert!(sections.windows(2).all(|s| s[1].start + OVERLAP_BYTES <= s[0].end));
        }
    }

    #[test]
    fn excerpts_centre_on_peaks_and_hints() {
        let mut screen = vec![-5.0; 1000];
        screen[490..510].fill(1.0);
        screen[500] = 2.0;
        screen[999] = 0.5;
        assert_eq!(excerpts(&screen, 0.0, &[3, 505, 1000]), [469..532, 937..1000, 0..63]);
        assert!(excerpts(&screen, 3.0, &[]).is_empty());
    }

    #[test]
    fn text_that_is_all_suspect_is_all_read_at_linear_cost() {
        let screen: Vec<f32> = (0..3000).map(|at| 1.0 + (at * 7919 % 101) as f32).collect();
        let excerpts = excerpts(&screen, 0.0, &[]);
        assert!((0..screen.len()).all(|at| excerpts.iter().any(|range| range.contains(&at))));
        assert!(excerpts.len() * EXCERPT_TOKENS < 3 * screen.len());
    }
}
