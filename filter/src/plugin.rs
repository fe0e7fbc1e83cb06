//! What the streams of one configuration share: sessions, callouts, counters and a timer.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use toolgate_core::errands::{Reply, Slot};
use toolgate_core::exchange::{Background, Job, Session, counters};
use toolgate_core::guard::Guard;

use crate::envoy::Envoy;

struct Pending {
    slot: Slot,
    /// Whom to wake. `None` is the background.
    stream: Option<u32>,
}

pub struct Plugin {
    pub guard: Rc<Guard>,
    pub authorization: Option<String>,
    pub background: Background,
    /// Each with what is to be added at the next tick, which saves calls into Envoy under load.
    counters: RefCell<BTreeMap<String, (u32, usize)>>,
    /// By context id. A session is taken out while it runs.
    sessions: RefCell<BTreeMap<u32, Box<Session>>>,
    /// By token.
    callouts: RefCell<BTreeMap<u32, Pending>>,
    /// The streams to wake at the next tick.
    sleepers: RefCell<BTreeSet<u32>>,
    is_ticking: Cell<bool>,
}

impl Plugin {
    pub fn new(guard: Guard, token: Option<String>) -> Self {
        let plugin = Self {
            guard: Rc::new(guard),
            authorization: token.map(|token| format!("Bearer {}", token.trim())),
            background: Background::default(),
            counters: RefCell::default(),
            sessions: RefCell::default(),
            callouts: RefCell::default(),
            sleepers: RefCell::default(),
            is_ticking: Cell::new(false),
        };
        counters().iter().for_each(|name| plugin.count(name, 0));
        plugin
    }

    pub fn count(&self, name: &str, amount: usize) {
        let mut counters = self.counters.borrow_mut();
        if !counters.contains_key(name)
            && let Ok(id) =
                hostcalls::define_metric(MetricType::Counter, &format!("toolgate_{name}"))
        {
            counters.insert(name.into(), (id, 0));
        }
        if let Some((_, unsent)) = counters.get_mut(name).filter(|_| amount > 0) {
            *unsent += amount;
            self.tick_soon();
        }
    }

    pub fn send_counts(&self) {
        for (id, unsent) in self.counters.borrow_mut().values_mut().filter(|it| it.1 > 0) {
            let _ = hostcalls::increment_metric(*id, mem::take(unsent) as i64);
        }
    }

    pub fn keep(&self, id: u32, session: Box<Session>) {
        self.sessions.borrow_mut().insert(id, session);
    }

    /// `None` if the stream has gone.
    pub fn drive<T>(
        &self,
        id: u32,
        event: impl FnOnce(&mut Session, &mut Envoy) -> T,
    ) -> Option<T> {
        let mut session = self.sessions.borrow_mut().remove(&id)?;
        let outcome = event(&mut session, &mut Envoy { plugin: self, stream: Some(id) });
        self.keep(id, session);
        Some(outcome)
    }

    pub fn close(&self, id: u32) {
        // The SDK drops the replies to a stream that has gone.
        self.callouts.borrow_mut().retain(|_, pending| pending.stream != Some(id));
        let Some(session) = self.sessions.borrow_mut().remove(&id) else { return };
        session.close(&mut Envoy { plugin: self, stream: Some(id) });
    }

    pub fn expect_reply(&self, token: u32, slot: Slot, stream: Option<u32>) {
        self.callouts.borrow_mut().insert(token, Pending { slot, stream });
    }

    /// `running` is the stream to which the SDK gave the reply, if it wasn't the root.
    pub fn on_reply(&self, token: u32, reply: Reply, running: Option<u32>) {
        let Some(Pending { slot, stream }) = self.callouts.borrow_mut().remove(&token) else {
            return;
        };
        slot.fill(reply);
        match stream {
            Some(id) if stream == running => {
                self.drive(id, |session, envoy| session.on_wake(envoy));
            }
            Some(id) => self.wake(id),
            None => self.run_background(),
        }
    }

    fn wake(&self, id: u32) {
        // The SDK panics on a context that has gone.
        let is_open = self.sessions.borrow().contains_key(&id);
        if is_open && hostcalls::set_effective_context(id).is_ok() {
            self.drive(id, |session, envoy| session.on_wake(envoy));
        }
    }

    fn run_background(&self) {
        self.background.run(&mut Envoy { plugin: self, stream: None });
    }

    /// A stream's job starts from the timer, so that the replies to its callouts go to the root.
    pub fn detach(&self, job: Job, is_from_stream: bool) {
        self.background.add(job);
        if is_from_stream {
            self.tick_soon();
        }
    }

    pub fn wake_soon(&self, id: u32) {
        self.sleepers.borrow_mut().insert(id);
        self.tick_soon();
    }

    fn tick_soon(&self) {
        // Setting the period restarts the timer, so a busy filter would never tick.
        if !self.is_ticking.replace(true) {
            let _ = hostcalls::set_tick_period(Duration::from_millis(1));
        }
    }

    pub fn on_tick(&self) {
        self.is_ticking.set(false);
        let _ = hostcalls::set_tick_period(Duration::ZERO);
        self.run_background();
        self.sleepers.take().into_iter().for_each(|id| self.wake(id));
        self.send_counts();
    }
}
