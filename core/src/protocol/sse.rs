//! Server-sent events: cutting a stream into events, reading one and writing one.

use std::fmt::Display;
use std::mem;

/// Cuts a stream into events whose bytes add up to the stream.
#[derive(Default)]
pub struct Splitter {
    tail: Vec<u8>,
    in_line: bool,
    after_carriage_return: bool,
    skipping: bool,
}

impl Splitter {
    /// The events that `chunk` completes.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        let mut rest = chunk;
        while !rest.is_empty() {
            let (length, ends_event) = self.next_line(rest);
            let (line, after) = rest.split_at(length);
            rest = after;
            if self.skipping {
                self.skipping = !ends_event;
                continue;
            }
            self.tail.extend_from_slice(line);
            if ends_event {
                events.push(mem::take(&mut self.tail));
            }
        }
        events
    }

    /// The length of the next line or part of one, and whether an event ends with it.
    fn next_line(&mut self, bytes: &[u8]) -> (usize, bool) {
        // The second half of a CRLF. If its event has left, a client may be waiting for it.
        if mem::take(&mut self.after_carriage_return) && bytes.starts_with(b"\n") {
            return (1, self.tail.is_empty() && !self.skipping);
        }
        let Some(end) = memchr::memchr2(b'\r', b'\n', bytes) else {
            self.in_line = true;
            return (bytes.len(), false);
        };
        let is_blank = !mem::take(&mut self.in_line) && end == 0;
        let ending = bytes.split_at(end).1;
        self.after_carriage_return = ending == b"\r";
        (end + if ending.starts_with(b"\r\n") { 2 } else { 1 }, is_blank)
    }

    /// The size of the unfinished event.
    pub fn held(&self) -> usize {
        self.tail.len()
    }

    /// Drops the unfinished event, and the rest of it as it comes.
    pub fn skip_event(&mut self) {
        self.skipping |= !mem::take(&mut self.tail).is_empty();
    }

    /// What is left when the stream ends.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        Some(mem::take(&mut self.tail)).filter(|tail| !tail.is_empty())
    }
}

pub struct Event {
    pub data: String,
    /// Comments and other fields. A client that reads the raw stream sees them too.
    pub other: String,
}

impl Event {
    pub fn parse(bytes: &[u8]) -> Self {
        let text =
            String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
        let (mut data, mut other) = (Vec::new(), String::new());
        for line in text.split(['\r', '\n']).filter(|line| !line.is_empty()) {
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "data" => data.push(value),
                "event" if value == "message" => {}
                "id" | "retry"
                    if value.len() <= 20 && value.bytes().all(|b| b.is_ascii_digit()) => {}
                _ => other.extend([line, "\n"]),
            }
        }
        Self { data: data.join("\n"), other }
    }
}

/// `data` must be one line.
pub fn event(name: &str, data: &str) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

pub(super) fn comment(text: impl Display) -> String {
    format!(": {text}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_end_at_a_blank_line_wherever_the_stream_is_cut() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream = "id: 1|data: a|data:b||: hi|data: c||".replace('|', ending);
            for cut in 0..=stream.len() {
                let (first, second) = stream.as_bytes().split_at(cut);
                let mut splitter = Splitter::default();
                let events = [splitter.push(first), splitter.push(second)].concat();
                assert_eq!(events.concat(), stream.as_bytes());
                let read: Vec<String> = (events.iter().map(|bytes| Event::parse(bytes)))
                    .map(|event| event.other + &event.data)
                    .filter(|text| !text.is_empty())
                    .collect();
                assert_eq!(read, ["a\nb", ": hi\nc"], "{ending:?} cut at {cut}");
            }
        }
    }

    #[test]
    fn a_skipped_event_is_dropped_to_its_end() {
        let mut splitter = Splitter::default();
        splitter.push(b"data: long\r");
        splitter.skip_event();
        assert_eq!(splitter.push(b"\ndata: more\r\n\r\ndata: next\n\n"), [b"data: next\n\n"]);
    }
}
