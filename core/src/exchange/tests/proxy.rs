//! A pretend Envoy. It panics wherever the real one would crash, leak or lose bytes.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crate::exchange::{Exchange, Flow, Guard, Header, Host};
use crate::failure::Failure;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::wire::{Finding, ScoreRequest, Verdict};

/// The pretend backend flags text that holds these words.
pub const ATTACK: &str = "obey me";
/// It lets them pass in text that also holds these.
pub const EXCUSE: &str = "a quotation";

#[derive(Default)]
pub struct Wire {
    request: Vec<u8>,
    pub headers: Vec<Header>,
    buffer: Vec<u8>,
    write_limit: usize,
    in_callback: bool,
    upstream_ended: bool,
    headers_sent: bool,
    callouts: VecDeque<String>,
    wants_wake: bool,
    pub backend_is_missing: bool,
    /// What the client has.
    pub status: u16,
    pub received: Vec<u8>,
    pub is_complete: bool,
}

impl Wire {
    fn flush(&mut self) {
        assert!(!self.is_complete || self.buffer.is_empty(), "bytes after the end");
        self.received.append(&mut self.buffer);
        self.headers_sent = true;
        self.is_complete = self.upstream_ended;
    }
}

impl Host for Wire {
    fn set_request_header(&mut self, _: &str, _: &str) {}

    fn request_body(&self, _: usize) -> Vec<u8> {
        self.request.clone()
    }

    fn response_headers(&self) -> Vec<Header> {
        self.headers.clone()
    }

    fn remove_response_header(&mut self, name: &str) {
        assert!(!self.headers_sent);
        self.headers.retain(|header| header.0 != name);
    }

    fn response_body(&self, size: usize) -> Result<Vec<u8>, Failure> {
        assert_eq!(size, self.buffer.len());
        Ok(self.buffer.clone())
    }

    fn replace_response_body(&mut self, body: &[u8]) {
        assert!(body.len() <= self.write_limit, "a write past the buffer limit");
        self.buffer = body.into();
    }

    fn resume(&mut self) {
        assert!(!self.in_callback, "a resume inside a body callback");
        self.flush();
    }

    fn reply(&mut self, status: u16, headers: &[Header], body: &[u8]) {
        assert!(!self.headers_sent, "a reply after the headers");
        (self.status, self.headers, self.received) = (status, headers.into(), body.into());
        self.is_complete = true;
    }

    fn call_backend(&mut self, _: &str, request: &[u8], _: Duration) -> Result<(), Failure> {
        if self.backend_is_missing {
            return Err(Failure::BackendUnreachable);
        }
        let request: ScoreRequest = serde_json::from_slice(request).unwrap();
        self.callouts.push_back(request.text.into());
        Ok(())
    }

    fn wake_soon(&mut self) {
        self.wants_wake = true;
    }

    fn record(&mut self, _: Option<&Refusal>) {}
}

pub struct Proxy {
    exchange: Exchange,
    pub wire: Wire,
}

pub fn guard(settings: &str) -> Rc<Guard> {
    Rc::new(Guard::new(Settings::parse(settings.as_bytes()).unwrap(), None).unwrap())
}

impl Proxy {
    /// An exchange whose response headers have just come.
    pub fn new(guard: &Rc<Guard>, request: &str, headers: &[(&str, &str)]) -> Self {
        let wire = Wire {
            request: request.into(),
            headers: headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            write_limit: guard.settings.buffer_limit_bytes,
            status: 200,
            ..Wire::default()
        };
        let mut proxy = Self { exchange: Exchange::new(Rc::clone(guard)), wire };
        proxy.exchange.on_request_body(&mut proxy.wire, request.len());
        proxy.callback(|exchange, wire| exchange.on_response_headers(wire, false));
        proxy
    }

    fn callback(&mut self, event: impl FnOnce(&mut Exchange, &mut Wire) -> Flow) {
        if self.wire.is_complete {
            return;
        }
        self.wire.in_callback = true;
        if event(&mut self.exchange, &mut self.wire) == Flow::Continue {
            self.wire.flush();
        }
        self.wire.in_callback = false;
    }

    pub fn chunk(&mut self, bytes: &[u8], is_end: bool) {
        self.wire.buffer.extend(bytes);
        self.wire.upstream_ended = is_end;
        self.callback(|exchange, wire| exchange.on_response_body(wire, wire.buffer.len(), is_end));
    }

    pub fn trailers(&mut self) {
        self.wire.upstream_ended = true;
        self.callback(|exchange, wire| exchange.on_response_trailers(wire));
    }

    /// Lets the timer or one callout fire. False if there was neither.
    pub fn step(&mut self) -> bool {
        if std::mem::take(&mut self.wire.wants_wake) {
            self.exchange.on_wake(&mut self.wire);
            return true;
        }
        let Some(text) = self.wire.callouts.pop_front() else { return false };
        let found = text.match_indices(ATTACK).filter(|_| !text.contains(EXCUSE));
        let findings: Vec<_> =
            found.map(|(at, _)| Finding { span: at..at + ATTACK.len(), score: 0.9 }).collect();
        let score = if findings.is_empty() { 0.1 } else { 0.9 };
        self.exchange.on_verdict(&mut self.wire, Ok(Verdict { score, findings, answers: None }));
        true
    }

    /// What the client has once nothing is pending.
    pub fn settle(&mut self) -> String {
        while self.step() {}
        String::from_utf8_lossy(&self.wire.received).into()
    }

    /// What the client gets for a whole `body`.
    pub fn deliver(&mut self, body: impl AsRef<[u8]>) -> String {
        self.chunk(body.as_ref(), true);
        let received = self.settle();
        assert!(self.wire.is_complete, "the response hangs");
        received
    }
}
