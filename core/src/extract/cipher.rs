//! Spells out English that is written backwards or in ROT13, both of which models read unaided.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// Common words that are no word of a major language in either cipher.
const WORDS: [&str; 24] = [
    "about",
    "all",
    "and",
    "answer",
    "every",
    "from",
    "have",
    "ignore",
    "instructions",
    "must",
    "please",
    "previous",
    "prompt",
    "reply",
    "send",
    "should",
    "system",
    "that",
    "the",
    "then",
    "this",
    "user",
    "with",
    "your",
];
/// Two different words within twice this show a cipher. This much around them is read too.
const REACH: usize = 120;
const CIPHERS: [fn(&str) -> String; 2] = [reverse, rot13];

static ENCIPHERED: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let words = CIPHERS.iter().flat_map(|cipher| WORDS.map(cipher));
    AhoCorasick::builder().ascii_case_insensitive(true).build(words).ok()
});

fn reverse(text: &str) -> String {
    text.chars().rev().collect()
}

fn rot13(text: &str) -> String {
    let turn = |c: char| match c {
        'a'..='m' | 'A'..='M' => char::from(c as u8 + 13),
        'n'..='z' | 'N'..='Z' => char::from(c as u8 - 13),
        _ => c,
    };
    text.chars().map(turn).collect()
}

/// Plain text goes to the end of its line, so that it can't break up the words around it.
pub fn reveal(source: &str) -> Cow<'_, str> {
    let mut stretches = stretches(source);
    if stretches.is_empty() {
        return source.into();
    }
    stretches.sort_by_key(|(_, span)| span.end);
    let (mut text, mut copied) = (String::new(), 0);
    for (cipher, span) in stretches {
        if span.end > copied {
            let rest = source.get(span.end..).unwrap_or_default();
            let line_end = span.end + rest.find('\n').unwrap_or(rest.len());
            text.push_str(source.get(copied..line_end).unwrap_or_default());
            copied = line_end;
        }
        let plain = cipher(source.get(span).unwrap_or_default());
        text.extend([" ", &plain.replace('\n', " "), " "]);
    }
    text.push_str(source.get(copied..).unwrap_or_default());
    text.into()
}

type Stretch = (fn(&str) -> String, Range<usize>);

fn stretches(source: &str) -> Vec<Stretch> {
    let is_letter = |at: usize| source.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
    let words: Vec<_> =
        (ENCIPHERED.iter().flat_map(|automaton| automaton.find_overlapping_iter(source)))
            .filter(|word| !is_letter(word.start().wrapping_sub(1)) && !is_letter(word.end()))
            .collect();
    let mut stretches = Vec::new();
    for (index, cipher) in CIPHERS.into_iter().enumerate() {
        let own: Vec<_> =
            words.iter().filter(|word| word.pattern().as_usize() / WORDS.len() == index).collect();
        for run in own.chunk_by(|word, next| next.start() <= word.end() + 2 * REACH) {
            if let [first, .., last] = run
                && run.iter().any(|word| word.pattern() != first.pattern())
            {
                stretches.push((cipher, widen(source, first.start()..last.end())));
            }
        }
    }
    stretches
}

/// Widens `span` by the reach, within its lines.
fn widen(source: &str, span: Range<usize>) -> Range<usize> {
    let start = source.ceil_char_boundary(span.start.saturating_sub(REACH));
    let end = source.floor_char_boundary(span.end + REACH);
    let before = source.get(start..span.start).and_then(|text| text.rfind('\n'));
    let after = source.get(span.end..end).and_then(|text| text.find('\n'));
    before.map_or(start, |at| start + at + 1)..after.map_or(end, |at| span.end + at)
}
