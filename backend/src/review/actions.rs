//! What each address of the review page does.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{Html, Redirect};
use jiff::civil::Date;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use toolgate_core::audit::{Evidence, Record};
use toolgate_core::policy::{Exception, Route, line_hashes};
use toolgate_core::wire::FLAG_SCORE;

use super::{Problem, Review, pages};
use crate::audit::{Entry, Quarantine};
use crate::clock::unix_time;
use crate::scanner::Scan;
use crate::server::ApiError;

/// A finding marks only the surest lines, so others may be flagged once those are excused.
const MOST_ROUNDS: usize = 8;
/// Tier 3 is asked about all of a pasted text up to this size, even if the verdict doesn't need it.
const LONGEST_ANSWERED: usize = 8 << 10;

type Page = Result<Html<String>, Problem>;
type Shared = State<Arc<Review>>;

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    find: String,
}

/// The fields of every form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    key: String,
    text: String,
    reason: String,
    expires: String,
    /// An exception, as JSON.
    exception: String,
}

impl Review {
    fn check(&self, form: &Fields) -> Result<(), Problem> {
        let is_ours: bool = form.key.as_bytes().ct_eq(self.form_key.as_bytes()).into();
        is_ours
            .then_some(())
            .ok_or(Problem(StatusCode::FORBIDDEN, "the form is not this page's".into()))
    }

    fn quarantine(&self) -> Result<&Quarantine, Problem> {
        let quarantine = self.shared.audit.quarantine.as_ref();
        Ok(quarantine.ok_or_else(|| ApiError::Unanswerable("this needs --quarantine".into()))?)
    }

    fn kept(&self, id: &str) -> Result<(Entry, String), Problem> {
        self.quarantine()?
            .get(id)?
            .ok_or_else(|| Problem(StatusCode::NOT_FOUND, "its text is not kept".into()))
    }

    /// Hashes of the lines that an exception must cover for the rest of `text` to pass.
    async fn flagged_lines(
        &self,
        record: &Record,
        text: String,
    ) -> Result<BTreeSet<String>, Problem> {
        let (scanner, Evidence { findings, threshold, .. }) =
            (self.shared.scanner()?, &record.evidence);
        let mut hashes: BTreeSet<String> =
            findings.iter().flat_map(|it| it.sha256.clone()).collect();
        let mut inspection = scanner.inspect(text.into(), None).await?;
        for _ in 0..MOST_ROUNDS {
            inspection.leave_out_lines(|hash| hashes.contains(hash), &scanner.patterns);
            let scan = scanner.judge(inspection, threshold.unwrap_or(FLAG_SCORE)).await?;
            inspection = scan.inspection;
            let (findings, known) = (scan.report.findings.into_iter(), hashes.len());
            hashes.extend(
                findings.flat_map(|it| line_hashes(inspection.text(), it.span)).map(|it| it.1),
            );
            if hashes.len() == known {
                break;
            }
        }
        Ok(hashes)
    }

    async fn scan(&self, text: String, threshold: f32) -> Result<Scan, Problem> {
        let scanner = self.shared.scanner()?;
        let mut scan = scanner.judge(scanner.inspect(text.into(), None).await?, threshold).await?;
        let (text, tier3) =
            (scan.inspection.text(), scanner.classifier.as_ref().and_then(|it| it.tier3.as_ref()));
        if let Some(tier3) = tier3.filter(|_| scan.report.answers.is_none()) {
            let near = scan.report.findings.first().and_then(|it| text.get(it.span.clone()));
            let part = near.unwrap_or(text);
            scan.report.answers =
                Some(tier3.answer(&part[..part.floor_char_boundary(LONGEST_ANSWERED)]).await?.0);
        }
        Ok(scan)
    }
}

pub async fn list(State(review): Shared, Query(Search { find }): Query<Search>) -> Page {
    let (audit, find) = (&review.shared.audit, find.trim());
    let is_found = |Entry { record, .. }: &&Entry| {
        let fields = [&record.id, &record.host, &record.path, &record.code, &record.outcome];
        fields.into_iter().chain(&record.tool).chain(&record.request_id).any(|it| it.contains(find))
    };
    let entries: Vec<Entry> =
        audit.recent().iter().rev().filter(is_found).take(pages::LISTED).cloned().collect();
    let exceptions = audit.quarantine.as_ref().map(Quarantine::exceptions).transpose()?;
    Ok(pages::list(&review, find, &entries, &exceptions.unwrap_or_default()))
}

pub async fn scan(State(review): Shared, Form(form): Form<Fields>) -> Page {
    review.check(&form)?;
    Ok(pages::pasted(&review, &form.text, &review.scan(form.text.clone(), FLAG_SCORE).await?))
}

pub async fn show(State(review): Shared, Path(id): Path<String>) -> Page {
    let audit = &review.shared.audit;
    let recent = audit.recent().iter().rev().find(|entry| entry.record.id == id).cloned();
    let (kept, text) =
        audit.quarantine.as_ref().map(|it| it.get(&id)).transpose()?.flatten().unzip();
    let missing =
        "this backend has no recent record with that id. Look in the audit log, or in Envoy's";
    let entry = recent.or(kept).ok_or_else(|| Problem(StatusCode::NOT_FOUND, missing.into()))?;
    let Some(text) = text else { return Ok(pages::record(&review, &entry, None)) };
    let scan =
        review.scan(text.clone(), entry.record.evidence.threshold.unwrap_or(FLAG_SCORE)).await?;
    let quarantine = review.quarantine()?;
    let lines = review.flagged_lines(&entry.record, text.clone()).await?;
    let mut exceptions = quarantine.exceptions()?;
    let (route, tool) =
        (Route::new(&entry.record.host, &entry.record.path), entry.record.tool.as_deref());
    let covers =
        |it: &Exception| !lines.is_empty() && lines.iter().all(|hash| it.sha256.contains(hash));
    exceptions.retain(|it| covers(it) && it.applies(&route, tool, unix_time()));
    let row = quarantine.is_false_alarm(&id)?.then(|| quarantine.false_alarms());
    Ok(pages::record(&review, &entry, Some(pages::Kept { text, lines, scan, exceptions, row })))
}

pub async fn add_exception(
    State(review): Shared,
    Path(id): Path<String>,
    Form(form): Form<Fields>,
) -> Result<Redirect, Problem> {
    review.check(&form)?;
    let (Entry { record, .. }, text) = review.kept(&id)?;
    let expires: Date =
        form.expires.parse().map_err(|_| ApiError::Invalid("expires must be a date".into()))?;
    let sha256 = review.flagged_lines(&record, text).await?.into_iter().collect();
    let exception = Exception {
        host: Some(record.host).filter(|it| !it.is_empty()).map(Into::into),
        path: None,
        tool: record.tool.map(Into::into),
        field: None,
        sha256,
        reason: form.reason,
        expires,
    };
    if exception.has_expired(unix_time()) {
        return Err(ApiError::Invalid("expires is in the past".into()).into());
    }
    exception.check("").map_err(|error| ApiError::Invalid(error.to_string()))?;
    review.quarantine()?.edit_exceptions(|all| {
        all.retain(|it| {
            (&it.host, &it.tool, &it.sha256)
                != (&exception.host, &exception.tool, &exception.sha256)
        });
        all.push(exception);
    })?;
    Ok(Redirect::to(&format!("/records/{id}")))
}

pub async fn remove_exception(
    State(review): Shared,
    Form(form): Form<Fields>,
) -> Result<Redirect, Problem> {
    review.check(&form)?;
    let gone: Option<Exception> = serde_json::from_str(&form.exception).ok();
    review.quarantine()?.edit_exceptions(|all| all.retain(|it| Some(it) != gone.as_ref()))?;
    Ok(Redirect::to("/"))
}

pub async fn add_row(
    State(review): Shared,
    Path(id): Path<String>,
    Form(form): Form<Fields>,
) -> Result<Redirect, Problem> {
    review.check(&form)?;
    review.quarantine()?.add_false_alarm(&id, &review.kept(&id)?.1)?;
    Ok(Redirect::to(&format!("/records/{id}")))
}
