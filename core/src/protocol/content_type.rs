//! The parts of `Content-Type` that change how a body is read. None stops it from being read.

use super::Framing;

const LINE_TYPES: [&str; 5] = [
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/x-jsonlines",
    "application/stream+json",
];

pub struct ContentType {
    pub framing: Option<Framing>,
    pub charset: Option<String>,
}

impl ContentType {
    pub fn parse(header: &str) -> Self {
        let header = header.to_ascii_lowercase();
        let mut parts = header.split([';', ',']).map(str::trim);
        let framing = match parts.next().unwrap_or_default() {
            "text/event-stream" => Some(Framing::Events),
            name => LINE_TYPES.contains(&name).then_some(Framing::Lines),
        };
        let charset = parts.find_map(|part| Some(part.strip_prefix("charset=")?.replace('"', "")));
        Self { framing, charset }
    }
}
