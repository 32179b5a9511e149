//! Which replica writes the registration and the record, so that old and new settings do not fight.
//!
//! A replica takes the Lease when it starts, so a rollout's settings are in force by the time that
//! its first Pod is ready. Later it takes it only from a holder that has stopped renewing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::{Action, Clock, CompareAndSwap, Condition, Context, Outcome, Reconciler};
use crate::k8s::{
    client::{Api, ApiError},
    object::{Kind, Lease, Object, ObjectRef},
};

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Short, as every write is preceded by a look at the Lease, and a needless change of holder harms nothing.
const LEASE_DURATION: Duration = Duration::from_secs(4);
/// How often a replica that has something to write looks at another's Lease.
pub const RETRY: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(2);

pub struct Election {
    api: Api,
    lease: ObjectRef,
    identity: String,
    clock: Clock,
    condition: Condition,
    state: Mutex<ElectionState>,
    has_resigned: AtomicBool,
}

#[derive(Default)]
struct ElectionState {
    /// `None` until it has first held the Lease.
    is_holder: Option<bool>,
    /// The Lease's version, and since when it has been that.
    observed: Option<(String, Instant)>,
    /// When the last look began, or if it failed, ended.
    checked: Option<Instant>,
    renewed: Option<Instant>,
}

impl Election {
    pub fn new(api: Api, namespace: &str, group: &str, clock: Clock, condition: Condition) -> Self {
        // No profile's name has a dot, so this is no reservation's.
        let lease = ObjectRef {
            kind: Kind::Lease,
            namespace: namespace.to_owned(),
            name: format!("{group}.election"),
        };
        let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or_default(), fastrand::u32(..));
        Self { api, lease, identity, clock, condition, state: Mutex::default(), has_resigned: false.into() }
    }

    /// A replica that is shutting down leaves the writing to the others, or to an uninstall.
    pub fn resign(&self) {
        self.has_resigned.store(true, Relaxed);
    }

    /// Whether this replica may write now. Without a usable Lease things stay as they were, and one
    /// that has never seen it writes: a fight is better than no registration.
    pub async fn try_acquire(&self) -> bool {
        if self.has_resigned.load(Relaxed) {
            return false;
        }
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        let reuse_for = if state.is_holder == Some(false) { RETRY / 2 } else { Duration::ZERO };
        if state.checked.is_none_or(|checked| checked + reuse_for <= asked) {
            state.checked = Some(Instant::now());
            let outcome = Box::pin(self.contend(&mut state)).await;
            if outcome.is_err() {
                state.checked = Some(Instant::now());
            }
            self.condition.note(&outcome);
        }
        state.is_holder.unwrap_or(true)
    }

    async fn contend(&self, state: &mut ElectionState) -> Result<(), ApiError> {
        let mut swap = CompareAndSwap::new(self.api.clone(), self.lease.clone(), Instant::now() + DEADLINE);
        loop {
            let stored = swap.read().await?.map(|lease: Object<_>| Lease::from(lease));
            let holder = stored.map(|lease| lease.spec.holder_identity).unwrap_or_default();
            let version = swap.version.clone().unwrap_or_default();
            state.observed.take_if(|(known, _)| *known != version);
            let (_, since) = state.observed.get_or_insert_with(|| (version, Instant::now()));
            let is_mine = holder == self.identity;
            if is_mine && state.renewed.is_some_and(|then| then.elapsed() < RENEW_EVERY / 2) {
                return Ok(());
            }
            if !is_mine && !holder.is_empty() && since.elapsed() < LEASE_DURATION && state.is_holder.is_some()
            {
                state.is_holder = Some(false);
                return Ok(());
            }
            let spec = json!({
                "holderIdentity": self.identity,
                "leaseDurationSeconds": LEASE_DURATION.as_secs(),
                "renewTime": format!("{:.6}", self.clock.now()),
            });
            if swap.write(json!({"spec": spec})).await? {
                if !is_mine {
                    tracing::info!(identity = self.identity, "this replica now does the writing");
                }
                (state.is_holder, state.renewed) = (Some(true), Some(Instant::now()));
                return Ok(());
            }
        }
    }
}

/// This renews the Lease. `try_acquire` sets the condition, as others call it too.
impl Reconciler for Arc<Election> {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let has_begun = {
            let state = self.state.lock().await;
            state.checked.is_some() && state.is_holder != Some(false)
        };
        if has_begun || self.condition.is_failing() {
            self.try_acquire().await;
        }
        Ok(Action::Requeue(RENEW_EVERY))
    }
}
