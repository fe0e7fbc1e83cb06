//! Reads and writes one server-sent event.

use std::borrow::Cow;
use std::fmt::Display;

use super::is_token;

pub struct Event {
    pub data: String,
    /// Comments and other fields. A client that reads the raw stream sees them too.
    pub other: String,
}

fn text(event: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(event.strip_prefix("\u{feff}".as_bytes()).unwrap_or(event))
}

/// Each line, with its field and value.
fn fields(event: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    event.split(['\r', '\n']).filter(|line| !line.is_empty()).map(|line| {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        (line, field, value.strip_prefix(' ').unwrap_or(value))
    })
}

impl Event {
    pub fn parse(bytes: &[u8]) -> Self {
        let text = text(bytes);
        let (mut data, mut other) = (Vec::new(), String::new());
        for (line, field, value) in fields(&text) {
            match field {
                "data" => data.push(value),
                "event" if value == "message" => {}
                "id" | "retry"
                    if value.len() <= 20 && value.bytes().all(|b| b.is_ascii_digit()) => {}
                _ => other.extend([line, "\n"]),
            }
        }
        Self { data: data.join("\n"), other }
    }
}

/// `data` must be one line.
pub fn event(name: &str, data: &str) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

pub(super) fn comment(text: impl Display) -> String {
    format!(": {text}\n\n")
}

pub(super) fn with_data(event: &[u8], data: &str) -> String {
    let text = text(event);
    let kept = fields(&text)
        .filter(|(_, field, _)| *field != "data")
        .map(|(line, ..)| format!("{line}\n"));
    let data = data.split(['\r', '\n']).map(|line| format!("data: {line}\n"));
    kept.chain(data).collect::<String>() + "\n"
}

/// The event's `id` line, so that a client that resumes isn't sent it again.
pub(super) fn id_line(event: &[u8]) -> String {
    let text = text(event);
    let id = fields(&text).filter(|(_, field, _)| *field == "id").last();
    id.filter(|(.., id)| is_token(id)).map(|(line, ..)| format!("{line}\n")).unwrap_or_default()
}
