//! Cuts a stream into the frames that a client reads one by one.

use std::mem;

use super::http;
use super::sse::{self, Event};
use crate::refusal::Notice;

/// How much of each end of an oversized frame is kept, to tell whom it was for.
const SKIMMED_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events.
    Events,
    /// A JSON value on each line.
    Lines,
}

impl Framing {
    pub fn parse(self, frame: &[u8]) -> Event {
        match self {
            Self::Events => Event::parse(frame),
            Self::Lines => Event {
                data: String::from_utf8_lossy(frame.trim_ascii_end()).into(),
                other: String::new(),
            },
        }
    }

    /// The shortest frame that tells of a refusal.
    pub fn remark(self, notice: &Notice) -> String {
        match self {
            Self::Events => sse::comment(notice),
            Self::Lines => http::error(notice) + "\n",
        }
    }

    /// `frame` with other data.
    pub fn rewrite(self, frame: &[u8], data: &str) -> String {
        match self {
            Self::Events => sse::with_data(frame, data),
            Self::Lines => format!("{data}\n"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    Whole(Vec<u8>),
    /// The start of a frame that has passed the limit. The rest is dropped.
    Overflow(Vec<u8>),
    /// The last bytes of that frame.
    OverflowEnd(Vec<u8>),
}

impl Frame {
    pub fn bytes(&self) -> &[u8] {
        let (Self::Whole(bytes) | Self::Overflow(bytes) | Self::OverflowEnd(bytes)) = self;
        bytes
    }
}

/// Without an overflow, its frames add up to the stream.
pub struct Splitter {
    framing: Framing,
    tail: Vec<u8>,
    in_line: bool,
    after_carriage_return: bool,
    has_overflowed: bool,
}

impl Splitter {
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            tail: Vec::new(),
            in_line: false,
            after_carriage_return: false,
            has_overflowed: false,
        }
    }

    /// The frames that `chunk` completes.
    pub fn push(&mut self, chunk: &[u8], limit: usize) -> Vec<Frame> {
        let mut frames = Vec::new();
        let mut rest = chunk;
        while !rest.is_empty() {
            let (length, ends_frame) = self.next_line(rest);
            let (line, after) = rest.split_at(length);
            rest = after;
            self.tail.extend_from_slice(line);
            if self.tail.len() > limit && !mem::replace(&mut self.has_overflowed, true) {
                let start = self.tail.iter().take(SKIMMED_BYTES.min(limit));
                frames.push(Frame::Overflow(start.copied().collect()));
            }
            if self.has_overflowed {
                self.tail = self.tail.split_off(self.tail.len().saturating_sub(SKIMMED_BYTES));
            }
            if ends_frame {
                frames.extend(self.finish());
            }
        }
        frames
    }

    /// The length of the next line or part of one, and whether a frame ends with it.
    fn next_line(&mut self, bytes: &[u8]) -> (usize, bool) {
        if self.framing == Framing::Lines {
            return memchr::memchr(b'\n', bytes)
                .map_or((bytes.len(), false), |end| (end + 1, true));
        }
        // The second half of a CRLF. If its event has left, a client may be waiting for it.
        if mem::take(&mut self.after_carriage_return) && bytes.starts_with(b"\n") {
            return (1, self.tail.is_empty());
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

    /// The size of the unfinished frame.
    pub fn held(&self) -> usize {
        self.tail.len()
    }

    /// Ends the unfinished frame.
    pub fn finish(&mut self) -> Option<Frame> {
        let frame =
            if mem::take(&mut self.has_overflowed) { Frame::OverflowEnd } else { Frame::Whole };
        Some(mem::take(&mut self.tail)).filter(|tail| !tail.is_empty()).map(frame)
    }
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
                let mut splitter = Splitter::new(Framing::Events);
                let frames = [splitter.push(first, 99), splitter.push(second, 99)].concat();
                let bytes = |frame| if let Frame::Whole(bytes) = frame { bytes } else { panic!() };
                let events: Vec<Vec<u8>> = frames.into_iter().map(bytes).collect();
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
    fn of_a_frame_over_the_limit_only_the_ends_are_kept() {
        let mut splitter = Splitter::new(Framing::Lines);
        assert_eq!(splitter.push(&[b'a'; 999], 3), [Frame::Overflow(b"aaa".into())]);
        let end = [&[b'a'; SKIMMED_BYTES - 2][..], b"z\n"].concat();
        assert_eq!(
            splitter.push(b"z\nb\n", 3),
            [Frame::OverflowEnd(end), Frame::Whole(b"b\n".into())]
        );
    }
}
