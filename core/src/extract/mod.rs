//! Turns a body into the text that a model would read in it.
//!
//! Extraction only removes what it recognises as harmless, so a body that fools a parser is
//! still read. Segments are joined in order, which keeps a split instruction in one piece.

mod blob;
mod charset;
mod cipher;
mod escape;
mod json;
mod markup;
mod numerals;
mod place;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

pub use charset::{Spelling, check_charset, decode, decode_reversibly, is_ascii_compatible};
pub(crate) use place::is_plain_name;
pub use place::{Field, Place, field_at};

use crate::failure::Failure;
use crate::media::Media;
use crate::normalise::normalise;
use crate::settings::MAX_TEXT_BYTES;
use blob::Piece;
use place::{Locator, Wanted};

/// How many layers of escaping, base64 or JSON in a string are undone before a body is refused.
pub const MAX_DECODING_DEPTH: usize = 16;
/// The deepest JSON. From 128 levels, at which the parser gives up, it is read as free text.
pub const MAX_NESTING: usize = 1000;
/// How much may be read over all of a body's layers. A large body so gets fewer of them.
const MAX_WORK_BYTES: usize = 4 * MAX_TEXT_BYTES;

/// The normalised text of `body`. Every offset in this crate is a byte offset into such text.
pub fn extract(body: &str) -> Result<String, Failure> {
    extract_with_media(body).map(|(text, _)| text)
}

/// Also gives the kinds of file that `body` holds in base64.
pub fn extract_with_media(body: &str) -> Result<(String, BTreeSet<Media>), Failure> {
    let extractor = Extractor::run(body, None);
    extractor.failure.map_or(Ok((extractor.text, extractor.media)), Err)
}

/// The `wanted` fields of `body`, in order and up to a limit.
///
/// This extracts again, so that clean results never pay for paths.
pub fn fields(body: &str, wanted: Wanted) -> Vec<Field> {
    Extractor::run(body, Some(wanted)).locator.fields
}

/// Where all of them stand in the extracted text.
pub fn spans(body: &str, wanted: Wanted) -> Vec<Range<usize>> {
    Extractor::run(body, Some(wanted)).locator.spans
}

struct Extractor<'a> {
    text: String,
    media: BTreeSet<Media>,
    locator: Locator<'a>,
    /// The small numbers in the JSON array that is being read.
    bytes: Vec<u8>,
    /// The bytes of prose read so far, over all layers.
    work: usize,
    failure: Option<Failure>,
}

impl<'a> Extractor<'a> {
    fn run(body: &str, wanted: Option<Wanted<'a>>) -> Self {
        let mut extractor = Self {
            text: String::with_capacity(body.len()),
            media: BTreeSet::new(),
            locator: Locator::new(wanted),
            bytes: Vec::new(),
            work: 0,
            failure: None,
        };
        extractor.segment(body, 0);
        extractor
    }

    /// Reads one string, which may itself be JSON.
    fn segment(&mut self, source: &str, depth: usize) {
        let start = self.text.len();
        if !self.json(source, depth) {
            self.prose(source, depth);
            self.locator.close_field(start..self.text.len());
        }
    }

    /// Reads free text, keeping its line breaks so that a place can name a line.
    fn prose(&mut self, source: &str, mut depth: usize) {
        let mut layer = Cow::Borrowed(source);
        while self.admits(&layer, depth) {
            let plain = markup::strip(&layer);
            let plain = normalise(&plain);
            if plain.len() > MAX_TEXT_BYTES {
                self.failure = Some(Failure::TooMuchText);
            } else if let Some(unescaped) = escape::undo(&plain).or_else(|| numerals::undo(&plain))
            {
                (layer, depth) = (unescaped.into(), depth + 1);
            } else {
                return self.unescaped(&plain, depth);
            }
        }
    }

    fn unescaped(&mut self, plain: &str, depth: usize) {
        blob::split(&cipher::reveal(plain), &mut |piece| match piece {
            Piece::Literal(text) => self.text.push_str(text),
            Piece::Media(media) => drop(self.media.insert(media)),
            Piece::Decoded(text) => {
                self.text.push(' ');
                self.prose(&text.replace('\n', " "), depth + 1);
                self.text.push(' ');
            }
        });
        if self.text.len() > MAX_TEXT_BYTES {
            self.failure = Some(Failure::TooMuchText);
        }
    }

    /// Whether one more layer is within the limits.
    fn admits(&mut self, layer: &str, depth: usize) -> bool {
        self.work = self.work.saturating_add(layer.len());
        if depth > MAX_DECODING_DEPTH || self.work > MAX_WORK_BYTES {
            self.failure.get_or_insert(Failure::TooDeep);
        }
        self.failure.is_none()
    }
}

#[cfg(test)]
mod tests;
