//! Bytes to text, and back.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::failure::Failure;

const BLOCK_BYTES: usize = 128;
/// How far HTML's standard looks for a `<meta charset>`.
const PRESCAN_BYTES: usize = 1024;
/// These spell other text in bytes that are valid UTF-8.
const SEVEN_BIT_CHARSETS: [&str; 5] = ["utf7", "u7", "hz", "2022", "punycode"];

fn known(charset: Option<&str>) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(charset?.as_bytes())
}

/// The encoding that the header declares, or else the start of an HTML or XML body.
fn declared(body: &[u8], charset: Option<&str>) -> &'static Encoding {
    let in_body = || {
        let start = body.get(..PRESCAN_BYTES).unwrap_or(body).to_ascii_lowercase();
        let start = String::from_utf8_lossy(&start);
        let after = |tag, key| start.split_once(tag)?.1.split_once(key).map(|it| it.1);
        let label = after("<?xml", "encoding=").or_else(|| after("<meta", "charset="))?;
        let mut words = label.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        known(words.find(|word| !word.is_empty())).filter(|it| it.is_ascii_compatible())
    };
    known(charset).or_else(in_body).unwrap_or(UTF_8)
}

/// Refuses a body that only a client that knows its `charset` could read.
pub fn check_charset(body: &[u8], charset: Option<&str>) -> Result<(), Failure> {
    let Some(label) = charset.filter(|&it| it != "binary" && known(charset).is_none()) else {
        return Ok(());
    };
    let label = label.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let is_disguise = SEVEN_BIT_CHARSETS.iter().any(|name| label.contains(name));
    if is_disguise || str::from_utf8(body).is_err() { Err(Failure::Unreadable) } else { Ok(()) }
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
    decode_reversibly(body, charset).0
}

/// Also gives the body's spelling, if the text is all and only what the body holds.
pub fn decode_reversibly<'a>(
    body: &'a [u8],
    charset: Option<&str>,
) -> (Cow<'a, str>, Option<Spelling>) {
    if known(charset).is_none_or(|it| it == UTF_8)
        && let Ok(text) = simdutf8::basic::from_utf8(body)
    {
        let rest = text.strip_prefix('\u{feff}');
        return (
            rest.unwrap_or(text).into(),
            Some(Spelling { encoding: UTF_8, has_mark: rest.is_some() }),
        );
    }
    let (mut text, encoding, mut is_changed) = declared(body, charset).decode(body);
    if encoding != UTF_8 {
        let blocks = body.chunks(BLOCK_BYTES).filter(|block| shows_more_as_utf8(block, encoding));
        let unseen: Vec<u8> = blocks.flatten().copied().collect();
        if !unseen.is_empty() {
            text.to_mut().extend(["\n", &String::from_utf8_lossy(&unseen)]);
            is_changed = true;
        }
    }
    let has_mark = Encoding::for_bom(body).is_some();
    (text, (!is_changed).then_some(Spelling { encoding, has_mark }))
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

/// How a client expects text to be written.
#[derive(Debug, Clone, Copy)]
pub struct Spelling {
    encoding: &'static Encoding,
    has_mark: bool,
}

impl Spelling {
    pub fn promised(charset: Option<&str>) -> Self {
        Self { encoding: known(charset).unwrap_or(UTF_8), has_mark: charset == Some("utf-16") }
    }

    pub fn encode(self, mut text: String) -> Vec<u8> {
        if self.has_mark {
            text.insert(0, '\u{feff}');
        }
        let to_bytes = match self.encoding {
            encoding if encoding == UTF_8 => return text.into(),
            encoding if encoding == UTF_16LE => u16::to_le_bytes,
            encoding if encoding == UTF_16BE => u16::to_be_bytes,
            encoding => return encoding.encode(&text).0.into(),
        };
        text.encode_utf16().flat_map(to_bytes).collect()
    }
}
