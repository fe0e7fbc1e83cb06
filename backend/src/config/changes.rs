//! Notices that files have changed. It reads them again and again, which works for every way of
//! saving or mounting them.

use std::time::Duration;

use anyhow::Result;

const PERIOD: Duration = Duration::from_millis(250);

pub struct Changes<T, Read> {
    read: Read,
    /// What was last acted on, or complained of.
    known: Result<T, String>,
}

impl<T: Clone + PartialEq, Read: Fn() -> Result<T>> Changes<T, Read> {
    pub fn new(known: T, read: Read) -> Self {
        Self { read, known: Ok(known) }
    }

    /// The next value that reads the same twice running, since a file may be half written.
    pub async fn next(&mut self) -> T {
        let mut last = self.known.clone();
        loop {
            tokio::time::sleep(PERIOD).await;
            let seen = (self.read)().map_err(|error| format!("{error:#}"));
            if seen == last && seen != self.known {
                self.known = seen.clone();
                match seen.clone() {
                    Ok(value) => return value,
                    Err(error) => tracing::error!("a change was not applied: {error}"),
                }
            }
            last = seen;
        }
    }
}
