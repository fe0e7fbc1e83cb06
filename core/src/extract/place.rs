//! The way back from an offset in extracted text to a place in the body.

use std::fmt::{self, Write};

use serde::Serialize;

/// Keys are the sender's text and paths reach logs, so only a short plain name is quoted.
const LONGEST_QUOTED_KEY: usize = 32;

/// Where something stands in a body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Place {
    /// A path such as `$.result.content[0].text`. `$` alone is the whole body, and `.*` stands
    /// for a key that isn't a plain name.
    pub path: String,
    /// The line within the string at `path`, from 1.
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path.as_str(), self.line) {
            ("$", line) => write!(f, "line {line}"),
            (path, 1) => f.write_str(path),
            (path, line) => write!(f, "{path}, line {line}"),
        }
    }
}

/// Follows the extractor and notes the place of each wanted offset as the text passes it.
pub(super) struct Locator<'a> {
    offsets: &'a [usize],
    places: Vec<Place>,
    path: String,
}

/// The state of a [`Locator`] at one moment.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    places: usize,
    path: usize,
}

impl<'a> Locator<'a> {
    pub fn new(offsets: &'a [usize]) -> Self {
        Self { offsets, places: Vec::new(), path: String::new() }
    }

    pub fn mark(&self) -> Mark {
        Mark { places: self.places.len(), path: self.path.len() }
    }

    pub fn enter_key(&mut self, key: &str) {
        if self.offsets.is_empty() {
            return;
        }
        let is_name = (1..=LONGEST_QUOTED_KEY).contains(&key.len())
            && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
        self.path.push('.');
        self.path.push_str(if is_name { key } else { "*" });
    }

    pub fn enter_index(&mut self, index: usize) {
        if !self.offsets.is_empty() {
            let _ = write!(self.path, "[{index}]");
        }
    }

    pub fn leave(&mut self, mark: Mark) {
        self.path.truncate(mark.path);
    }

    /// Forgets a parse that failed.
    pub fn rewind(&mut self, mark: Mark) {
        self.leave(mark);
        self.places.truncate(mark.places);
    }

    /// Places the offsets up to the end of `text`, whose last segment began at `start`.
    pub fn close_segment(&mut self, text: &str, start: usize) {
        let (mut line, mut counted) = (1, start);
        while let Some(&offset) = self.offsets.get(self.places.len()).filter(|&&o| o < text.len()) {
            let between = text.as_bytes().get(counted..offset).unwrap_or_default();
            line += memchr::memchr_iter(b'\n', between).count();
            counted = counted.max(offset);
            self.places.push(Place { path: format!("${}", self.path), line });
        }
    }

    pub fn into_places(mut self) -> Vec<Place> {
        self.places.resize(self.offsets.len(), Place { path: "$".into(), line: 1 });
        self.places
    }
}
