//! Chooses how a request is handled, and hands its events on.

use std::mem;
use std::rc::Rc;

use super::background::JOB_BYTES;
use super::head::Head;
use super::host::{Flow, Header, Host, header};
use super::llm::{HeldRequest, Sent};
use crate::compression::Encoding;
use crate::judge::Case;
use crate::media::Media;
use crate::policy::{MediaRule, Terms, Tool};
use crate::protocol::llm::is_llm_path;
use crate::protocol::{ContentType, Conversation, Protocol};
use crate::refusal::Refusal;

pub struct Request {
    case: Rc<Case>,
    pub protocol: Protocol,
    /// What the client asked for, if the policy lets that pass unread.
    passed: Option<Media>,
    method: String,
    is_grpc: bool,
    body: Body,
}

enum Body {
    /// It goes on, and a copy is kept for the calls in it.
    Copied(Sent),
    /// It goes on to an LLM, and a copy is judged afterwards.
    Observed(Sent),
    Held(HeldRequest),
    Ignored,
    /// It is compressed, or there was no room for the copy.
    Lost,
    /// Envoy answers in the upstream's place.
    Replied,
}

impl Request {
    pub fn open(
        case: &Rc<Case>,
        host: &mut impl Host,
        headers: &[Header],
        is_end: bool,
    ) -> (Self, Flow) {
        // No tool is known yet, and any of them may be enforced.
        let terms = case.terms(&Tool::Unknown);
        let (protocol, method) = (terms.protocol, header(headers, ":method").into());
        let is_grpc = ContentType::parse(&header(headers, "content-type")).is_grpc;
        let mut request = Self {
            case: Rc::clone(case),
            protocol,
            passed: None,
            method,
            is_grpc,
            body: Body::Ignored,
        };
        if let Some(flow) = request.apply_media_rule(host, headers) {
            return (request, flow);
        }
        let is_held = terms.is_enforced() && protocol != Protocol::Llm;
        if protocol.is_store() || is_held && !header(headers, "accept-encoding").is_empty() {
            host.set_request_header("accept-encoding", Some("identity"));
        }
        if is_end || protocol.is_store() {
            return (request, Flow::Continue);
        }
        let flow = request.choose_body(host, headers, &terms);
        (request, flow)
    }

    /// `None` if the exchange is scanned like any other.
    fn apply_media_rule(&mut self, host: &mut impl Host, headers: &[Header]) -> Option<Flow> {
        let is_tunnel = self.method == "CONNECT" || !header(headers, "upgrade").is_empty();
        let media =
            is_tunnel.then_some(Media::Websocket).or(self.is_grpc.then_some(Media::Grpc))?;
        let (case, terms) = (&self.case, self.case.terms(&Tool::None));
        case.count(format!("media_{}", media.name()), 1);
        // On a memory route, what is passed unread would be a way around signing.
        let rule = match (self.protocol.is_store(), media) {
            (true, Media::Grpc) => MediaRule::Scan,
            (true, _) => MediaRule::Block,
            (false, _) => terms.media(media),
        };
        match rule {
            MediaRule::Scan if terms.is_enforced() => {
                host.set_request_header("grpc-accept-encoding", Some("identity"));
                return None;
            }
            MediaRule::Scan => return None,
            MediaRule::Block if terms.is_enforced() || self.protocol.is_store() => {
                let notice = case.refuse(&Tool::None, Refusal::Media(media));
                let reply = Conversation::new(Protocol::Http, &[]).refuse_response(&notice);
                self.body = Body::Replied;
                return Some(Head::read(Vec::new()).reply(host, reply, &notice));
            }
            MediaRule::Block => case.observe(&Tool::None, Refusal::Media(media)),
            MediaRule::Pass => {}
        }
        self.passed = Some(media);
        Some(Flow::Continue)
    }

    fn choose_body(&mut self, host: &mut impl Host, headers: &[Header], terms: &Terms) -> Flow {
        let content_type = header(headers, "content-type").to_ascii_lowercase();
        let (is_json, is_llm_path) =
            (content_type.contains("json"), is_llm_path(&self.case.route.path));
        let is_for_llm = match self.protocol {
            Protocol::Llm => is_json || is_llm_path,
            Protocol::Auto => is_llm_path && !content_type.starts_with("multipart/"),
            _ => false,
        };
        self.case.needs_clock.update(|does| does || is_for_llm);
        let encoding = Encoding::parse(&header(headers, "content-encoding"));
        let hold = self.case.guard.room.hold(terms.is_enforced());
        let sent = Sent { body: Vec::new(), encoding, hold };
        let mut flow = Flow::Continue;
        self.body = match is_for_llm {
            true if terms.is_enforced() => {
                let mut held = HeldRequest::new(Rc::clone(&self.case), sent);
                flow = held.on_headers(host);
                Body::Held(held)
            }
            true => Body::Observed(sent),
            false if matches!(self.protocol, Protocol::Auto | Protocol::Mcp) => Body::Copied(sent),
            false => Body::Ignored,
        };
        flow
    }

    /// `size` is all that Envoy's buffer holds.
    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        let copy = |sent: &mut Sent| {
            self.case.guard.settings.check_size(sent.body.len() + size)?;
            sent.body.extend(host.request_body(size)?);
            sent.hold.resize(sent.body.len() + JOB_BYTES)
        };
        match &mut self.body {
            Body::Held(held) => return held.on_body(host, size, is_end),
            Body::Copied(sent) => {
                let may_be_json = |body: &[u8]| {
                    matches!(body.trim_ascii_start().first(), None | Some(b'{' | b'['))
                };
                let is_copied = copy(sent).is_ok();
                if sent.encoding != Ok(Encoding::Identity) {
                    self.body = Body::Lost;
                } else if !may_be_json(&sent.body) {
                    self.body = Body::Ignored;
                } else if !is_copied {
                    self.body = Body::Lost;
                }
            }
            Body::Observed(sent) => {
                if let Err(failure) = copy(sent) {
                    self.case.observe(&Tool::None, failure);
                    self.body = Body::Ignored;
                }
            }
            Body::Replied => return Flow::Pause,
            Body::Ignored | Body::Lost => {}
        }
        if is_end { self.on_end(host) } else { Flow::Continue }
    }

    pub fn on_end(&mut self, host: &mut impl Host) -> Flow {
        match &mut self.body {
            Body::Held(held) => return held.on_end(host),
            Body::Replied => return Flow::Pause,
            Body::Copied(_) | Body::Ignored | Body::Lost => {}
            Body::Observed(_) => {
                if let Body::Observed(sent) = mem::replace(&mut self.body, Body::Ignored) {
                    host.detach(sent.observe(&self.case));
                }
            }
        }
        Flow::Continue
    }

    pub fn on_wake(&mut self, host: &mut impl Host) {
        if let Body::Held(held) = &mut self.body {
            held.on_wake(host);
        }
    }

    /// What the client waits for. `None` if the response is not to be scanned.
    pub fn on_response(&mut self, head: &mut Head) -> Option<Conversation> {
        head.is_grpc &= self.is_grpc;
        // These give the length of a body that they don't have.
        if self.method == "HEAD" || head.status == 304 {
            head.length = None;
        }
        let mut copy = Vec::new();
        match &mut self.body {
            Body::Replied => return None,
            Body::Held(held) if held.has_replied() => return None,
            Body::Held(held) => held.on_response(),
            Body::Copied(sent) => {
                copy = mem::take(&mut sent.body);
                self.body = Body::Ignored;
            }
            Body::Observed(_) | Body::Ignored | Body::Lost => {}
        }
        let is_unread = match self.passed {
            // An upstream that declines the upgrade sends an ordinary response.
            Some(Media::Websocket) => head.status == 101 || self.method == "CONNECT",
            passed => passed.is_some() || self.protocol == Protocol::Llm,
        };
        let mut conversation = (!is_unread).then(|| Conversation::new(self.protocol, &copy))?;
        conversation.is_request_lost = matches!(self.body, Body::Lost);
        Some(conversation)
    }
}
