//! The public face of this module: it starts one cluster's watches and reconcilers, and judges its reviews.

use super::{
    Cluster, Host, Judgement, ProfileCache, Settings, Undecided, cache, duplicates,
    events::Events,
    fence::{self, learning},
    live_reads::LiveReads,
    memory, outcomes, record,
    registration::{self, probe::Reachability, token::PathToken},
    reservation,
    shared_state::SharedState,
};
use crate::{
    config::Mode,
    k8s::{client::Api, object::Meta},
    runtime::{Conditions, Duty, Failure, FailureReason, Tasks},
    webhook::review::Review,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// The guard of one cluster. Dropping it stops its tasks.
pub struct Engine {
    pub(super) cluster: Arc<Cluster>,
    token: Option<Arc<PathToken>>,
    pub(super) tasks: Tasks,
}

impl Engine {
    pub fn start(api: Api, host: Host, settings: Settings) -> Self {
        let mut tasks = Tasks::default();
        let changed = watch::Sender::new(());
        let cluster = Arc::new(Cluster {
            caches: cache::start(&api, &settings.profiles, host.clock, &changed, &mut tasks),
            live_reads: LiveReads::new(api.clone()),
            state: SharedState::new(&host),
            events: Events::start(api.clone(), host.clock, &mut tasks),
            conditions: Conditions::default(),
            registration: watch::Sender::default(),
            reachability: watch::Sender::default(),
            bindings: Mutex::default(),
            unlisted: Mutex::default(),
            changed,
            api,
            host,
            settings,
        });
        cache::bindings::start(&cluster, &mut tasks);
        for cache in &cluster.caches {
            cache::namespaces::start(&cluster, cache, &mut tasks);
            cache::rules::start(&cluster, cache, &mut tasks);
            cache::siblings::start(&cluster, cache, &mut tasks);
            memory::start(&cluster, cache, &mut tasks);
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

    /// Why the engine is not ready, or `None` if it is.
    ///
    /// An outage of the API server does not count. It hits every replica at once, so there would be no better one
    /// to send requests to, and recovery would have to wait for the kubelet's readiness checks.
    pub fn not_ready_reason(&self) -> Option<String> {
        let Cluster { caches, settings, registration, .. } = &*self.cluster;
        if let Some(waiting) = caches.iter().find(|cache| !cache.has_listed()) {
            let cause = waiting.interruption().map(|error| format!(": {error}")).unwrap_or_default();
            return Some(format!("waiting for the first list of workloads, CRDs and Leases{cause}"));
        }
        let is_unregistered = settings.registration.is_some() && !registration.borrow().has_settled;
        self.tasks.failure().or_else(|| is_unregistered.then(|| "waiting for the registration".to_owned()))
    }

    /// Whether the cluster has the registration that this engine wants. `None` if it keeps no registration.
    pub fn is_registered(&self) -> Option<bool> {
        self.cluster.settings.registration.as_ref().map(|_| self.cluster.registration.borrow().is_as_wanted)
    }

    /// Whether the cluster's registration calls some other address or path.
    pub fn is_displaced(&self) -> bool {
        self.cluster.registration.borrow().is_anothers
    }

    /// Whether the probe comes back. `None` if the engine keeps no registration, or may not probe.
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
