//! One tenant's share of the guard's work, so that a storm in it slows no other.
//!
//! Every review is judged, as one that is turned away would fail open or block an owner. A tenant that is
//! past its share gets its answers later, which slows the writers that wait for them.

use std::{future::poll_fn, pin::pin, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use crate::k8s::client::RateLimiter;

/// A tenant may keep a thread busy for one part in this many, so a tenth of the time.
const PARTS: u32 = 10;
/// An estimate of what each review costs outside the handler, in TLS and HTTP.
const OVERHEAD: Duration = Duration::from_micros(100);
const BURST: Duration = Duration::from_secs(1);
const BODIES_AT_ONCE: u32 = 8;
/// The connections that each tenant adds to the limit. An API server keeps a few for each webhook, and a tenant may
/// have several.
pub const CONNECTIONS: usize = 16;

/// A class of reviews with a budget of its own, so that a storm of other requests delays no installation.
#[derive(Clone, Copy)]
pub enum Lane {
    Installations,
    Others,
}

pub struct Share {
    lanes: [RateLimiter; 2],
    bodies: Semaphore,
    connections: Semaphore,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            lanes: [BURST; 2].map(RateLimiter::with_burst),
            bodies: Semaphore::new(BODIES_AT_ONCE as usize),
            connections: Semaphore::new(CONNECTIONS),
        }
    }
}

impl Share {
    /// `None` if the tenant's other reviews already keep its share of the connections busy.
    pub fn connection(&self) -> Option<SemaphorePermit<'_>> {
        self.connections.try_acquire().ok()
    }

    /// Waits until a body may be read. A large body is read alone.
    pub async fn room_for_body(&self, is_large: bool) -> Option<SemaphorePermit<'_>> {
        self.bodies.acquire_many(if is_large { BODIES_AT_ONCE } else { 1 }).await.ok()
    }

    /// Charges `busy` to the lane's budget, and waits if that is overdrawn, for at most `longest`.
    pub async fn pay(&self, lane: Lane, busy: Duration, longest: Duration) {
        let wait = self.lanes[lane as usize].book((busy + OVERHEAD) * PARTS, longest).min(longest);
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }
}

/// Runs `work`, and adds to `busy` the time for which it used a thread. Its waits do not count.
pub async fn metered<T>(busy: &mut Duration, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let began = Instant::now();
        let progress = work.as_mut().poll(context);
        *busy += began.elapsed();
        progress
    })
    .await
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_storm_is_slowed_within_a_bound_and_delays_no_installation() {
        let share = Share::default();
        let began = Instant::now();
        let longest = Duration::from_secs(2);
        let lanes = [Lane::Others; 1000].into_iter().chain([Lane::Installations]);
        let waits = join_all(lanes.map(async |lane| {
            share.pay(lane, Duration::from_micros(900), longest).await;
            began.elapsed().as_millis()
        }))
        .await;
        assert_eq!([100, 200, 999, 1000].map(|position| waits[position]), [0, 1000, 2000, 0]);
    }
}
