//! Bytes to text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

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

/// The long stretches of printable UTF-8 among other bytes.
pub(super) fn readable_stretches(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().split(|c: char| c.is_control() && !c.is_whitespace()))
        .filter(|stretch| stretch.len() >= SHORTEST_STRETCH)
}
