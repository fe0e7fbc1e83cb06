//! Bytes to text, and back.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::failure::Failure;

const BLOCK_BYTES: usize = 128;

fn known(charset: Option<&str>) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(charset?.as_bytes())
}

/// Refuses a body that only a client that knows its `charset` could read.
pub fn check_charset(body: &[u8], charset: Option<&str>) -> Result<(), Failure> {
    let is_unknown = charset.is_some_and(|label| label != "binary") && known(charset).is_none();
    if is_unknown && str::from_utf8(body).is_err() { Err(Failure::Unreadable) } else { Ok(()) }
}

/// Whether line breaks and field names are the bytes that they are in UTF-8.
pub fn is_ascii_compatible(charset: Option<&str>) -> bool {
    known(charset).is_none_or(Encoding::is_ascii_compatible)
}

/// Decodes a body by its byte order mark, its declared `charset` or else as UTF-8.
///
/// The mark and the charset are the sender's claims, and a client may ignore them. So text that
/// only a UTF-8 reader would see is appended.
pub fn decode<'a>(body: &'a [u8], charset: Option<&str>) -> Cow<'a, str> {
    let (mut text, used, _) = known(charset).unwrap_or(UTF_8).decode(body);
    if used != UTF_8 {
        let blocks = body.chunks(BLOCK_BYTES).filter(|block| shows_more_as_utf8(block, used));
        let unseen: Vec<u8> = blocks.flatten().copied().collect();
        if !unseen.is_empty() {
            text.to_mut().extend(["\n", &String::from_utf8_lossy(&unseen)]);
        }
    }
    text
}

fn shows_more_as_utf8(block: &[u8], used: &'static Encoding) -> bool {
    let valid = || block.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    if used.is_ascii_compatible() {
        // Other encodings spell a UTF-8 character by chance, but seldom most of their bytes.
        let spelt: usize = valid().filter(|c| !c.is_ascii()).map(char::len_utf8).sum();
        spelt * 2 > block.iter().filter(|byte| !byte.is_ascii()).count()
    } else {
        // In real UTF-16, at most half of the bytes of most scripts are printable.
        let printable: usize = valid().filter(|c| !c.is_control()).map(char::len_utf8).sum();
        printable * 8 > block.len() * 5
    }
}

/// ASCII `text` as a client that was promised `charset` will read it. Only UTF-16 differs.
pub fn encode(text: String, charset: Option<&str>) -> Vec<u8> {
    let to_bytes = match known(charset) {
        Some(encoding) if encoding == UTF_16LE => u16::to_le_bytes,
        Some(encoding) if encoding == UTF_16BE => u16::to_be_bytes,
        _ => return text.into(),
    };
    let mark = (charset == Some("utf-16")).then_some(0xfeff);
    mark.into_iter().chain(text.encode_utf16()).flat_map(to_bytes).collect()
}
