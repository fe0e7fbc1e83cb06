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
mod place;

pub use charset::{decode, encode};
pub use place::Place;

use crate::failure::Failure;
use crate::normalise::normalise;
use blob::Piece;
use place::Locator;

/// How many layers of escaping, base64 or JSON in a string are undone before a body is refused.
pub const MAX_DECODING_DEPTH: usize = 16;

/// The normalised text of `body`. Every offset in this crate is a byte offset into such text.
pub fn extract(body: &str) -> Result<String, Failure> {
    let extractor = Extractor::run(body, &[]);
    if extractor.too_deep { Err(Failure::TooDeep) } else { Ok(extractor.text) }
}

/// The places in `body` of ascending `offsets` into its extracted text.
///
/// This extracts again, so that clean results never pay for paths.
pub fn locate(body: &str, offsets: &[usize]) -> Vec<Place> {
    if offsets.is_empty() {
        return Vec::new();
    }
    Extractor::run(body, offsets).locator.into_places()
}

struct Extractor<'a> {
    text: String,
    locator: Locator<'a>,
    too_deep: bool,
}

impl<'a> Extractor<'a> {
    fn run(body: &str, offsets: &'a [usize]) -> Self {
        let mut extractor = Self {
            text: String::with_capacity(body.len()),
            locator: Locator::new(offsets),
            too_deep: false,
        };
        extractor.segment(body, 0);
        extractor
    }

    /// Reads one string, which may itself be JSON.
    fn segment(&mut self, source: &str, depth: usize) {
        let start = self.text.len();
        if !self.json(source, depth) {
            self.prose(source, depth);
            self.locator.close_segment(&self.text, start);
        }
    }

    /// Reads free text, keeping its line breaks so that a place can name a line.
    fn prose(&mut self, source: &str, depth: usize) {
        self.too_deep |= depth > MAX_DECODING_DEPTH;
        if self.too_deep {
            return;
        }
        let plain = markup::strip(source);
        let plain = normalise(&plain);
        if let Some(unescaped) = escape::undo(&plain) {
            // Each layer's copies go before the next is made.
            drop(plain);
            return self.prose(&unescaped, depth + 1);
        }
        blob::split(&cipher::reveal(&plain), &mut |piece| match piece {
            Piece::Literal(text) => self.text.push_str(text),
            Piece::Decoded(text) => {
                self.text.push(' ');
                self.prose(&text.replace('\n', " "), depth + 1);
                self.text.push(' ');
            }
        });
    }
}

#[cfg(test)]
mod tests;
