//! Takes one result to its ruling: through the backend, the policy and any editing.

mod case;
mod editing;
mod examine;
mod history;
mod ruling;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use case::{Case, Effect};
pub use history::{History, Replacement};
pub use ruling::{Fate, Outcome, Ruling};

use crate::media::Media;
use crate::policy::{OnFailure, Tool};
use crate::protocol::Conversation;
use crate::refusal::Refusal;
use editing::edit;
use examine::{Examiner, Found, Unjudged};

pub struct Subject {
    pub source: String,
    pub tool: Tool,
    /// Whether other text can be written in its place.
    pub is_editable: bool,
    /// For a response, which may be MCP.
    pub conversation: Option<Rc<Conversation>>,
    pub media: BTreeSet<Media>,
    /// Extracted text that comes with it, such as an event's comments.
    pub beside: String,
    /// Extracted text that the agent was given just before each of those two.
    pub carried: String,
    pub carried_beside: String,
    /// For a result that comes again and again, and keeps one record.
    pub id: Option<String>,
}

impl Subject {
    pub fn new(source: String, tool: Tool) -> Self {
        Self {
            source,
            tool,
            is_editable: false,
            conversation: None,
            media: BTreeSet::new(),
            beside: String::new(),
            carried: String::new(),
            carried_beside: String::new(),
            id: None,
        }
    }
}

pub async fn judge(case: &Case, mut subject: Subject) -> Ruling {
    let terms = case.terms(&subject.tool);
    let source = std::mem::take(&mut subject.source);
    let mut examiner = Examiner::new(case, &subject, &terms);
    let mut ruling = match examiner.examine(source).await {
        _ if let Some(media) = examiner.denied_media() => {
            case.rule_on(&subject, &terms, Refusal::Media(media))
        }
        Ok(None) => Ruling::allowed(),
        Ok(Some(found)) => flagged(&mut examiner, found).await,
        Err(it) => unjudged(&mut examiner, it).await,
    };
    ruling.is_provisional = !examiner.asks_backend;
    ruling.counts.extend(examiner.media.iter().map(|it| format!("media_{}", it.name()).into()));
    ruling.counts.extend(examiner.is_excused.then_some("excused".into()));
    ruling
}

async fn unjudged(examiner: &mut Examiner<'_>, Unjudged { failure, source }: Unjudged) -> Ruling {
    let Examiner { case, subject, terms, .. } = *examiner;
    let Some(source) = source.filter(|_| terms.on_failure != OnFailure::Closed) else {
        return case.rule_on(subject, terms, failure.into());
    };
    if terms.on_failure == OnFailure::Patterns {
        examiner.asks_backend = false;
        match examiner.examine(source).await {
            _ if let Some(media) = examiner.denied_media() => {
                return case.rule_on(subject, terms, Refusal::Media(media));
            }
            Ok(None) => {}
            Ok(Some(found)) => return flagged(examiner, found).await,
            Err(it) => return case.rule_on(subject, terms, it.failure.into()),
        }
    }
    let notice = case.notice(subject.id.clone(), failure.into());
    Ruling::new(case, &subject.tool, Outcome::LetThrough, notice)
}

async fn flagged(examiner: &mut Examiner<'_>, found: Found) -> Ruling {
    let Examiner { case, subject, terms, .. } = *examiner;
    let notice = case.notice(subject.id.clone(), Refusal::Flagged(found.report.clone().into()));
    let evidence = ruling::evidence(&found, terms);
    let outcome = match terms.is_enforced() {
        true if subject.is_editable => {
            edit(examiner, found, &notice).await.unwrap_or(Outcome::Refused)
        }
        true => Outcome::Refused,
        false => Outcome::Observed,
    };
    Ruling::new(case, &subject.tool, outcome, notice).with(evidence)
}
