//! The loop that runs every reconciler. A reconciler does its work once, and this decides when to call it again.

use std::{convert::Infallible, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use futures_util::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Condition, Election, Failure, FailureReason, contest::Contest, election};
use crate::k8s::client::{ApiError, BACKOFF};

/// A burst of triggers within this time leads to one run.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// Ends a run that keeps losing races. Each call within a run has a deadline of its own.
const DEADLINE: Duration = Duration::from_mins(6);

pub trait Reconciler: Send + 'static {
    fn reconcile(&mut self, context: &mut Context) -> impl Future<Output = Outcome> + Send;
}

pub type Outcome = Result<Action, Halt>;

/// What to do after a run that finished its work. A trigger starts another run in any case.
#[derive(Debug, Clone, Copy)]
pub enum Action {
    AwaitChange,
    Requeue(Duration),
}

/// Why a run stopped before it had finished its work.
#[derive(Debug)]
pub enum Halt {
    /// It could not tell whether the work succeeds, so the condition stays as it is.
    Unknown(Action),
    NotLeader,
    /// The object is contested, and may be written again after this time.
    Throttled(Duration),
    Failed(Failure),
}

impl<Error: Into<Failure>> From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

/// What a reconciler has to check before it writes: the election, and any contest.
#[derive(Default)]
pub struct Context {
    election: Option<Arc<Election>>,
    pub contest: Contest,
}

#[derive(Default)]
pub struct Runner {
    condition: Option<Condition>,
    triggers: SelectAll<BoxStream<'static, ()>>,
    context: Context,
}

impl Context {
    pub async fn require_leader(&self) -> Result<(), Halt> {
        match &self.election {
            Some(election) if !election.try_acquire().await => Err(Halt::NotLeader),
            _ => Ok(()),
        }
    }

    /// Replaces an object that is not as wanted, unless another replica leads or it is too soon in a contest.
    /// `write` returns false if it lost a race.
    pub async fn overwrite(
        &mut self,
        overwrite: super::Overwrite<'_>,
        write: impl Future<Output = Result<bool, ApiError>>,
    ) -> Result<bool, Halt> {
        // The contest is checked first, as checking the election costs a call to the API server.
        if let Some(wait) = Box::pin(self.contest.delay(&overwrite)).await {
            return Err(Halt::Throttled(wait));
        }
        if overwrite.takes_the_leader {
            self.require_leader().await?;
        }
        let has_written = write.await?;
        if has_written {
            self.contest.record_write(&overwrite);
        }
        Ok(has_written)
    }
}

impl Runner {
    pub fn reporting(condition: Condition) -> Self {
        Self { condition: Some(condition), ..Self::default() }
    }

    #[must_use]
    pub fn on<T: Send + Sync + 'static>(self, changes: watch::Receiver<T>) -> Self {
        let next =
            |mut changes: watch::Receiver<T>| async { changes.changed().await.ok().map(|()| ((), changes)) };
        self.on_each(stream::unfold(changes, next))
    }

    #[must_use]
    pub fn on_each(mut self, triggers: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.triggers.push(triggers.boxed());
        self
    }

    #[must_use]
    pub fn led_by(mut self, election: &Arc<Election>) -> Self {
        self.context.election = Some(Arc::clone(election));
        self
    }

    pub async fn run(mut self, mut reconciler: impl Reconciler) -> Infallible {
        let mut pauses = BACKOFF.build();
        let mut has_contended = false;
        loop {
            while let Some(Some(())) = self.triggers.next().now_or_never() {}
            // Boxing the run keeps an idle reconciler small. A fleet has thousands.
            let outcome = timeout(DEADLINE, Box::pin(reconciler.reconcile(&mut self.context))).await;
            let outcome = outcome
                .unwrap_or_else(|_| Err(FailureReason::ApiUnavailable.because("it did not finish").into()));
            let is_known = !matches!(outcome, Err(Halt::Unknown(_)));
            // A new replica takes the lead as soon as it knows what to write, so that a rollout's new settings win.
            if is_known && !std::mem::replace(&mut has_contended, true) {
                drop(Box::pin(self.context.require_leader()).await);
            }
            let (rest, failure) = match outcome {
                Ok(Action::AwaitChange) | Err(Halt::Unknown(Action::AwaitChange)) => (Duration::MAX, None),
                Ok(Action::Requeue(rest))
                | Err(Halt::Unknown(Action::Requeue(rest)) | Halt::Throttled(rest)) => (rest, None),
                Err(Halt::NotLeader) => (election::RETRY, None),
                Err(Halt::Failed(failure)) => (pauses.next().unwrap_or(DEADLINE), Some(failure)),
            };
            if failure.is_none() {
                pauses = BACKOFF.build();
            }
            let contested = self.context.contest.refresh_failure();
            let rest = rest.min(self.context.contest.time_until_it_ends().unwrap_or(rest));
            if let Some(condition) = self.condition.as_ref().filter(|_| is_known) {
                condition.set(failure.or(contested));
            }
            sleep(DEBOUNCE).await;
            let mut triggers = (&mut self.triggers).chain(stream::pending());
            drop(timeout(rest.saturating_sub(DEBOUNCE), triggers.next()).await);
        }
    }
}
