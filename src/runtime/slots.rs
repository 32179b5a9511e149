//! Limits how many of a fleet's tenants do some heavy work at once.

use std::time::Duration;

use tokio::{sync::SemaphorePermit, time::timeout};

/// Work that hangs gives up its slot after this long, so that it holds up no other tenant.
pub const SLOT_HELD_FOR: Duration = Duration::from_secs(1);

/// Runs `work` to its end, and holds the slot for no longer than [`SLOT_HELD_FOR`].
pub async fn in_slot<T>(slot: Option<SemaphorePermit<'_>>, mut work: impl Future<Output = T> + Unpin) -> T {
    let early = timeout(SLOT_HELD_FOR, &mut work).await;
    drop(slot);
    if let Ok(outcome) = early { outcome } else { work.await }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::{
        sync::Semaphore,
        time::{Instant, sleep},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_waits_for_a_slot_but_not_for_work_that_hangs() {
        let slots = Semaphore::new(1);
        let began = Instant::now();
        let ends = join_all([300, 60_000, 300].map(async |millis| {
            in_slot(slots.acquire().await.ok(), Box::pin(sleep(Duration::from_millis(millis)))).await;
            began.elapsed().as_millis()
        }));
        assert_eq!(ends.await, [300, 60_300, 1600]);
    }
}
