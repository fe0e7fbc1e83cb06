//! Takes out what is flagged, and judges what is left like any other result, until it is clean.

use super::Outcome;
use super::examine::{Examiner, Found};
use crate::edit::{redact, trim_batch, trim_lists};
use crate::policy::Action;
use crate::refusal::Notice;
use crate::wire::FLAG_SCORE;

pub const MARKER_START: &str = "[removed by Toolgate,";
/// A result that is still flagged after this many rounds is refused whole.
const MOST_ROUNDS: usize = 8;
/// A large result gets only as many rounds as fit into this, and at least two.
const EDITED_BYTES: usize = 16 << 20;
/// Beside a known injection, text that scores this much is likely more of it, and goes too.
const SUSPECT_SCORE: f32 = 0.15;

pub async fn edit(
    examiner: &mut Examiner<'_>,
    mut found: Found,
    notice: &Notice,
) -> Option<Outcome> {
    let Examiner { subject, terms, .. } = *examiner;
    let (conversation, source) = (subject.conversation.as_deref(), &found.inspection.source);
    let messages = conversation.and_then(|it| it.messages(source));
    let marker = format!("{MARKER_START} {}]", notice.id);
    let (mut is_redacted, mut passed) = (false, None);
    for _ in 0..(EDITED_BYTES / source.len().max(1)).clamp(2, MOST_ROUNDS) {
        let Found { inspection, report } = &found;
        let redacted = || {
            let rest =
                (terms.action == Action::Redact).then(|| redact(inspection, report, &marker))?;
            rest.inspect(|_| is_redacted = true)
        };
        let rest = (messages.as_ref().and_then(|_| trim_lists(&inspection.source, report)))
            .or_else(redacted)
            .or_else(|| messages.as_ref().and_then(|_| trim_batch(&inspection.source, report)));
        let Some(rest) = rest else { break };
        if is_redacted {
            examiner.threshold = terms.threshold.min(SUSPECT_SCORE);
        }
        found = examiner.read(rest).await.ok()?;
        // Not far above the threshold that it is given, the backend stops looking.
        if !found.report.is_flagged() || found.report.score < terms.threshold.min(FLAG_SCORE) {
            passed = Some(found.inspection.source.clone());
        }
        if !found.report.is_flagged() {
            break;
        }
    }
    let rest = match messages.filter(|it| it.is_batch()).zip(conversation) {
        Some((batch, conversation)) => conversation.complete(batch, &passed?, notice)?,
        None => passed?,
    };
    Some(if is_redacted { Outcome::Redacted(rest) } else { Outcome::Trimmed(rest) })
}
