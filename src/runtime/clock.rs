//! The time, in a form that tests can run ahead.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    started: Instant,
    time_at_start: Timestamp,
    /// A simulated clock follows tokio's, and has been stepped by this many seconds.
    steps: Option<&'static AtomicI64>,
}

impl Clock {
    pub fn system() -> Self {
        Self { started: Instant::now(), time_at_start: Timestamp::now(), steps: None }
    }

    #[cfg(test)]
    pub fn simulated(now: Timestamp) -> Self {
        Self { started: Instant::now(), time_at_start: now, steps: Some(Box::leak(Box::default())) }
    }

    #[cfg(test)]
    pub fn step(self, seconds: i64) {
        self.steps.unwrap().fetch_add(seconds, Relaxed);
    }

    pub fn now(self) -> Timestamp {
        self.steps.map_or_else(Timestamp::now, |steps| {
            self.steady() + SignedDuration::from_secs(steps.load(Relaxed))
        })
    }

    /// This is the time as it would be, had the clock not been stepped since the start.
    pub fn steady(self) -> Timestamp {
        self.time_at_start + self.uptime()
    }

    /// Never jumps.
    pub fn uptime(self) -> Duration {
        self.started.elapsed()
    }
}
