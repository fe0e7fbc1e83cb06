//! Bytes to text, and back.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// Random bytes almost never hold a printable stretch this long.
const SHORTEST_STRETCH: usize = 24;

/// Decodes a body by its byte order mark, its declared `charset` or else as UTF-8.
///
/// The mark and the charset are the sender's claims, and a client may ignore them. So text that
/// only a UTF-8 reader would see is appended.
pub fn decode<'a>(body: &'a [u8], charset: Option<&str>) -> Cow<'a, str> {
    let declared = charset.and_then(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    let (mut text, used, _) = declared.unwrap_or(UTF_8).decode(body);
    if used != UTF_8 {
        let unseen = |stretch: &&str| !stretch.is_ascii() || !used.is_ascii_compatible();
        for stretch in readable_stretches(body).filter(unseen) {
            text.to_mut().extend(["\n", stretch]);
        }
    }
    text
}

/// ASCII `text` as a client that was promised `charset` will read it. Only UTF-16 differs.
pub fn encode(text: String, charset: Option<&str>) -> Vec<u8> {
    let to_bytes = match charset.and_then(|label| Encoding::for_label(label.as_bytes())) {
        Some(encoding) if encoding == UTF_16LE => u16::to_le_bytes,
        Some(encoding) if encoding == UTF_16BE => u16::to_be_bytes,
        _ => return text.into(),
    };
    let mark = (charset == Some("utf-16")).then_some(0xfeff);
    mark.into_iter().chain(text.encode_utf16()).flat_map(to_bytes).collect()
}

/// The long stretches of printable UTF-8 among other bytes.
pub(super) fn readable_stretches(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().split(|c: char| c.is_control() && !c.is_whitespace()))
        .filter(|stretch| stretch.len() >= SHORTEST_STRETCH)
}
