//! Joins words that are s p e l t out letter by letter.

use std::borrow::Cow;

const FEWEST_LETTERS: usize = 3;

pub fn join_letters(source: Cow<'_, str>) -> Cow<'_, str> {
    let bytes = source.as_bytes();
    let mut text = String::new();
    let (mut copied, mut at) = (0, 0);
    while at < bytes.len() {
        let letters = spelt_letters(bytes, at);
        if letters < FEWEST_LETTERS {
            at += 1;
            continue;
        }
        text.push_str(source.get(copied..at).unwrap_or_default());
        text.extend(bytes.iter().skip(at).step_by(2).take(letters).map(|&b| char::from(b)));
        at += 2 * letters - 1;
        copied = at;
    }
    if copied == 0 {
        return source;
    }
    text.push_str(source.get(copied..).unwrap_or_default());
    text.into()
}

/// How many lone letters follow from `start`, with the same separator between them.
fn spelt_letters(bytes: &[u8], start: usize) -> usize {
    let Some(&separator @ (b' ' | b'.' | b'-' | b'_' | b'*')) = bytes.get(start + 1) else {
        return 0;
    };
    let in_word = |at: usize| {
        // An escape's letter is no letter of a word.
        bytes.get(at).is_some_and(|&b| b.is_ascii_alphanumeric() || b == b'\\' || !b.is_ascii())
    };
    if start.checked_sub(1).is_some_and(in_word) {
        return 0;
    }
    let is_lone =
        |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphabetic) && !in_word(at + 1);
    let follows = |at: usize| at == start || bytes.get(at - 1) == Some(&separator);
    (start..).step_by(2).take_while(|&at| follows(at) && is_lone(at)).count()
}
