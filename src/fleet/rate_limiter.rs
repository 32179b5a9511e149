//! One tenant's share of the guard, so that a flood from it slows no other.

use std::{sync::Mutex, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use crate::sync::lock;

/// 100 reviews a second, after a burst of 200.
const SPACING: Duration = Duration::from_millis(10);
const BURST: Duration = Duration::from_secs(2);
const LONGEST_QUEUE: Duration = Duration::from_secs(2);
const AT_ONCE: u32 = 8;

pub struct RateLimiter {
    /// When the reviews so far would all have had their turn, had there been no burst.
    booked_until: Mutex<Instant>,
    slots: Semaphore,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self { booked_until: Mutex::new(Instant::now()), slots: Semaphore::new(AT_ONCE as usize) }
    }
}

impl RateLimiter {
    /// Waits for a review's turn. `None` if too many are waiting. A large one goes alone.
    pub async fn turn(&self, is_large: bool) -> Option<SemaphorePermit<'_>> {
        let (now, cost) = (Instant::now(), if is_large { AT_ONCE } else { 1 });
        let wait = {
            let mut booked_until = lock(&self.booked_until);
            let wait = booked_until.saturating_duration_since(now).saturating_sub(BURST);
            if wait > LONGEST_QUEUE {
                return None;
            }
            *booked_until = (*booked_until).max(now) + SPACING * cost;
            wait
        };
        if !wait.is_zero() {
            sleep_until(now + wait).await;
        }
        self.slots.acquire_many(cost).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_the_next_are_spaced_and_the_rest_refused() {
        let (rate_limiter, began) = (RateLimiter::default(), Instant::now());
        let waits =
            join_all((0..1000).map(async |_| rate_limiter.turn(false).await.map(|_| began.elapsed()))).await;
        let count = |wanted: fn(&Option<Duration>) -> bool| waits.iter().filter(|each| wanted(each)).count();
        assert_eq!((count(|each| *each == Some(Duration::ZERO)), count(Option::is_none)), (201, 599));
    }
}
