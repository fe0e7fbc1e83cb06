//! Reads and judges a response's whole body, whether it is held or only watched.

use std::rc::Rc;

use super::head::Head;
use crate::extract::{Spelling, check_charset, decode_reversibly};
use crate::failure::Failure;
use crate::judge::{Case, Ruling, Subject, judge};
use crate::media::Media;
use crate::policy::Tool;
use crate::protocol::{Conversation, Framing};
use crate::room::Hold;

/// A response, and what its client waits for.
pub struct Answer {
    pub head: Head,
    pub conversation: Rc<Conversation>,
}

impl Answer {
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
        let body = head.encoding?.decode(body, case.guard.settings.max_body_bytes)?;
        check_charset(&body, head.charset.as_deref())?;
        let (source, spelling) = decode_reversibly(&body, head.charset.as_deref());
        hold.resize(size.max(source.len()))?;
        // A range must keep its length, and lines can't be cut out of events.
        let keeps_shape = head.status == 206 || head.framing == Some(Framing::Events);
        let subject = Subject {
            is_editable: spelling.is_some() && !keeps_shape,
            conversation: Some(Rc::clone(&self.conversation)),
            media: Media::sniff(&body).into_iter().collect(),
            ..Subject::new(source.into(), self.tool())
        };
        Ok((subject, spelling))
    }
}
