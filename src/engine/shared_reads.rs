//! Live reads that concurrent requests share without giving up freshness.
//!
//! A caller never joins a read that is under way, which might miss a write that finished just before
//! the caller began. It joins the next one. So each key has one read in flight, whatever the load.

use std::{
    collections::HashMap,
    hash::Hash,
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{sync::oneshot, time::timeout};

use crate::client::ApiError;
use crate::sync::lock;

/// A read costs the API server as much as forty reviews cost the guard. So once callers overlap, the
/// next read waits this long for as many to gather again. A caller on its own never waits.
const GATHER: Duration = Duration::from_millis(5);

type Outcome<V> = Result<Arc<V>, ApiError>;
type Read<K, V> = dyn Fn(K) -> BoxFuture<'static, Result<V, ApiError>> + Send + Sync;

pub struct SharedReads<K, V>(Arc<Inner<K, V>>);

struct Inner<K, V> {
    read: Box<Read<K, V>>,
    /// A key is present while its reader task runs.
    queues: Mutex<HashMap<K, Queue<V>>>,
}

struct Queue<V> {
    callers: Vec<oneshot::Sender<Outcome<V>>>,
    /// Dropped, which wakes the reader, when this many callers wait.
    quorum: Option<(usize, oneshot::Sender<()>)>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Send + Sync + 'static> SharedReads<K, V> {
    pub fn new<F>(read: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<V, ApiError>> + Send + 'static,
    {
        Self(Arc::new(Inner { read: Box::new(move |key| Box::pin(read(key))), queues: Mutex::default() }))
    }

    pub async fn get(&self, key: K) -> Outcome<V> {
        self.enqueue(key).await.map_err(|_| ApiError::Transport("shutting down".to_owned()))?
    }

    fn enqueue(&self, key: K) -> oneshot::Receiver<Outcome<V>> {
        let (sender, receiver) = oneshot::channel();
        let mut queues = lock(&self.0.queues);
        let queue = queues.entry(key).or_insert_with_key(|key| {
            // In a task of its own, so that a caller who gives up does not cancel the others' read.
            tokio::spawn(Arc::clone(&self.0).serve(key.clone()));
            Queue { callers: Vec::new(), quorum: None }
        });
        queue.callers.push(sender);
        queue.quorum.take_if(|(count, _)| queue.callers.len() >= *count);
        receiver
    }
}

impl<K: Clone + Eq + Hash, V> Inner<K, V> {
    async fn serve(self: Arc<Self>, key: K) {
        while let Some(batch) = self.next_batch(&key) {
            let outcome = (self.read)(key.clone()).await.map(Arc::new);
            let gathered = self.quorum(&key, batch.len());
            for caller in batch {
                drop(caller.send(outcome.clone()));
            }
            drop(timeout(GATHER, gathered).await);
        }
    }

    /// Ends when as many wait as were just served and are waiting now.
    fn quorum(&self, key: &K, served: usize) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        if let Some(queue) = lock(&self.queues).get_mut(key) {
            queue.quorum = Some((served + queue.callers.len(), sender));
        }
        receiver
    }

    fn next_batch(&self, key: &K) -> Option<Vec<oneshot::Sender<Outcome<V>>>> {
        let mut queues = lock(&self.queues);
        let batch = mem::take(&mut queues.get_mut(key)?.callers);
        if batch.is_empty() {
            queues.remove(key);
            return None;
        }
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::SeqCst},
        time::Duration,
    };

    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn latecomers_share_the_next_read_and_never_the_running_one() {
        let started = AtomicUsize::new(0);
        let reads = SharedReads::new(move |(): ()| {
            let number = started.fetch_add(1, SeqCst) + 1;
            async move {
                sleep(Duration::from_secs(2)).await;
                Ok(number)
            }
        });
        let latecomers = async {
            sleep(Duration::from_secs(1)).await;
            join_all((0..50).map(|_| reads.get(()))).await
        };
        let (first, late) = tokio::join!(reads.get(()), latecomers);
        assert_eq!(*first.unwrap(), 1);
        assert!(late.into_iter().all(|outcome| *outcome.unwrap() == 2));
    }
}
