//! A configuration, checked and compiled once for all exchanges.

use std::cell::RefCell;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::judge::History;
use crate::memory::Keys;
use crate::patterns::Patterns;
use crate::protocol::Protocol;
use crate::room::Room;
use crate::settings::{Settings, SettingsError};

pub struct Guard {
    pub settings: Settings,
    pub(crate) patterns: Patterns,
    /// If any route leads to a memory store.
    pub(crate) keys: Option<Keys>,
    pub(crate) room: Room,
    pub(crate) history: History,
    /// For ids and roll-outs, neither of which is a secret.
    random: RefCell<SmallRng>,
}

impl Guard {
    /// `keys` is the text of the memory keys' variable, and `seed` is random.
    pub fn new(settings: Settings, keys: Option<&str>, seed: u64) -> Result<Self, SettingsError> {
        settings.check()?;
        let keys = settings.protocols().any(Protocol::is_store).then(|| Keys::parse(keys));
        Ok(Self {
            keys: keys.transpose().map_err(|error| SettingsError::new("memory", error))?,
            patterns: Patterns::new(&settings.patterns)?,
            room: Room::new(settings.max_held_bytes),
            history: History::default(),
            random: SmallRng::seed_from_u64(seed).into(),
            settings,
        })
    }

    pub fn has_memory_route(&self) -> bool {
        self.keys.is_some()
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.borrow_mut().random()
    }
}
