//! Undoes one layer of backslash escapes, percent-encoding and HTML entities, wherever they stand.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The text with a layer undone, or `None` if it has no escapes.
pub fn undo(source: &str) -> Option<String> {
    memchr::memchr3(b'\\', b'%', b'&', source.as_bytes())?;
    let text = replace_runs(source, '\\', backslash_escape);
    let text = replace_runs(&text, '%', percent_escapes);
    let text = htmlize::unescape_attribute(text);
    (text != source).then(|| text.into_owned())
}

/// `decode` gets the text from a `lead` on. It returns how many bytes it looked at, and what
/// they stand for if they are an escape.
fn replace_runs(
    source: &str,
    lead: char,
    decode: fn(&str) -> (usize, Option<String>),
) -> Cow<'_, str> {
    if !source.contains(lead) {
        return source.into();
    }
    let mut text = String::with_capacity(source.len());
    let mut rest = source;
    while let Some(at) = rest.find(lead) {
        let (before, run) = rest.split_at(at);
        let (length, decoded) = decode(run);
        let (run, after) = run.split_at(length);
        text.push_str(before);
        match decoded {
            // An escaped break is not a line of the body.
            Some(decoded) => text.push_str(&decoded.replace('\n', " ")),
            None => text.push_str(run),
        }
        rest = after;
    }
    text.push_str(rest);
    text.into()
}

fn percent_escapes(run: &str) -> (usize, Option<String>) {
    let is_escape = |triple: &&[u8]| matches!(triple, [b'%', digits @ ..] if digits.iter().all(u8::is_ascii_hexdigit));
    let length = 3 * run.as_bytes().chunks_exact(3).take_while(is_escape).count();
    if length == 0 {
        return (1, None);
    }
    let decoded = percent_decode_str(run.split_at(length).0).decode_utf8_lossy();
    // In "100%delete" the letters are the text.
    let is_text = decoded.chars().any(|c| c != char::REPLACEMENT_CHARACTER);
    (length, is_text.then(|| decoded.into_owned()))
}

/// Any number of backslashes counts as one, since each layer of quoting doubles them.
fn backslash_escape(run: &str) -> (usize, Option<String>) {
    let escape = run.trim_start_matches('\\');
    let slashes = run.len() - escape.len();
    let decoded = match escape.bytes().next() {
        Some(b'n' | b'r' | b't') => Some((1, ' ')),
        Some(quote @ (b'"' | b'\'' | b'/')) => Some((1, quote.into())),
        Some(b'x') => return byte_escapes(run, slashes),
        Some(b'U') => code_point(escape, 8).and_then(char::from_u32).map(|c| (9, c)),
        Some(b'u') => utf16_escape(escape),
        _ => None,
    };
    match decoded {
        Some((length, c)) => (slashes + length, Some(c.into())),
        None => (slashes, None),
    }
}

/// A run of `\xNN` is UTF-8 in a byte string and Latin-1 in a text string.
fn byte_escapes(run: &str, slashes: usize) -> (usize, Option<String>) {
    let (mut bytes, mut rest) = (Vec::new(), run);
    while let Some(escape) = rest.strip_prefix('\\').map(|r| r.trim_start_matches('\\'))
        && escape.starts_with('x')
        && let Some(byte) = code_point(escape, 2)
    {
        bytes.push(byte as u8);
        rest = escape.split_at(3).1;
    }
    if bytes.is_empty() {
        return (slashes, None);
    }
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| encoding_rs::mem::decode_latin1(error.as_bytes()).into_owned());
    (run.len() - rest.len(), Some(text))
}

fn utf16_escape(escape: &str) -> Option<(usize, char)> {
    let first = code_point(escape, 4)?;
    if let Some(c) = char::from_u32(first) {
        return Some((5, c));
    }
    let next = escape.get(5..)?.trim_start_matches('\\');
    let pair = code_point(next, 4)
        .filter(|_| next.starts_with('u'))
        .and_then(|second| char::decode_utf16([first as u16, second as u16]).next()?.ok());
    Some(pair.map_or((5, char::REPLACEMENT_CHARACTER), |c| (escape.len() - next.len() + 5, c)))
}

/// The hex digits after an escape's letter.
fn code_point(escape: &str, digits: usize) -> Option<u32> {
    escape.get(1..=digits)?.chars().try_fold(0, |sum, digit| Some(sum * 16 + digit.to_digit(16)?))
}
