//! The time, in a form that tests can run ahead.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    started: Instant,
    /// What the time was at the start, if it follows tokio's clock and not the system's.
    simulated: Option<Timestamp>,
}

impl Clock {
    pub fn system() -> Self {
        Self { started: Instant::now(), simulated: None }
    }

    #[cfg(test)]
    pub fn simulated(now: Timestamp) -> Self {
        Self { started: Instant::now(), simulated: Some(now) }
    }

    pub fn now(self) -> Timestamp {
        self.simulated.map_or_else(Timestamp::now, |start| start + self.uptime())
    }

    /// Never jumps.
    pub fn uptime(self) -> Duration {
        self.started.elapsed()
    }
}
