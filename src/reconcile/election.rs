//! Which replica writes the registration and the record, so that old and new settings do not fight.
//!
//! A replica takes the Lease when it starts, so a rollout's settings are in force by the time that
//! its first Pod is ready. Later it takes it only from a holder that has stopped renewing.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::Condition;
use crate::{
    client::{Api, ApiError, Cause},
    clock::Clock,
    object::{Kind, ObjectRef},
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
    state: Mutex<State>,
    has_resigned: AtomicBool,
}

#[derive(Default)]
struct State {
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
    pub async fn is_leader(&self) -> bool {
        if self.has_resigned.load(Relaxed) {
            return false;
        }
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        let reuse_for = if state.is_holder == Some(false) { RETRY / 2 } else { Duration::ZERO };
        if state.checked.is_none_or(|checked| checked + reuse_for <= asked) {
            state.checked = Some(Instant::now());
            let outcome = timeout(DEADLINE, self.contend(&mut state)).await;
            let outcome =
                outcome.unwrap_or_else(|_| Err(Cause::Timeout(DEADLINE).during("take", &self.lease)));
            if outcome.is_err() {
                state.checked = Some(Instant::now());
            }
            self.condition.note(&outcome);
        }
        state.is_holder.unwrap_or(true)
    }

    pub async fn renew(self: Arc<Self>) -> Infallible {
        loop {
            sleep(RENEW_EVERY).await;
            let has_begun = {
                let state = self.state.lock().await;
                state.checked.is_some() && state.is_holder != Some(false)
            };
            if has_begun || self.condition.is_failing() {
                self.is_leader().await;
            }
        }
    }

    async fn contend(&self, state: &mut State) -> Result<(), ApiError> {
        loop {
            let Some(Lease { metadata, spec }) = self.api.get(&self.lease).await? else {
                self.api.ensure_exists(&self.lease).await?;
                continue;
            };
            let version = metadata.resource_version.unwrap_or_default();
            let holder = spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
            state.observed.take_if(|(known, _)| *known != version);
            let (_, since) = state.observed.get_or_insert_with(|| (version.clone(), Instant::now()));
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
            if self.api.swap(&self.lease, &version, json!({"spec": spec})).await? {
                if !is_mine {
                    tracing::info!(identity = self.identity, "this replica now does the writing");
                }
                (state.is_holder, state.renewed) = (Some(true), Some(Instant::now()));
                return Ok(());
            }
        }
    }
}
