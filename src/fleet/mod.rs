//! Guards many hosted clusters, the *tenants*, from one management cluster.
//!
//! `roster` watches the Secrets that hold the tenants' kubeconfigs. For each, a `reconciler` connects to the
//! cluster, stores its `enrolment`, and starts an engine. A review's path names its tenant (`paths`), and `routing`
//! finds the engine for it. When a Secret goes, `departure` cleans its cluster up, and `sweep` deletes its Leases.

pub mod departure;
pub mod enrolment;
pub mod inspection;
pub mod overview;
mod path_key;
pub mod paths;
mod preloaded;
mod reconciler;
pub mod registrant;
mod roster;
mod routing;
pub mod secrets;
pub mod share;
mod statuses;
mod store;
mod sweep;
pub mod tenant;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use self::{
    paths::PathKeys,
    preloaded::Preloaded,
    secrets::{Selection, TenantSecret},
};
pub use self::{
    routing::Caller,
    tenant::{Tenant, TenantReport, TenantState},
};
use crate::{
    cluster::{Engine, Host, OwnRegistration, Settings},
    config::{Mode, Profile},
    k8s::{
        client::{Api, RateLimiter},
        object::{Kind, ObjectRef},
    },
    runtime::{FailureReason, Tasks},
    sync::lock,
};

const CONNECTING_AT_ONCE: usize = 64;
/// All tenants together have this many calls to the management cluster under way.
const MANAGEMENT_CALLS: usize = 32;

/// All tenants. Dropping it stops their engines, and removes nothing from any cluster.
pub struct Fleet {
    shared: Arc<SharedFleet>,
    tasks: Tasks,
}

pub struct SharedFleet {
    pub host: Host,
    /// The settings that each tenant's own are derived from.
    pub settings: Settings,
    /// The profiles with no declared owner. A held tenant gets these, so that no warning names an owner that it
    /// does not have.
    undeclared: Vec<Arc<Profile>>,
    selection: Selection,
    pub registration: OwnRegistration,
    pub keys: watch::Receiver<PathKeys>,
    pub connecting: Semaphore,
    removing: Semaphore,
    enrolled: Mutex<BTreeMap<String, Enrolled>>,
    /// When this replica found that each of these Secrets had gone.
    departed: Mutex<BTreeMap<String, Instant>>,
    /// Starts a sweep.
    sweep: watch::Sender<()>,
    pub preloaded: Arc<Preloaded>,
    lookups: RateLimiter,
    /// The namespaces whose first list of Secrets has not ended, each with its last error.
    unlisted: Mutex<BTreeMap<String, String>>,
}

pub struct Enrolled {
    pub tenant: Arc<Tenant>,
    lifecycle: Tasks,
}

/// What a tenant's engine goes by, beyond the fleet's own settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TenantTerms {
    mode: Mode,
    /// The position of the tenant's entry in `tenants`.
    entry: Option<usize>,
    is_held: bool,
}

impl Fleet {
    pub fn start(
        host: Host,
        settings: Settings,
        registration: OwnRegistration,
        selection: &Selection,
    ) -> Self {
        let mut tasks = Tasks::default();
        let key = ObjectRef {
            kind: Kind::Secret,
            namespace: host.namespace.clone(),
            name: format!("{}-paths", registration.name),
        };
        let watched = selection.collections();
        let shared = Arc::new(SharedFleet {
            keys: path_key::start(&host, key, &mut tasks),
            connecting: Semaphore::new(CONNECTING_AT_ONCE),
            removing: Semaphore::new(departure::REMOVING_AT_ONCE),
            enrolled: Mutex::default(),
            departed: Mutex::default(),
            sweep: watch::Sender::default(),
            preloaded: Preloaded::start(&host, &mut tasks),
            lookups: RateLimiter::with_burst(40 * routing::LOOKUP_SPACING),
            unlisted: Mutex::new(
                watched.iter().map(|(namespace, _)| (namespace.clone(), String::new())).collect(),
            ),
            undeclared: settings.profiles.iter().map(|each| Arc::new(each.with_owner(None))).collect(),
            selection: selection.clone(),
            host: Host { api: host.api.with_most_calls(MANAGEMENT_CALLS), ..host },
            settings,
            registration,
        });
        for (namespace, secrets) in watched {
            let fleet = Arc::clone(&shared);
            let selection = selection.clone();
            let watch = shared.host.api.watch(secrets);
            let on_secret = move |event| fleet.on_secret(&namespace, event);
            tasks.spawn(
                "tenants",
                watch.run(move |secret| selection.read(secret), Option::is_some, on_secret),
            );
        }
        statuses::start(&shared, &mut tasks);
        sweep::start(&shared, &mut tasks);
        Self { shared, tasks }
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// Why the fleet is not ready, or `None` if it is. It never waits for a tenant.
    pub fn not_ready_reason(&self) -> Option<String> {
        let unlisted = lock(&self.shared.unlisted)
            .values()
            .max()
            .map(|cause| format!("waiting for the first list of Secrets{cause}"));
        unlisted.or_else(|| self.shared.preloaded.not_ready_reason()).or_else(|| {
            (!self.shared.keys.borrow().is_loaded())
                .then(|| "waiting for the key behind the tenants' paths".to_owned())
        })
    }

    pub fn size(&self) -> usize {
        self.shared.enrolled().len()
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.shared.enrolled().values().map(|each| Arc::clone(&each.tenant)).collect()
    }

    pub fn reports(&self) -> Vec<TenantReport> {
        self.shared.reports()
    }
}

impl Drop for Fleet {
    /// Breaks a reference cycle: each tenant's task has the `SharedFleet`, which owns that task.
    fn drop(&mut self) {
        self.shared.enrolled().clear();
    }
}

impl SharedFleet {
    pub fn enrolled(&self) -> MutexGuard<'_, BTreeMap<String, Enrolled>> {
        lock(&self.enrolled)
    }

    pub fn tenant_at(&self, subject: &str) -> Option<Arc<Tenant>> {
        Some(Arc::clone(&self.enrolled().get(paths::tenant_of(subject))?.tenant))
    }

    pub fn profiles_of(&self, entry: Option<usize>) -> &[Arc<Profile>] {
        entry
            .and_then(|position| self.selection.entries[position].profiles.as_ref())
            .unwrap_or(&self.settings.profiles)
    }

    pub fn terms(&self, secret: &TenantSecret, is_held: bool) -> TenantTerms {
        let mode = match secret.named_mode().unwrap_or(self.settings.mode) {
            Mode::Deny if is_held => Mode::Warn,
            mode => mode,
        };
        TenantTerms { mode, entry: secret.entry, is_held }
    }

    pub fn start_engine(
        &self,
        api: Api,
        subject: &str,
        terms: TenantTerms,
        registration: Option<OwnRegistration>,
    ) -> Arc<Engine> {
        let profiles = if terms.is_held { &self.undeclared } else { self.profiles_of(terms.entry) }.to_vec();
        let settings = Settings { profiles, mode: terms.mode, registration, ..self.settings.clone() };
        let engine = Engine::start(api, self.host.for_tenant(store::state_name(subject) + "."), settings);
        engine.absorb(|name| self.preloaded.lease(name));
        Arc::new(engine)
    }

    /// Returns the time of the departure, or `None` if the Secret is there after all.
    fn mark_departed(&self, name: &str) -> Option<Instant> {
        let enrolled = self.enrolled();
        let now = Instant::now();
        if enrolled.contains_key(name) {
            return None;
        }
        lock(&self.departed).insert(name.to_owned(), now);
        Some(now)
    }

    /// What tells this release from another in the same namespace: the address at which its tenants call it.
    fn release(&self) -> String {
        self.registration.endpoint.address()
    }

    fn removal_by_hand(&self) -> String {
        let name = &self.registration.name;
        let usual = crate::webhook::registration::DEFAULT_NAME;
        let or_usual = if name == usual {
            String::new()
        } else {
            format!(", or {usual} if that is the one which calls this guard")
        };
        format!(
            "if the cluster lives on, run there: kubectl delete validatingwebhookconfiguration {name}{or_usual}"
        )
    }

    pub fn crds(&self) -> Vec<&str> {
        self.settings.profiles.iter().map(|profile| profile.crd.as_str()).collect()
    }

    pub fn reports(&self) -> Vec<TenantReport> {
        let all: Vec<_> = self
            .enrolled()
            .values()
            .map(|each| (Arc::clone(&each.tenant), each.lifecycle.failure()))
            .collect();
        let report = |(tenant, crash): (Arc<Tenant>, Option<String>)| match crash {
            Some(cause) => TenantReport::failing(&tenant.name, FailureReason::Invalid.because(cause)),
            None => tenant.report(),
        };
        all.into_iter().map(report).collect()
    }
}
