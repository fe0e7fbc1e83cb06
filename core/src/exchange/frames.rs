//! Reads and judges the frames of a streamed response, whether it is held or only watched.

use std::rc::Rc;

use super::body::Incoming;
use super::carry::Carry;
use crate::compression::Decoder;
use crate::extract::{check_charset, decode, extract};
use crate::failure::Failure;
use crate::judge::{Case, Ruling, Subject, judge};
use crate::protocol::sse::Event;
use crate::protocol::{Frame, Framing, Splitter};

/// What a queue takes for each frame, beside its bytes.
pub const FRAME_BYTES: usize = 64;
const PIECE_BYTES: usize = 16 << 10;

pub struct Frames {
    pub framing: Framing,
    /// `None` once the stream can't be followed any more.
    decoder: Option<Decoder>,
    splitter: Splitter,
}

impl Frames {
    pub fn new(case: &Case, incoming: &Incoming) -> Option<Self> {
        let settings = &case.guard.settings;
        let framing = incoming.head.streamed(settings)?;
        let decoder = incoming.head.encoding.ok()?.decoder(settings.max_body_bytes);
        Some(Self { framing, decoder, splitter: Splitter::new(framing) })
    }

    /// After an error, nothing more comes.
    pub fn decode(&mut self, chunk: Result<Vec<u8>, Failure>) -> Result<Vec<u8>, Failure> {
        let Some(decoder) = &mut self.decoder else { return Ok(Vec::new()) };
        chunk.and_then(|chunk| decoder.push(chunk)).inspect_err(|_| self.give_up())
    }

    /// The frames that the next piece of `plain` completes. A whole chunk could hold millions.
    pub fn split(&mut self, plain: &mut &[u8], limit: usize) -> Option<Vec<Frame>> {
        let piece = plain.split_off(..plain.len().min(PIECE_BYTES))?;
        (!piece.is_empty() && self.decoder.is_some()).then(|| self.splitter.push(piece, limit))
    }

    pub fn give_up(&mut self) {
        self.decoder = None;
        self.splitter.finish();
    }

    /// What is left when the stream ends.
    pub fn finish(&mut self) -> Option<Frame> {
        self.splitter.finish()
    }

    pub fn held(&self) -> usize {
        self.splitter.held() + self.decoder.as_ref().map_or(0, Decoder::held)
    }
}

/// Judges the next frame, and carries its end on as if it will pass.
pub fn judge_frame(
    incoming: &Incoming,
    framing: Framing,
    carry: &mut Carry,
    frame: &[u8],
) -> impl AsyncFnOnce(&Case) -> Ruling + use<> {
    let Event { data, mut other } = framing.parse(frame);
    // Streams are UTF-8 by their standards, but some clients obey a declared charset.
    let charset = incoming.head.charset.as_deref();
    if charset.is_some() && !frame.is_ascii() {
        let declared = decode(frame, charset);
        if declared.as_bytes() != frame {
            other.push_str(&declared);
        }
    }
    let (tool, is_editable) = (incoming.conversation.tool_of(&data), str::from_utf8(frame).is_ok());
    let beside = check_charset(frame, charset).and_then(|()| extract(&other));
    // Only data continues data.
    let carried = if data.is_empty() { String::new() } else { carry.text().into() };
    carry.push(&data);
    let carried_beside = carry.push_beside(beside.as_deref().unwrap_or_default());
    let conversation = Some(Rc::clone(&incoming.conversation));
    async move |case| match beside {
        Ok(beside) => {
            judge(
                case,
                Subject {
                    is_editable,
                    conversation,
                    carried_beside,
                    beside,
                    carried,
                    ..Subject::new(data, tool)
                },
            )
            .await
        }
        Err(failure) => case.unread(tool, failure),
    }
}
