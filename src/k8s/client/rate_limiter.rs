//! A rate limiter that allows a burst, and then spreads work out in time.

use std::{sync::Mutex, time::Duration};

use tokio::time::{Instant, sleep};

use crate::sync::lock;

pub struct RateLimiter {
    burst: Duration,
    /// When the work booked so far would end, if all of it had been spread out.
    booked_until: Mutex<Instant>,
    queue: tokio::sync::Mutex<()>,
}

impl RateLimiter {
    pub fn with_burst(burst: Duration) -> Self {
        Self { burst, booked_until: Mutex::new(Instant::now()), queue: tokio::sync::Mutex::default() }
    }

    /// Returns how long the caller has to wait. It books `cost` only if that wait is at most `longest`.
    pub fn book(&self, cost: Duration, longest: Duration) -> Duration {
        let now = Instant::now();
        let mut booked_until = lock(&self.booked_until);
        let wait = booked_until.saturating_duration_since(now).saturating_sub(self.burst);
        if wait <= longest {
            *booked_until = (*booked_until).max(now) + cost;
        }
        wait
    }

    /// Waits until `cost` can be booked, first come first served. A caller that gives up has booked nothing.
    pub async fn acquire(&self, cost: Duration) {
        let _first = self.queue.lock().await;
        while let wait = self.book(cost, Duration::ZERO)
            && !wait.is_zero()
        {
            sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_the_rest_is_spaced_and_giving_up_costs_nothing() {
        let second = Duration::from_secs(1);
        let began = Instant::now();
        let rate_limiter = RateLimiter::with_burst(2 * second);
        let call = async |_| {
            timeout(second * 9 / 2, rate_limiter.acquire(second))
                .await
                .ok()
                .map(|()| began.elapsed().as_secs())
        };
        let served: Vec<_> = join_all((0..100).map(call)).await.into_iter().flatten().collect();
        assert_eq!(served, [0, 0, 0, 1, 2, 3, 4]);
        assert_eq!(call(0).await, Some(5));
    }
}
