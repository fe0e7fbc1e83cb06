//! The end of the data that a stream has sent. It is read again before each frame, to catch an
//! instruction that is split over several.

use std::mem;

use crate::extract::extract;

const CARRIED_BYTES: usize = 400;
/// How much of the end of a frame's data is extracted for that.
const SOURCE_BYTES: usize = 4096;

#[derive(Default, Clone)]
pub struct Carry {
    text: String,
    /// Most streams have one frame, so this is extracted only when another comes.
    last_sent: String,
    /// The same for comments and other fields, which a client that reads the raw stream sees.
    beside: String,
}

impl Carry {
    pub fn push(&mut self, data: &str) {
        self.text();
        self.last_sent = end(data, SOURCE_BYTES).into();
    }

    /// Returns what to read before `text`, which has been extracted. Most of it is the same in
    /// each frame, and then needs nothing.
    pub fn push_beside(&mut self, text: &str) -> String {
        if self.beside.ends_with(text) {
            return String::new();
        }
        let joined = end(&format!("{}{text}", self.beside), CARRIED_BYTES).into();
        mem::replace(&mut self.beside, joined)
    }

    pub fn text(&mut self) -> &str {
        if !self.last_sent.is_empty()
            && let Ok(sent) = extract(&mem::take(&mut self.last_sent))
            && !sent.trim().is_empty()
        {
            self.text = end(&format!("{}{} ", self.text, sent.trim_end()), CARRIED_BYTES).into();
        }
        &self.text
    }
}

fn end(text: &str, bytes: usize) -> &str {
    let (dropped, kept) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(bytes)));
    // Half a word could be another word.
    match dropped.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        true => kept.trim_start_matches(|c: char| c.is_ascii_alphanumeric()),
        false => kept,
    }
}
