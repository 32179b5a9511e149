//! The time, in a form that tests can move forward.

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
    /// Only in tests: the seconds by which the wall clock has been stepped. The clock then follows tokio's.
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

    /// The time at the start plus the uptime. It ignores later steps of the wall clock.
    pub fn steady(self) -> Timestamp {
        self.steady_at(self.uptime())
    }

    /// What [`Self::steady`] shows at that uptime.
    pub fn steady_at(self, uptime: Duration) -> Timestamp {
        self.time_at_start + uptime
    }

    /// The time since the start. It never jumps.
    pub fn uptime(self) -> Duration {
        self.started.elapsed()
    }
}
