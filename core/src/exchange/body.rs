//! Reads and judges a response's whole body, whether it is held or only watched.

use std::rc::Rc;

use super::head::Head;
use crate::extract::{Spelling, check_charset, decode_reversibly, extract};
use crate::failure::Failure;
use crate::judge::{Case, Ruling, Subject, judge};
use crate::media::Media;
use crate::policy::Tool;
use crate::protocol::{Conversation, Framing};
use crate::room::Hold;

const SHORTEST_STRETCH: usize = 32;
const MOST_SEARCHES: usize = 16;

/// A response, and what its client waits for.
pub struct Incoming {
    pub head: Head,
    pub conversation: Rc<Conversation>,
}

impl Incoming {
    pub fn tool(&self) -> Tool {
        self.conversation.tool(self.head.framing)
    }

    /// Also gives the spelling in which an edited body must be written.
    pub async fn judge(
        &self,
        case: &Case,
        body: Vec<u8>,
        mut hold: Hold,
    ) -> (Ruling, Option<Spelling>) {
        match self.read(case, body, &mut hold) {
            Ok((subject, spelling)) => (judge(case, subject).await, spelling),
            Err(failure) => (case.unread(self.tool(), failure), None),
        }
    }

    fn read(
        &self,
        case: &Case,
        body: Vec<u8>,
        hold: &mut Hold,
    ) -> Result<(Subject, Option<Spelling>), Failure> {
        let (head, size) = (&self.head, body.len());
        let stowed =
            if head.encoding?.has_metadata() { plain_stretches(&body) } else { Vec::new() };
        let body = head.encoding?.decode(body, case.guard.settings.max_body_bytes)?;
        check_charset(&body, head.charset.as_deref())?;
        let (source, spelling) = decode_reversibly(&body, head.charset.as_deref());
        hold.resize(size.max(source.len()))?;
        // A range or a gRPC message must keep its length, and lines can't be cut out of events.
        let keeps_shape =
            head.status == 206 || head.is_grpc || head.framing == Some(Framing::Events);
        // A client that doesn't decompress would read these. Stored blocks have them twice.
        let is_unseen = |(index, stretch): &(usize, &String)| {
            *index >= MOST_SEARCHES || !source.contains(inside(stretch))
        };
        let stowed: Vec<&str> =
            stowed.iter().enumerate().filter(is_unseen).map(|(_, it)| it.as_str()).collect();
        let subject = Subject {
            beside: if stowed.is_empty() { String::new() } else { extract(&stowed.join("\n"))? },
            is_editable: spelling.is_some() && !keeps_shape,
            conversation: Some(Rc::clone(&self.conversation)),
            media: Media::sniff(&body).into_iter().collect(),
            ..Subject::new(source.into(), self.tool())
        };
        Ok((subject, spelling))
    }
}

/// The bytes next to a stored block may happen to be printable.
fn inside(stretch: &str) -> &str {
    stretch
        .get(stretch.ceil_char_boundary(8)..stretch.floor_char_boundary(stretch.len() - 8))
        .unwrap_or(stretch)
}

/// Compressed bytes almost never hold this much UTF-8 in a row.
fn plain_stretches(bytes: &[u8]) -> Vec<String> {
    let stretches = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().split(char::is_control));
    let is_long = |it: &&str| it.len() >= SHORTEST_STRETCH;
    stretches.filter(is_long).map(String::from).collect()
}
