//! The review page's HTML. Maud escapes all that is put into it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use axum::response::Html;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use maud::{DOCTYPE, Markup, html};
use serde_json::json;
use toolgate_core::policy::{Exception, line_hashes};
use toolgate_core::questions::{Answers, QUESTIONS};

use super::Review;
use crate::audit::Entry;
use crate::clock::unix_time;
use crate::scanner::Scan;

pub const LISTED: usize = 100;
/// Of a longer stretch between findings, only this much of each end is shown.
const SHOWN_BYTES: usize = 4000;

/// What the quarantine has about one record.
pub struct Kept {
    pub text: String,
    pub scan: Scan,
    /// Hashes of the lines that an exception would cover.
    pub lines: BTreeSet<String>,
    pub exceptions: Vec<Exception>,
    /// The file that has it as a row.
    pub row: Option<PathBuf>,
}

fn page(title: &str, content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) " · Toolgate" }
                link rel="stylesheet" href="/style.css";
            }
            body { nav { a href="/" { "Toolgate review" } } main { (content) } }
        }
    };
    Html(page.into_string())
}

fn form(review: &Review, action: &str, content: Markup) -> Markup {
    html! { form method="post" action=(action) { input type="hidden" name="key" value=(review.form_key); (content) } }
}

fn paste_box(review: &Review, text: &str) -> Markup {
    let content = html! {
        label for="text" { h2 { "Try a result" } }
        textarea #text name="text" rows="5" required placeholder="Paste a tool result: JSON, HTML or plain text" { (text) }
        button { "Scan" }
    };
    form(review, "/scan", content)
}

fn time(entry: &Entry) -> String {
    entry.time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn problem(message: &str) -> Html<String> {
    page("Error", html! { h1 { "That didn't work" } p .sentence { (message) "." } })
}

pub fn list(
    review: &Review,
    find: &str,
    entries: &[Entry],
    exceptions: &[Exception],
) -> Html<String> {
    let content = html! {
        h1 { "Recent verdicts" }
        p .quiet { "Results that were not simply allowed, newest first." }
        form .row {
            input type="search" name="find" value=(find) aria-label="Find" placeholder="Reference, host, path, tool or code";
            button { "Find" }
        }
        @if entries.is_empty() {
            p .quiet { @if find.is_empty() { "Nothing has been flagged or refused." } @else { "No recent record matches." } }
        } @else {
            table {
                tr { @for name in ["Reference", "Time (UTC)", "Outcome", "Cause", "Score", "Route", "Tool"] { th { (name) } } }
                @for entry @ Entry { record, .. } in entries {
                    tr {
                        td { a href={ "/records/" (record.id) } { code { (record.id) } } }
                        td { (time(entry)) }
                        td { (record.outcome) }
                        td { (record.code) }
                        td { @if let Some(score) = record.evidence.score { (format!("{score:.2}")) } }
                        td .long { (record.host) (record.path) }
                        td .long { (record.tool.as_deref().unwrap_or_default()) }
                    }
                }
            }
        }
        (paste_box(review, ""))
        @if !exceptions.is_empty() { h2 { "Exceptions made here" } (exception_table(review, exceptions)) }
    };
    page("Recent verdicts", content)
}

fn exception_table(review: &Review, exceptions: &[Exception]) -> Markup {
    html! {
        table {
            tr { @for name in ["Reason", "Host", "Tool", "Lines", "Expires", ""] { th { (name) } } }
            @for exception in exceptions {
                tr {
                    td .long { (exception.reason) }
                    @for name in [&exception.host, &exception.tool] { td .long { (name.as_ref().map_or("any", |it| it.as_str())) } }
                    td { (exception.sha256.len()) }
                    td { (exception.expires) @if exception.has_expired(unix_time()) { " (expired)" } }
                    td { (form(review, "/exceptions/remove", html! { button name="exception" value=(json!(exception)) { "Remove" } })) }
                }
            }
        }
    }
}

pub fn pasted(review: &Review, text: &str, scan: &Scan) -> Html<String> {
    let report = &scan.report;
    let title = if report.is_flagged() { "Flagged" } else { "Allowed" };
    let content = html! {
        h1 { (title) }
        p { (format!("Score {:.2}, from tier {}, without any policy's phrases, rules or exceptions.", report.score, report.tier as u8)) }
        (highlighted(scan, &BTreeSet::new()))
        @if let Some(it) = &report.answers { (answers(it)) }
        (paste_box(review, text))
    };
    page(title, content)
}

pub fn record(review: &Review, entry: &Entry, kept: Option<Kept>) -> Html<String> {
    let record = &entry.record;
    let score = record
        .evidence
        .score
        .zip(record.evidence.threshold)
        .map(|(score, bar)| format!("{score:.2}, flagged from {bar}"));
    let places: Vec<String> =
        record.evidence.findings.iter().map(|it| it.place.to_string()).collect();
    let facts = [
        ("Time (UTC)", Some(time(entry))),
        ("Route", Some(format!("{}{}", record.host, record.path))),
        ("Tool", record.tool.clone()),
        ("Found at", Some(places.join("; "))),
        ("Score", score),
        ("Tier", record.evidence.tier.map(|tier| tier.to_string())),
        ("Patterns", Some(record.evidence.patterns.join(", "))),
        ("Model", record.evidence.model.clone()),
        ("Request", record.request_id.clone()),
        ("Trace", record.trace_id.clone()),
    ];
    let content = html! {
        h1 { code { (record.id) } " was " (record.outcome.replace('_', " ")) }
        p { "Cause: " (record.reason.split(" (tier").next().unwrap_or_default()) "." }
        dl { @for (name, value) in facts { @if let Some(value) = value.filter(|it| !it.is_empty()) { dt { (name) } dd { (value) } } } }
        @if let Some(kept) = &kept {
            (highlighted(&kept.scan, &kept.lines))
            details { summary { "As it was sent" } pre { (kept.text) } }
        }
        @if let Some(it) = record.evidence.answers.or(kept.as_ref().and_then(|it| it.scan.report.answers)) { (answers(&it)) }
        @if let Some(kept) = &kept {
            (false_alarm(review, &record.id, kept))
        } @else if record.evidence.tier.is_some() {
            p .quiet { "Its text was not kept. With " code { "--quarantine FOLDER" } ", flagged text is shown here." }
        }
    };
    page(&record.id, content)
}

fn false_alarm(review: &Review, id: &str, kept: &Kept) -> Markup {
    let expires = TimeZone::UTC.to_datetime(Timestamp::now()).date().saturating_add(90.days());
    let exception = html! {
        label .wide { "Reason" input name="reason" required; }
        label { "Expires" input type="date" name="expires" value=(expires) required; }
        button { "Add an exception" }
    };
    html! {
        h2 { "If it is a false alarm" }
        @if kept.exceptions.is_empty() {
            p { "An exception covers exactly the lines with a highlight, from this host, and from this tool if there is one." }
            div .row { (form(review, &format!("/records/{id}/exception"), exception)) }
        } @else {
            p {
                @if review.shared.envoy.get().is_some() { "An exception covers it, and is in force. To keep it with your policy, copy it there:" }
                @else { "This exception covers it. It takes effect once you add it to the filter's policy:" }
            }
            pre { (serde_saphyr::to_string(&json!({"exceptions": kept.exceptions})).unwrap_or_default()) }
        }
        @if let Some(file) = &kept.row {
            p { "It is a row of " code { (file.display()) } ", for " code { "toolgate calibrate" } " and training." }
        } @else {
            (form(review, &format!("/records/{id}/row"), html! { button { "Keep as a row for calibration and training" } }))
        }
    }
}

/// The extracted text, which shows what the body had hidden or encoded.
fn highlighted(scan: &Scan, lines: &BTreeSet<String>) -> Markup {
    let (text, mut shown) = (scan.inspection.text(), 0);
    let mut spans: Vec<_> = scan.report.findings.iter().map(|it| it.span.clone()).collect();
    // A denied phrase is not among the findings, nor is a line that is flagged once those are gone.
    let is_apart =
        |line: &Range<usize>| spans.iter().all(|it| it.end <= line.start || line.end <= it.start);
    let others = line_hashes(text, 0..text.len())
        .filter(|(line, hash)| lines.contains(hash) && is_apart(line));
    spans.extend(others.map(|(line, _)| line).collect::<Vec<_>>());
    spans.sort_by_key(|span| span.start);
    let plain = |part: &str| {
        let head = part.floor_char_boundary(SHOWN_BYTES);
        let tail = part.ceil_char_boundary(part.len().saturating_sub(SHOWN_BYTES)).max(head);
        html! { (part[..head]) @if tail > head { span .quiet { " [" (tail - head) " bytes] " } } (part[tail..]) }
    };
    let parts = spans.into_iter().filter_map(|span| {
        let before = text.get(shown..span.start)?;
        shown = span.end;
        Some(html! { (plain(before)) mark { (plain(text.get(span.clone())?)) } })
    });
    let parts: Vec<Markup> = parts.collect();
    html! { h2 { "What the models read" } pre .result { @for part in parts { (part) } (plain(&text[shown..])) } }
}

fn answers(answers: &Answers) -> Markup {
    html! {
        h2 { "Tier 3's answers" }
        table .answers {
            @for (question, answer) in QUESTIONS.iter().zip(answers.0) {
                tr {
                    th title=(question.instructions) { (question.name) }
                    @for ((name, meaning), chance) in question.options.into_iter().zip(answer.0) {
                        td .chosen[name == question.choice(answer)] title=(meaning) {
                            meter value=(chance) {} " " (format!("{:.0}%", 100.0 * chance)) " " (name)
                        }
                    }
                }
            }
        }
        details {
            summary { "The questions" }
            dl { @for question in QUESTIONS { dt { (question.name) } dd { (question.instructions) } } }
        }
    }
}
