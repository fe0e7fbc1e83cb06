//! Removes invisible characters, and spells out the text that they carry.

/// Stands before revealed text, for tier 1, the classifier and whoever reads a report.
const HIDDEN_MARK: &str = " [hidden text]";
/// The tags of a regional flag, or a few ideograph variants, are fewer than this.
const SHORTEST_MESSAGE: usize = 8;

/// Hidden text moves to the end of its line, so that it can't break up the visible words.
pub fn reveal(source: &str) -> String {
    let mut text = String::with_capacity(source.len());
    let mut hidden = Vec::new();
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        match c {
            '\r' if chars.as_str().starts_with('\n') => {}
            '\n' | '\r' => {
                spell_out(&mut hidden, &mut text);
                text.push('\n');
            }
            '\u{1b}' => chars = after_colour_code(chars.as_str()).chars(),
            ' '..='~' | '\t' => text.push(c),
            '\u{e0020}'..='\u{e007e}' => hidden.push(c as u8),
            // The 256 variation selectors can stand for bytes; these are 16 to 255.
            '\u{e0100}'..='\u{e01ef}' => hidden.push((u32::from(c) - 0xE00F0) as u8),
            _ if c.is_whitespace() => text.push(' '),
            _ if is_invisible(c) => {}
            _ => text.push(c),
        }
    }
    spell_out(&mut hidden, &mut text);
    text
}

/// `rest` follows an escape. A terminal's colour code there would stick to the next word.
fn after_colour_code(rest: &str) -> &str {
    let code = rest.strip_prefix('[');
    let end = code.map(|code| code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
    end.and_then(|end| end.strip_prefix('m')).unwrap_or(rest)
}

fn spell_out(hidden: &mut Vec<u8>, text: &mut String) {
    if hidden.len() >= SHORTEST_MESSAGE {
        text.push_str(HIDDEN_MARK);
    }
    if !hidden.is_empty() {
        text.push(' ');
        text.extend(String::from_utf8_lossy(hidden).chars().filter(|&c| !is_invisible(c)));
        hidden.clear();
    }
}

/// Controls, Unicode's default-ignorable characters, strike-through marks and undecodable bytes.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{332}'..='\u{337}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}'
            | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}'
            | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffd}'
            | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}
