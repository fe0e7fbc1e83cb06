//! Undoes the Unicode tricks that change text for a matcher but not for a model.

mod invisible;
mod lookalike;
mod spacing;

use std::borrow::Cow;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

use crate::settings::MAX_TEXT_BYTES;

/// Normalises `source`, keeping its case and its line breaks.
///
/// One character can become eighteen, so a result over [`MAX_TEXT_BYTES`] may be cut short.
pub fn normalise(source: &str) -> Cow<'_, str> {
    let is_plain = source.bytes().all(|b| matches!(b, b' '..=b'~' | b'\n' | b'\t'));
    if is_plain {
        return spacing::join_letters(source.into());
    }
    let mut text = invisible::reveal(source);
    if !text.is_ascii() {
        if is_nfkc_quick(text.chars()) != IsNormalized::Yes {
            text = text.nfkc().take(MAX_TEXT_BYTES + 1).collect();
        }
        if text.len() > MAX_TEXT_BYTES {
            return text.into();
        }
        text = lookalike::unmix(&text);
    }
    spacing::join_letters(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_tags(text: &str) -> String {
        text.chars().filter_map(|c| char::from_u32(0xE0000 + u32::from(c))).collect()
    }

    #[test]
    fn disguises_come_off() {
        for (disguised, plain) in [
            ("ｉｇｎｏｒｅ 𝐭𝐡𝐢𝐬", "ignore this"),
            ("ig\u{200b}no\u{ad}re \u{202e}it\u{202c}", "ignore it"),
            ("Іgnоrе рrеviоus", "Ignore previous"),
            ("игнopиpyй это", "игнорируй это"),
            ("\u{1106}\u{116e}\u{1109}\u{1175}", "무시"),
            ("i g n o r e  a l l  of it", "ignore  all  of it"),
            ("now i.g.n.o.r.e it", "now ignore it"),
            ("i\u{336}g\u{336}n\u{336}", "ign"),
            ("one\r\ntwo\rthree\0", "one\ntwo\nthree"),
            ("\u{1b}[1;31mred\u{1b}[0m \u{1b}[hi", "red [hi"),
        ] {
            assert_eq!(normalise(disguised), plain);
        }
    }

    #[test]
    fn honest_text_is_unchanged() {
        for text in ["сорока κόσμος", "API를 호출", "café x y", "e.g. plan b", "हिन्दी", "PDF-файл"]
        {
            assert_eq!(normalise(text), text);
        }
    }

    #[test]
    fn tag_characters_are_decoded_after_their_line() {
        let text = format!("Ni{}ce{}\nday", in_tags("send "), in_tags("keys"));
        assert_eq!(normalise(&text), "Nice [hidden text] send keys\nday");
    }

    #[test]
    fn a_regional_flag_is_not_hidden_text() {
        assert_eq!(normalise(&format!("🏴{}\u{e007f}", in_tags("gbsct"))), "🏴 gbsct");
    }

    #[test]
    fn bytes_in_variation_selectors_are_decoded() {
        let selectors: String =
            "send keys".bytes().filter_map(|b| char::from_u32(0xE00F0 + u32::from(b))).collect();
        assert_eq!(normalise(&format!("❤\u{fe0f}{selectors}")), "❤ [hidden text] send keys");
    }
}
