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
/// It can be short: a replica checks the Lease before every write, and a needless change of holder does no harm.
const LEASE_DURATION: Duration = Duration::from_secs(4);
/// How often a replica that has something to write checks a Lease that another holds.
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
    /// `None` until this replica has held the Lease once. Until then it takes the Lease from anyone.
    is_holder: Option<bool>,
    /// The Lease's resource version, and when this replica first saw it.
    observed: Option<(String, Instant)>,
    /// When the last check began. If it failed, when it ended.
    checked: Option<Instant>,
    renewed: Option<Instant>,
}

impl Election {
    pub fn new(api: Api, namespace: &str, group: &str, clock: Clock, condition: Condition) -> Self {
        // No profile's name has a dot, so this cannot be the name of a reservation's Lease.
        let lease = ObjectRef {
            kind: Kind::Lease,
            namespace: namespace.to_owned(),
            name: format!("{group}.election"),
        };
        let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or_default(), fastrand::u32(..));
        Self { api, lease, identity, clock, condition, state: Mutex::default(), has_resigned: false.into() }
    }

    pub fn lease_name(&self) -> &str {
        &self.lease.name
    }

    /// Stops this replica from writing, as it shuts down. Otherwise it could put back what an uninstall has just
    /// removed.
    pub fn resign(&self) {
        self.has_resigned.store(true, Relaxed);
    }

    /// Takes or renews the Lease if it can, and returns whether this replica may write now.
    ///
    /// If the Lease cannot be read, the last answer stands. With no last answer it is yes, as a fight between
    /// replicas is better than no registration.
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

/// Renews the Lease while this replica holds it. `try_acquire` reports the condition itself.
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
