//! A cap on the bytes that all of a filter's exchanges hold together.

use std::cell::Cell;
use std::rc::Rc;

use crate::failure::{Failure, SMALL_BYTES};

pub struct Room {
    used: Rc<Cell<usize>>,
    limit: usize,
}

impl Room {
    pub fn new(limit: usize) -> Self {
        Self { used: Rc::default(), limit }
    }

    /// What is only observed may fill half of the room, so that it can't crowd out the rest.
    pub fn hold(&self, is_enforced: bool) -> Hold {
        let limit = if is_enforced { self.limit } else { self.limit / 2 };
        Hold { used: Rc::clone(&self.used), limit, bytes: 0, spares_small: is_enforced }
    }
}

/// A share of the room, which is given back when this is dropped.
pub struct Hold {
    used: Rc<Cell<usize>>,
    limit: usize,
    bytes: usize,
    spares_small: bool,
}

impl Hold {
    /// Large results leave the last quarter to small ones.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Failure> {
        let used = self.used.get() - self.bytes + bytes;
        let spared = if self.spares_small && bytes > SMALL_BYTES { self.limit / 4 } else { 0 };
        if bytes > self.bytes && used > self.limit - spared {
            return Err(Failure::FilterFull { limit: self.limit });
        }
        self.used.set(used);
        self.bytes = bytes;
        Ok(())
    }

    pub fn release(&mut self) {
        let _ = self.resize(0);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_results_find_room_when_large_ones_do_not() {
        let room = Room::new(4 << 20);
        let mut first = room.hold(true);
        first.resize(3 << 20).unwrap();
        assert!(room.hold(true).resize(SMALL_BYTES + 1).is_err());
        assert!(room.hold(false).resize(1).is_err());
        assert!(room.hold(true).resize(SMALL_BYTES).is_ok());
        drop(first);
        assert_eq!(room.used.get(), 0);
    }
}
