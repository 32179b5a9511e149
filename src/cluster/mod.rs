//! One cluster: what the guard knows of it, how it judges its requests, and what it keeps up there.

mod cache;
mod duplicates;
mod events;
mod fence;
mod judge;
mod live_reads;
mod outcomes;
mod record;
mod registration;
mod report;
mod reservation;
mod shared_reads;
pub mod shared_state;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

pub use self::{
    cache::{ProfileCache, Snapshot},
    judge::{Judgement, Undecided},
    registration::OwnRegistration,
};
use self::{
    events::Events,
    fence::learning,
    live_reads::FreshReads,
    registration::{RegistrationStatus, probe::Reachability, token::PathToken},
    shared_state::SharedState,
};
use crate::{
    config::{Exemptions, Mode, Profile},
    k8s::{client::Api, object::Meta},
    runtime::{Action, Clock, Conditions, Duty, Election, Failure, FailureReason, Halt, Runner, Tasks},
    telemetry::counters::Counters,
    webhook::{registration::FailurePolicy, review::Review},
};

#[derive(Clone)]
pub struct Settings {
    pub profiles: Vec<Arc<Profile>>,
    pub exemptions: Exemptions,
    pub mode: Mode,
    pub failure_policy: FailurePolicy,
    /// `None` leaves the registration to someone else.
    pub registration: Option<OwnRegistration>,
}

/// What an engine has from the process that runs it.
#[derive(Clone)]
pub struct Host {
    /// Where the replicas keep the state that they share. It need not be the guarded cluster.
    pub api: Api,
    pub namespace: String,
    pub clock: Clock,
    pub counters: Counters,
    /// Starts the names of the Leases that hold an engine's shared state.
    pub state_prefix: String,
    pub election: Arc<Election>,
    /// These are the whole process's.
    pub conditions: Conditions,
    /// The guarded cluster is a tenant, which may neither see nor burden the cluster behind `api`.
    pub is_apart: bool,
}

impl Host {
    /// Replicas of the same `group` take turns at writing.
    pub fn new(api: Api, namespace: String, group: &str, clock: Clock, tasks: &mut Tasks) -> Self {
        let conditions = Conditions::default();
        let election =
            Arc::new(Election::new(api.clone(), &namespace, group, clock, conditions.of(Duty::Election, "")));
        tasks.spawn("election", Runner::default().run(Arc::clone(&election)));
        Self {
            api,
            namespace,
            clock,
            counters: Counters::default(),
            state_prefix: "node-readiness-guard-".to_owned(),
            election,
            conditions,
            is_apart: false,
        }
    }

    pub fn for_tenant(&self, state_prefix: String) -> Self {
        Self { api: self.api.rate_limited(), state_prefix, is_apart: true, ..self.clone() }
    }

    /// Gives as much of a failure as the guarded cluster's users may read.
    pub fn disclose(&self, failure: impl Into<Failure>) -> String {
        let Failure { reason, cause } = failure.into();
        if self.is_apart { reason.code().to_owned() } else { cause }
    }
}

/// Dropping it stops its tasks.
pub struct Engine {
    cluster: Arc<Cluster>,
    token: Option<Arc<PathToken>>,
    tasks: Tasks,
}

/// What an engine's tasks and reviews share.
pub struct Cluster {
    pub api: Api,
    pub host: Host,
    pub settings: Settings,
    pub caches: Vec<Arc<ProfileCache>>,
    pub fresh: FreshReads,
    pub state: SharedState,
    pub events: Events,
    pub conditions: Conditions,
    pub registration: watch::Sender<RegistrationStatus>,
    pub reachability: watch::Sender<Reachability>,
    pub changed: watch::Sender<()>,
    relist_bindings: Notify,
}

impl Cluster {
    /// Fires at once, and then whenever a list ends, a CRD or a controller changes, or someone starts to lead.
    pub fn changes(&self) -> watch::Receiver<()> {
        let mut changes = self.changed.subscribe();
        changes.mark_changed();
        changes
    }

    /// A stale cache counts as a failing watch.
    fn own_conditions(&self) -> BTreeMap<Duty, Option<Failure>> {
        let mut conditions = self.conditions.by_duty();
        let stale = self.caches.iter().find_map(|cache| cache.interruption());
        conditions.extend(stale.map(|error| (Duty::Watch, Some(error.into()))));
        conditions
    }

    /// Returns what it was before.
    pub fn set_reachability(&self, now: Reachability) -> Reachability {
        let mut before = now;
        self.reachability.send_if_modified(|known| {
            before = std::mem::replace(known, now);
            before != now
        });
        before
    }

    /// Before the first lists a reconciler would take what is missing from the cache for absent.
    pub fn require_synced(&self) -> Result<(), Halt> {
        let is_synced = self.caches.iter().all(|cache| cache.has_listed());
        is_synced.then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }

    /// The registration depends on what is confirmed and on the owner's roles, and must not flap at each start.
    pub fn require_evidence_read(&self) -> Result<(), Halt> {
        let is_read = self.caches.iter().all(|cache| {
            let condition = self.conditions.of(Duty::Fence, &cache.profile.name);
            let is_outage = condition.failure().is_some_and(|it| it.reason == FailureReason::ApiUnavailable);
            cache.index().fence.knows_stored_state() || (condition.is_known() && !is_outage)
        });
        (is_read && self.has_tried_bindings()).then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }
}

impl Engine {
    pub fn start(api: Api, host: Host, settings: Settings) -> Self {
        let (mut tasks, changed) = (Tasks::default(), watch::Sender::new(()));
        let cluster = Arc::new(Cluster {
            caches: cache::start(&api, &settings.profiles, host.clock, &changed, &mut tasks),
            fresh: FreshReads::new(api.clone()),
            state: SharedState::new(&host),
            events: Events::start(api.clone(), host.clock, &mut tasks),
            conditions: Conditions::default(),
            registration: watch::Sender::default(),
            reachability: watch::Sender::default(),
            relist_bindings: Notify::new(),
            changed,
            api,
            host,
            settings,
        });
        cache::bindings::start(&cluster, &mut tasks);
        for cache in &cluster.caches {
            cache::namespaces::start(&cluster, cache, &mut tasks);
            duplicates::start(&cluster, cache, &mut tasks);
            fence::start(&cluster, cache, &mut tasks);
            if cluster.settings.mode == Mode::Deny {
                reservation::reconciler::start(&cluster, cache, &mut tasks);
                record::start(&cluster, cache, &mut tasks);
            }
        }
        let own = cluster.settings.registration.clone();
        let token = own.and_then(|own| registration::start(&cluster, own, &mut tasks));
        Self { cluster, token, tasks }
    }

    /// Takes in the shared state as it was read earlier. `stored` gives the Lease of that name.
    pub fn absorb(&self, stored: impl Fn(&str) -> Option<Meta>) {
        for cache in &self.cluster.caches {
            if let Some(lease) = stored(&self.cluster.state.lease(&cache.profile).name) {
                learning::absorb(&self.cluster, cache, &lease);
            }
        }
    }

    /// Whether a review with this after `/validate/` may change the guard's state. `token` is empty on the plain path.
    pub async fn accepts_token(&self, token: &str) -> bool {
        match &self.token {
            Some(own) => own.accepts(token).await,
            None => true,
        }
    }

    /// Judges, logs and counts. An error leaves the decision to the webhook's `failurePolicy`.
    pub async fn review(&self, review: &Review, deadline: Instant) -> Result<Judgement<'_>, Undecided> {
        let judged = match self.tasks.failure() {
            Some(cause) => Err(Undecided::Stopped(cause)),
            None => timeout_at(deadline, self.cluster.judge(review, deadline))
                .await
                .unwrap_or(Err(Undecided::Deadline)),
        };
        match &judged {
            Ok(judgement) => outcomes::verdict(&self.cluster, review, judgement),
            Err(cause) => outcomes::undecided(&self.cluster, review, cause),
        }
        judged.map_err(|cause| match cause {
            Undecided::Api(error) => Undecided::Unobtainable(self.cluster.host.disclose(error)),
            Undecided::Stopped(cause) => {
                Undecided::Stopped(self.cluster.host.disclose(FailureReason::Invalid.because(cause)))
            }
            cause => cause,
        })
    }

    /// What keeps it from being ready.
    ///
    /// An API server outage does not. It would hit every replica at once, so there would be nowhere
    /// better to send requests, and recovery would wait for the probes.
    pub fn obstacle(&self) -> Option<String> {
        let Cluster { caches, settings, registration, .. } = &*self.cluster;
        if let Some(waiting) = caches.iter().find(|cache| !cache.has_listed()) {
            let cause = waiting.interruption().map(|error| format!(": {error}")).unwrap_or_default();
            return Some(format!("waiting for the first list of workloads, CRDs and Leases{cause}"));
        }
        let is_unregistered = settings.registration.is_some() && !registration.borrow().has_settled;
        self.tasks.failure().or_else(|| is_unregistered.then(|| "waiting for the registration".to_owned()))
    }

    /// Whether the cluster has the registration that it wants. `None` if it does not keep one.
    pub fn is_registered(&self) -> Option<bool> {
        self.cluster.settings.registration.as_ref().map(|_| self.cluster.registration.borrow().is_as_wanted)
    }

    /// Whether the cluster's registration calls some other address or path.
    pub fn is_displaced(&self) -> bool {
        self.cluster.registration.borrow().is_anothers
    }

    /// This is `None` if it keeps no registration, or may not probe it.
    pub fn is_reachable(&self) -> Option<bool> {
        let known = *self.cluster.reachability.borrow();
        (self.is_registered().is_some() && known != Reachability::Unknown)
            .then_some(known == Reachability::Reachable)
    }

    pub async fn synced(&self) {
        drop(self.cluster.changes().wait_for(|()| self.cluster.require_synced().is_ok()).await);
    }

    pub fn api(&self) -> Api {
        self.cluster.api.clone()
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub fn mode(&self) -> Mode {
        self.cluster.settings.mode
    }

    pub fn caches(&self) -> &[Arc<ProfileCache>] {
        &self.cluster.caches
    }

    /// Each duty that has been attempted, with a cause if it is failing.
    pub fn conditions(&self) -> BTreeMap<Duty, Option<Failure>> {
        self.cluster.own_conditions()
    }
}
