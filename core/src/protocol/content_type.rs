//! The parts of `Content-Type` that change how a body is read. None stops it from being read.

pub struct ContentType {
    pub is_event_stream: bool,
    pub charset: Option<String>,
}

impl ContentType {
    pub fn parse(header: &str) -> Self {
        let header = header.to_ascii_lowercase();
        let mut parts = header.split([';', ',']).map(str::trim);
        let is_event_stream = parts.next() == Some("text/event-stream");
        let charset = parts.find_map(|part| Some(part.strip_prefix("charset=")?.replace('"', "")));
        Self { is_event_stream, charset }
    }
}
