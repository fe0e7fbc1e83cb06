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
    pub is_grpc: bool,
    pub charset: Option<String>,
}

impl ContentType {
    pub fn parse(header: &str) -> Self {
        let header = header.to_ascii_lowercase();
        let mut parts = header.split([';', ',']).map(str::trim);
        let name = parts.next().unwrap_or_default();
        let is_grpc = name.split('+').next() == Some("application/grpc");
        let framing = match name {
            "text/event-stream" => Some(Framing::Events),
            name => LINE_TYPES.contains(&name).then_some(Framing::Lines),
        };
        let pairs = parts
            .filter_map(|part| part.split_once('='))
            .filter(|(key, _)| key.contains("charset"));
        let mut labels: Vec<&str> =
            pairs.map(|(_, label)| label.trim_matches([' ', '\t', '"', '\''])).collect();
        labels.dedup();
        // Clients differ in which of several they take, so together they make an unknown one.
        let charset = (!labels.is_empty()).then(|| labels.join(" "));
        Self { framing, is_grpc, charset }
    }
}
