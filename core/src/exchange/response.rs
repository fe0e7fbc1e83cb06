//! Chooses how a response is handled, and hands its events on.

use std::rc::Rc;

use super::body::Incoming;
use super::frames::Frames;
use super::head::Head;
use super::host::{Flow, Host};
use super::stream::Stream;
use super::watch::Watch;
use super::whole::Whole;
use crate::judge::Case;
use crate::protocol::Conversation;

pub enum Response {
    Whole(Whole),
    Stream(Box<Stream>),
    Watch(Watch),
    /// It has no body, is not scanned, or is our own.
    Untouched,
}

impl Response {
    pub fn open(
        case: &Rc<Case>,
        host: &mut impl Host,
        head: Head,
        conversation: Conversation,
    ) -> (Self, Flow) {
        let (case, incoming) =
            (Rc::clone(case), Incoming { head, conversation: Rc::new(conversation) });
        if !case.terms(&incoming.tool()).is_enforced() {
            return (Self::Watch(Watch::new(case, incoming)), Flow::Continue);
        }
        if let Some(frames) = Frames::new(&case, &incoming) {
            return (
                Self::Stream(Stream::new(case, incoming, frames, host).into()),
                Flow::Continue,
            );
        }
        let mut whole = Whole::new(case, incoming);
        let flow = whole.on_headers(host);
        (Self::Whole(whole), flow)
    }

    /// `size` is all that Envoy's buffer holds.
    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        match self {
            Self::Whole(whole) => whole.on_body(host, size, is_end),
            Self::Stream(stream) => stream.on_body(host, size, is_end),
            Self::Watch(watch) => {
                watch.on_body(host, size);
                if is_end {
                    watch.on_end(host);
                }
                Flow::Continue
            }
            Self::Untouched => Flow::Continue,
        }
    }

    /// A response with trailers never shows its end to `on_body`.
    pub fn on_trailers(&mut self, host: &mut impl Host) -> Flow {
        match self {
            Self::Whole(whole) => return whole.on_trailers(host),
            Self::Stream(stream) => return stream.on_end(host),
            Self::Watch(watch) => watch.on_end(host),
            Self::Untouched => {}
        }
        Flow::Continue
    }

    pub fn on_wake(&mut self, host: &mut impl Host) {
        match self {
            Self::Whole(whole) => whole.on_wake(host),
            Self::Stream(stream) => stream.on_wake(host),
            Self::Watch(_) | Self::Untouched => {}
        }
    }

    /// Whether it holds something that the client has not got.
    pub fn is_waiting(&self) -> bool {
        match self {
            Self::Whole(whole) => whole.is_waiting(),
            Self::Stream(stream) => stream.is_waiting(),
            Self::Watch(_) | Self::Untouched => false,
        }
    }
}
