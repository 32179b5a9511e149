//! Tasks that start and stop as a group. If one ends, the others are stopped too.

use std::{convert::Infallible, panic::AssertUnwindSafe};

use futures_util::FutureExt;
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

/// A group of tasks. Dropping it stops them.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<()>,
    failure: watch::Sender<Option<String>>,
}

impl Tasks {
    /// Starts a task. Its type says that it never returns, so only a panic can end it.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = Infallible> + Send + 'static) {
        let failure = self.failure.clone();
        let mut others = failure.subscribe();
        let task = AssertUnwindSafe(Box::pin(task)).catch_unwind();
        let supervised = async move {
            tokio::select! {
                _ = others.wait_for(Option::is_some) => return,
                Err(_) = task => {}
            }
            tracing::error!(task = name, "a task ended, so its group stops");
            failure.send_replace(Some(format!("the task \"{name}\" ended")));
        };
        self.running.spawn(supervised.in_current_span());
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    pub async fn failed(&self) -> String {
        drop(self.failure.subscribe().wait_for(Option::is_some).await);
        self.failure().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_panic_is_reported_and_stops_the_rest() {
        let mut tasks = Tasks::default();
        let (held, released) = oneshot::channel::<()>();
        tasks.spawn("steady", async move {
            let _held = held;
            pending().await
        });
        assert_eq!(tasks.failure(), None);
        tasks.spawn("shaky", async { panic!("a bug") });
        assert_eq!(tasks.failed().await, "the task \"shaky\" ended");
        assert!(released.await.is_err());
    }
}
