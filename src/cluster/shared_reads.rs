//! Lets concurrent requests share one read from the API server, without getting stale data.
//!
//! A caller never joins a read that is under way, since that might miss a write which finished just before the
//! caller arrived. It joins the next one. So each key has one read in flight, whatever the load.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::OnceCell;

use crate::sync::lock;

pub struct SharedReads<K, V>(Mutex<HashMap<K, Weak<Queue<V>>>>);

/// The callers who wait for one key. It is dropped with the last of them.
struct Queue<V> {
    /// Will hold the result of the next read.
    next: Mutex<Arc<OnceCell<V>>>,
    reading: tokio::sync::Mutex<()>,
}

impl<K, V> Default for SharedReads<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> SharedReads<K, V> {
    /// Runs one caller's `read` for all who wait. If that caller is cancelled, another's `read` takes over.
    pub async fn get(&self, key: &K, read: impl Future<Output = V>) -> V {
        let queue = self.queue(key);
        let outcome = Arc::clone(&lock(&queue.next));
        let lead = async || {
            let _reading = queue.reading.lock().await;
            // Lets the callers of the last read join this one, if they ask again at once.
            tokio::task::yield_now().await;
            *lock(&queue.next) = Arc::default();
            Box::pin(read).await
        };
        outcome.get_or_init(lead).await.clone()
    }

    fn queue(&self, key: &K) -> Arc<Queue<V>> {
        let mut queues = lock(&self.0);
        queues.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Queue { next: Mutex::default(), reading: tokio::sync::Mutex::new(()) });
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(key.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::SeqCst},
        time::Duration,
    };

    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn numbered(started: &AtomicUsize) -> usize {
        let number = started.fetch_add(1, SeqCst) + 1;
        sleep(2 * SECOND).await;
        number
    }

    #[tokio::test(start_paused = true)]
    async fn latecomers_share_the_next_read_and_never_the_running_one() {
        let reads = SharedReads::default();
        let started = AtomicUsize::new(0);
        let get = || reads.get(&(), numbered(&started));
        let latecomers = async {
            sleep(SECOND).await;
            join_all((0..50).map(|_| get())).await
        };
        assert_eq!(tokio::join!(get(), latecomers), (1, vec![2; 50]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_does_not_fail_the_others() {
        let reads = SharedReads::default();
        let started = AtomicUsize::new(0);
        let get = || reads.get(&(), numbered(&started));
        let (impatient, patient) = tokio::join!(biased; timeout(SECOND, get()), get());
        assert!(impatient.is_err() && patient == 2);
    }
}
