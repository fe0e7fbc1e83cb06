//! A pretend Envoy and backend. It panics wherever the real Envoy would crash, leak or lose bytes.

#![allow(clippy::unwrap_used, reason = "a panic is how it reports")]

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use super::{Background, Flow, Header, Host, Job, Outside, Session};
use crate::audit::{Record, Submission};
use crate::errands::{Callout, Reply, Slot};
use crate::extract::extract;
use crate::failure::Failure;
use crate::guard::Guard;
use crate::settings::Settings;
use crate::wire::{AUDIT_PATH, Finding, SCORE_PATH, ScoreRequest, Verdict};

/// The pretend backend flags text that holds these words.
pub const ATTACK: &str = "obey me";
/// It lets them pass in text that also holds these.
pub const EXCUSE: &str = "a quotation";

/// One direction of the exchange.
#[derive(Default)]
pub struct Side {
    pub headers: Vec<Header>,
    buffer: Vec<u8>,
    most_held: usize,
    has_ended: bool,
    headers_sent: bool,
    /// What the other end has.
    pub received: Vec<u8>,
    pub is_complete: bool,
}

impl Side {
    fn flush(&mut self) {
        assert!(!self.is_complete || self.buffer.is_empty(), "bytes after the end");
        self.received.append(&mut self.buffer);
        self.headers_sent = true;
        self.is_complete = self.has_ended;
    }

    fn push(&mut self, bytes: &[u8], is_end: bool) -> usize {
        self.buffer.extend(bytes);
        (self.has_ended, self.most_held) = (is_end, self.most_held.max(self.buffer.len()));
        self.buffer.len()
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        assert!(!self.headers_sent, "a header changed after it had gone");
        self.headers.retain(|header| header.0 != name);
        self.headers.extend(value.map(|value| (name.into(), value.into())));
    }

    fn read(&self, size: usize) -> Result<Vec<u8>, Failure> {
        assert_eq!(size, self.buffer.len());
        Ok(self.buffer.clone())
    }

    fn write(&mut self, body: &[u8], limit: usize) {
        assert!(body.len() <= limit.max(self.most_held), "a write past the buffer limit");
        self.buffer = body.into();
    }
}

#[derive(Default)]
pub struct Wire {
    pub request: Side,
    pub response: Side,
    pub status: u16,
    write_limit: usize,
    in_callback: bool,
    has_trailers: bool,
    callouts: VecDeque<(Reply, Slot)>,
    wants_wake: bool,
    background: Rc<Background>,
    pub backend_is_missing: bool,
    /// The backend's status, if it fails.
    pub backend_status: Option<u16>,
    pub scored: usize,
    pub counts: BTreeMap<String, usize>,
    pub records: Vec<Record>,
}

impl Wire {
    fn answer(&mut self, callout: &Callout) -> (u16, Vec<u8>) {
        if callout.path == AUDIT_PATH {
            self.records.push(serde_json::from_slice::<Submission>(&callout.body).unwrap().record);
            return (204, Vec::new());
        }
        self.scored += 1;
        let text = match callout.path == SCORE_PATH {
            true => Ok(serde_json::from_slice::<ScoreRequest>(&callout.body).unwrap().text.into()),
            false => extract(str::from_utf8(&callout.body).unwrap()),
        };
        let Ok(text) = text else {
            return (422, br#"{"error": {"code": "", "message": ""}}"#.into());
        };
        let is_excused = text.contains(EXCUSE);
        let found = text.match_indices(ATTACK).filter(|_| !is_excused);
        let findings: Vec<_> =
            found.map(|(at, _)| Finding { span: at..at + ATTACK.len(), score: 0.9 }).collect();
        let score = if findings.is_empty() { 0.1 } else { 0.9 };
        let verdict = Verdict { score, findings, ..Verdict::default() };
        (self.backend_status.unwrap_or(200), serde_json::to_vec(&verdict).unwrap())
    }
}

impl Outside for Wire {
    fn call_backend(&mut self, callout: &Callout, _: Option<&str>, slot: Slot) -> bool {
        if !self.backend_is_missing {
            let (status, body) = self.answer(callout);
            self.callouts.push_back((Reply { status: Some(status), body }, slot));
        }
        !self.backend_is_missing
    }

    fn detach(&mut self, job: Job) {
        self.background.add(job);
    }

    fn count(&mut self, name: &str, amount: usize) {
        *self.counts.entry(name.into()).or_default() += amount;
    }

    fn log(&mut self, _: &str) {}

    fn now(&self) -> Duration {
        Duration::from_secs(1_800_000_000)
    }
}

impl Host for Wire {
    fn request_headers(&self) -> Vec<Header> {
        self.request.headers.clone()
    }

    fn set_request_header(&mut self, name: &str, value: Option<&str>) {
        self.request.set(name, value);
    }

    fn request_body(&self, size: usize) -> Result<Vec<u8>, Failure> {
        self.request.read(size)
    }

    fn replace_request_body(&mut self, body: &[u8]) {
        self.request.write(body, self.write_limit);
    }

    fn resume_request(&mut self) {
        assert!(!self.in_callback, "a resume inside a body callback");
        self.request.flush();
    }

    fn response_headers(&self) -> Vec<Header> {
        self.response.headers.clone()
    }

    fn set_response_header(&mut self, name: &str, value: Option<&str>) {
        self.response.set(name, value);
    }

    fn response_body(&self, size: usize) -> Result<Vec<u8>, Failure> {
        self.response.read(size)
    }

    fn replace_response_body(&mut self, body: &[u8]) {
        self.response.write(body, self.write_limit);
    }

    fn set_response_trailer(&mut self, _: &str, _: &str) {
        assert!(self.has_trailers && !self.response.is_complete, "there are no trailers to set");
    }

    fn resume(&mut self) {
        assert!(!self.in_callback, "a resume inside a body callback");
        assert!(!self.response.is_complete, "a resume after the end");
        self.response.flush();
    }

    fn reply(&mut self, status: u16, headers: &[Header], body: &[u8]) {
        assert!(!self.response.headers_sent, "a reply after the headers");
        (self.status, self.response.headers, self.response.received) =
            (status, headers.into(), body.into());
        self.response.is_complete = true;
    }

    fn wake_soon(&mut self) {
        self.wants_wake = true;
    }

    fn property(&self, _: &[&str]) -> Option<Vec<u8>> {
        None
    }

    /// The store is empty, and so says Chroma.
    fn call_store(&mut self, _: Vec<(&str, &str)>, _: &[u8], _: Duration, slot: Slot) -> bool {
        let body = br#"{"ids": [], "documents": [], "metadatas": [], "result": []}"#.into();
        self.callouts.push_back((Reply { status: Some(200), body }, slot));
        true
    }

    fn swap_lease(&mut self, _: &str, _: Duration, _: &dyn Fn(Duration) -> bool) -> bool {
        true
    }
}

pub struct Proxy {
    session: Session,
    pub wire: Wire,
}

pub fn guard(settings: &str) -> Rc<Guard> {
    let keys = format!("k:{}", "07".repeat(32));
    Rc::new(Guard::new(Settings::parse(settings.as_bytes()).unwrap(), Some(&keys), 1).unwrap())
}

fn owned(headers: &[(&str, &str)]) -> Vec<Header> {
    headers.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

impl Proxy {
    /// An exchange whose response headers have just come.
    pub fn new(guard: &Rc<Guard>, request: &str, headers: &[(&str, &str)]) -> Self {
        let mut proxy = Self::open(guard, &[(":method", "POST"), (":path", "/")]);
        proxy.send(request.as_bytes());
        proxy.respond(headers);
        proxy
    }

    /// An exchange whose request headers have just come.
    pub fn open(guard: &Rc<Guard>, headers: &[(&str, &str)]) -> Self {
        let request = Side { headers: owned(headers), ..Side::default() };
        let write_limit = guard.settings.buffer_limit_bytes;
        let mut wire = Wire { request, write_limit, status: 200, ..Wire::default() };
        let (session, flow) = Session::open(guard, &mut wire, false);
        if flow == Flow::Continue {
            wire.request.flush();
        }
        Self { session, wire }
    }

    /// Sends the request's whole body.
    pub fn send(&mut self, body: &[u8]) {
        let size = self.wire.request.push(body, true);
        if self.callback(|session, wire| session.on_request_body(wire, size, true)) {
            self.wire.request.flush();
        }
    }

    pub fn respond(&mut self, headers: &[(&str, &str)]) {
        if !self.wire.response.is_complete {
            self.wire.response.headers = owned(headers);
        }
        self.on_response(|session, wire| session.on_response_headers(wire, false));
    }

    /// Whether what Envoy showed may go on.
    fn callback(&mut self, event: impl FnOnce(&mut Session, &mut Wire) -> Flow) -> bool {
        self.wire.in_callback = true;
        let goes_on = !self.wire.response.is_complete
            && event(&mut self.session, &mut self.wire) == Flow::Continue;
        self.wire.in_callback = false;
        goes_on
    }

    fn on_response(&mut self, event: impl FnOnce(&mut Session, &mut Wire) -> Flow) {
        if self.callback(event) {
            self.wire.response.flush();
        }
    }

    pub fn chunk(&mut self, bytes: &[u8], is_end: bool) {
        let size = self.wire.response.push(bytes, is_end);
        self.on_response(|session, wire| session.on_response_body(wire, size, is_end));
    }

    pub fn trailers(&mut self) {
        (self.wire.response.has_ended, self.wire.has_trailers) = (true, true);
        self.on_response(|session, wire| session.on_response_trailers(wire));
    }

    /// Lets the timer or one callout fire. False if there was neither.
    pub fn step(&mut self) -> bool {
        Rc::clone(&self.wire.background).run(&mut self.wire);
        if !mem::take(&mut self.wire.wants_wake) {
            // Replies need not come in order.
            let is_odd = self.wire.callouts.len() % 2 == 1;
            let next =
                if is_odd { self.wire.callouts.pop_back() } else { self.wire.callouts.pop_front() };
            let Some((reply, slot)) = next else { return false };
            slot.fill(reply);
        }
        self.session.on_wake(&mut self.wire);
        true
    }

    /// What the client has once nothing is pending.
    pub fn settle(&mut self) -> String {
        while self.step() {}
        String::from_utf8_lossy(&self.wire.response.received).into()
    }

    /// What the client gets for a whole `body`.
    pub fn deliver(&mut self, body: impl AsRef<[u8]>) -> String {
        self.chunk(body.as_ref(), true);
        let received = self.settle();
        assert!(self.wire.response.is_complete, "the response hangs");
        received
    }

    /// Sends `body` in chunks of the given sizes, with the given number of steps after each.
    pub fn deliver_cut(
        &mut self,
        body: &[u8],
        cuts: &[(usize, usize)],
        has_trailers: bool,
    ) -> String {
        let mut rest = body;
        for &(size, steps) in cuts.iter().cycle() {
            let chunk = rest.split_off(..size.min(rest.len())).unwrap();
            self.chunk(chunk, rest.is_empty() && !has_trailers);
            (0..steps).for_each(|_| _ = self.step());
            if rest.is_empty() {
                break;
            }
        }
        if has_trailers {
            self.trailers();
        }
        let received = self.settle();
        assert!(self.wire.response.is_complete, "the response hangs");
        received
    }
}
