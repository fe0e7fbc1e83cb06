//! One request on any route. On a memory route, [`Memory`] sees it first.

use std::rc::Rc;

use super::background::flush;
use super::head::Head;
use super::host::{Flow, Host, header};
use super::memory::{Memory, Step};
use super::request::Request;
use super::response::Response;
use crate::guard::Guard;
use crate::judge::Case;
use crate::policy::Route;
use crate::protocol::Conversation;

pub struct Session {
    case: Rc<Case>,
    request: Request,
    /// Until it hands the exchange over.
    memory: Option<Box<Memory>>,
    /// The request that it handed over.
    handed_over: Option<Vec<u8>>,
    /// From its headers on.
    response: Option<Response>,
    has_upstream_ended: bool,
}

impl Session {
    /// Starts with the request's headers.
    pub fn open(guard: &Rc<Guard>, host: &mut impl Host, is_end: bool) -> (Self, Flow) {
        let headers = host.request_headers();
        let value =
            |name| Some(header(&headers, name)).filter(|value| !value.is_empty()).map(String::from);
        let name = guard.settings.upstream_host.clone().or_else(|| value(":authority"));
        let route = Route::new(&name.unwrap_or_default(), &header(&headers, ":path"));
        let mut case = Case::new(Rc::clone(guard), route);
        case.request_id = value("x-request-id");
        case.traceparent = value("traceparent").filter(|it| it.len() == 55 && it.is_ascii());
        case.count("exchanges", 1);
        let case = Rc::new(case);

        let (request, flow) = Request::open(&case, host, &headers, is_end);
        let is_memory = request.protocol.is_store() && flow == Flow::Continue;
        let memory =
            is_memory.then(|| Memory::new(Rc::clone(&case), request.protocol, headers).into());
        let mut session = Self {
            case,
            request,
            memory,
            handed_over: None,
            response: None,
            has_upstream_ended: false,
        };
        let flow =
            session.on(host, |memory, host| memory.on_request_headers(host, is_end), |_, _| flow);
        (session, flow)
    }

    /// Gives an event to the memory exchange, or else to `otherwise`.
    fn on<H: Host>(
        &mut self,
        host: &mut H,
        in_memory: impl FnOnce(&mut Memory, &mut H) -> Step,
        otherwise: impl FnOnce(&mut Self, &mut H) -> Flow,
    ) -> Flow {
        let flow = match self.memory.as_mut().map(|memory| in_memory(memory, host)) {
            Some(Step::Flow(flow)) => flow,
            Some(Step::HandOver { request }) => {
                self.memory.take().into_iter().for_each(|mut memory| memory.unlock(host));
                self.handed_over = Some(request);
                otherwise(self, host)
            }
            None => otherwise(self, host),
        };
        flush(&self.case, host);
        flow
    }

    pub fn on_request_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        self.on(
            host,
            |memory, host| memory.on_request_body(host, size, is_end),
            |session, host| session.request.on_body(host, size, is_end),
        )
    }

    pub fn on_request_trailers(&mut self, host: &mut impl Host) -> Flow {
        self.on(host, Memory::on_request_end, |session, host| session.request.on_end(host))
    }

    pub fn on_response_headers(&mut self, host: &mut impl Host, is_end: bool) -> Flow {
        self.has_upstream_ended = is_end;
        self.on(
            host,
            |memory, host| memory.on_response_headers(host, is_end),
            |session, host| session.open_response(host, is_end),
        )
    }

    fn open_response(&mut self, host: &mut impl Host, is_end: bool) -> Flow {
        let mut head = Head::read(host.response_headers());
        let mut conversation = self.request.on_response(&mut head);
        if let Some(request) = self.handed_over.take() {
            let scans = self.case.guard.settings.memory.scan;
            conversation = scans.then(|| Conversation::new(self.request.protocol, &request));
        }
        // Headers come a second time only with a reply of Envoy's own.
        let (response, flow) = match conversation.filter(|_| !is_end && self.response.is_none()) {
            Some(conversation) => Response::open(&self.case, host, head, conversation),
            None => (Response::Untouched, Flow::Continue),
        };
        self.response = Some(response);
        flow
    }

    /// `size` is all that Envoy's buffer holds.
    pub fn on_response_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        self.has_upstream_ended = is_end;
        self.on(
            host,
            |memory, host| memory.on_response_body(host, size, is_end),
            |session, host| {
                session.response.as_mut().map_or(Flow::Pause, |it| it.on_body(host, size, is_end))
            },
        )
    }

    pub fn on_response_trailers(&mut self, host: &mut impl Host) -> Flow {
        self.has_upstream_ended = true;
        self.on(host, Memory::on_response_end, |session, host| {
            session.response.as_mut().map_or(Flow::Pause, |it| it.on_trailers(host))
        })
    }

    /// Follows the reply to a callout, and `Host::wake_soon`.
    pub fn on_wake(&mut self, host: &mut impl Host) {
        match (&mut self.memory, &mut self.response) {
            (Some(memory), _) => memory.on_wake(host),
            (None, Some(response)) => response.on_wake(host),
            (None, None) => self.request.on_wake(host),
        }
        flush(&self.case, host);
    }

    /// The stream has ended, in whatever way.
    pub fn close(mut self, host: &mut impl Host) {
        let is_waiting = self.response.as_ref().is_some_and(Response::is_waiting)
            || self.memory.as_ref().is_some_and(|memory| memory.is_waiting());
        self.memory.iter_mut().for_each(|memory| memory.unlock(host));
        // The agent has had what came of an observed response that broke off.
        if let Some(Response::Watch(watch)) = &mut self.response {
            watch.on_end(host);
        }
        let ending = match self.case.is_changed.get() {
            true => "exchanges_changed",
            false if self.has_upstream_ended && !is_waiting => "exchanges_passed",
            false => "exchanges_abandoned",
        };
        self.case.count(ending, 1);
        flush(&self.case, host);
    }
}
