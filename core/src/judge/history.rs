//! Rulings on tool results that an agent sends to its LLM again with each turn.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use lru::LruCache;

use super::{Case, Fate, Subject, judge};
use crate::policy::Tool;
use crate::protocol::llm::ToolResult;
use crate::refusal::{Notice, Refusal};

const CAPACITY: NonZeroUsize = NonZeroUsize::MIN.saturating_add(32_767);
/// An exception may expire, or the backend get another model, meanwhile.
const LIFETIME_SECONDS: u64 = 3600;
/// A longer edited result is judged again, which the backend's own cache makes quick.
const LONGEST_KEPT_TEXT: usize = 1024;

#[derive(Clone)]
pub enum Replacement {
    /// JSON.
    Edited(String),
    /// Its message.
    Refusal(String),
}

pub struct History {
    /// Each with the time at which it was made.
    rulings: RefCell<LruCache<blake3::Hash, (u64, Option<Replacement>)>>,
    /// The one that the backend named last.
    model: RefCell<Option<String>>,
}

impl Default for History {
    fn default() -> Self {
        Self { rulings: LruCache::sparse(CAPACITY).into(), model: RefCell::default() }
    }
}

impl History {
    pub(super) fn note_model(&self, model: &Option<String>) {
        self.model.borrow_mut().clone_from(model);
    }

    /// What goes in place of `result`. An error is a failure that may pass, such as the backend's.
    pub async fn judge(
        &self,
        case: &Case,
        result: &ToolResult<'_>,
    ) -> Result<Option<Replacement>, Notice> {
        let tool = result.tool.as_deref().map_or(Tool::Unknown, |name| Tool::Named(name.into()));
        let (route, now) = (&case.route, case.now.get());
        let (name, id) = (tool.name().unwrap_or_default(), &result.call_id);
        let identity = hash(&[
            route.host.as_bytes(),
            name.as_bytes(),
            id.as_bytes(),
            result.content.as_bytes(),
        ]);
        // Each configuration has its own history, so the route and the action fix all other terms.
        let action = [case.terms(&tool).action as u8];
        let key = || {
            let model = self.model.borrow();
            let model = model.as_deref().unwrap_or_default().as_bytes();
            hash(&[identity.as_bytes(), route.path.as_bytes(), &action, model])
        };
        if let Some((made, replacement)) = self.rulings.borrow_mut().get(&key())
            && now < made + LIFETIME_SECONDS
        {
            case.count("remembered", 1);
            case.is_changed.update(|was| was || replacement.is_some());
            return Ok(replacement.clone());
        }

        // The same words in each turn keep the provider's prompt cache valid.
        let id = Some(identity.to_hex().chars().take(16).collect());
        let subject =
            Subject { is_editable: true, id, ..Subject::new(result.content.into(), tool) };
        let ruling = judge(case, subject).await;
        let is_lasting = ruling.is_lasting();
        let replacement = match case.settle(ruling) {
            Fate::Pass => None,
            Fate::Rewrite(rest) => Some(Replacement::Edited(rest)),
            Fate::Refuse(notice)
                if !is_lasting && matches!(notice.refusal, Refusal::Unjudged(_)) =>
            {
                return Err(notice);
            }
            Fate::Refuse(notice) => Some(Replacement::Refusal(notice.to_string())),
        };
        let is_long = matches!(&replacement, Some(Replacement::Edited(rest)) if rest.len() > LONGEST_KEPT_TEXT);
        if is_lasting && !is_long {
            self.rulings.borrow_mut().put(key(), (now, replacement.clone()));
        }
        Ok(replacement)
    }
}

fn hash(parts: &[&[u8]]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    // The last part is the long one, which is hashed fastest from the start of a block.
    for part in parts.iter().rev() {
        hasher.update(part).update(&(part.len() as u64).to_le_bytes());
    }
    hasher.finalize()
}
