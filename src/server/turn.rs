//! Lets a connection finish a request that has already arrived, before the next connection has its turn.
//!
//! hyper hands a body over one chunk at a time, and wakes its own task for the next. tokio then puts that task at
//! the back of the queue. So under load, every connection would hold the buffers of a half-read body at once.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// Enough for a review of a CRD, and few enough that a huge body does not hold up other connections.
const POLLS_PER_TURN: usize = 8;

/// A waker that notes each wake-up, and passes it on to the task if that is waiting.
#[derive(Default)]
struct Relay {
    was_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Awaits `future`, but polls it again at once if it was woken while being polled.
pub async fn in_long_turns<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let relay = Arc::new(Relay::default());
    let waker = Waker::from(Arc::clone(&relay));
    poll_fn(|task| {
        for _ in 0..POLLS_PER_TURN {
            // The task is running, so a wake-up need not queue it again.
            drop(relay.task.take());
            relay.was_woken.store(false, SeqCst);
            let outcome = future.as_mut().poll(&mut Context::from_waker(&waker));
            relay.task.register(task.waker());
            if outcome.is_ready() || !relay.was_woken.load(SeqCst) {
                return outcome;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use super::*;

    #[test]
    fn a_turn_lasts_while_the_future_wakes_itself_but_not_for_ever() {
        // Gives the number of polls in the first turn, and whether the task is woken for another.
        let first_turn = |wakes: usize| {
            let polls = Cell::new(0);
            let future = poll_fn(|context| {
                if polls.replace(polls.get() + 1) < wakes {
                    context.waker().wake_by_ref();
                }
                Poll::<()>::Pending
            });
            let task = Arc::new(Relay::default());
            let waker = Waker::from(Arc::clone(&task));
            assert!(pin!(in_long_turns(future)).poll(&mut Context::from_waker(&waker)).is_pending());
            (polls.get(), task.was_woken.load(SeqCst))
        };
        assert_eq!(first_turn(0), (1, false));
        assert_eq!(first_turn(2), (3, false));
        assert_eq!(first_turn(usize::MAX), (POLLS_PER_TURN, true));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn no_wake_up_from_another_thread_is_lost() {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (1..=10_000_u64).try_for_each(|number| sender.blocking_send(number)));
        let sum = tokio::spawn(in_long_turns(async move {
            let mut sum = 0;
            while let Some(number) = receiver.recv().await {
                sum += number;
            }
            sum
        }));
        assert_eq!(tokio::time::timeout(Duration::from_mins(1), sum).await.unwrap().unwrap(), 50_005_000);
    }
}
