//! One profile's cache. It watches the profile's CRD, its leader Leases and all workloads, and tracks whether each
//! watch is healthy.
//!
//! Events go into the `index`, as does what `bindings`, `namespaces`, `rules` and `siblings` find. The index makes the
//! inventory from them, and everything else reads that.

pub mod bindings;
mod index;
pub mod namespaces;
pub mod rules;
pub mod siblings;

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use self::index::Index;
pub use self::index::Snapshot;
use crate::{
    config::{Profile, Record},
    k8s::{
        client::{Api, ApiError, Collection, watch::Event},
        object::{Crd, Kind, Lease, Object, Workload, WorkloadWithStatus},
    },
    rules::{Controller, inventory::Inventory},
    runtime::{Clock, Failure, FailureReason, Tasks},
    sync::lock,
};

/// The most new controllers that wait for the reservation's reconciler. If one is missed, its reservation just runs
/// its full time.
const OBSERVATIONS_KEPT: usize = 64;

pub struct ProfileCache {
    pub profile: Arc<Profile>,
    clock: Clock,
    index: Mutex<Index>,
    health: watch::Sender<BTreeMap<WatchId, Health>>,
    observations: Mutex<Vec<Controller>>,
    changed: watch::Sender<()>,
    /// Fires when a request has given the fence's reconciler something to do.
    pub fence_changed: watch::Sender<()>,
}

/// A watched kind, and for a Lease its position among the profile's Leases.
type WatchId = (Kind, usize);

#[derive(Clone, Default)]
struct Health {
    has_listed: bool,
    interruption: Option<ApiError>,
    last_heard: Duration,
}

/// Starts the watches. Those of workloads are the costly ones, so all profiles share them.
pub fn start(
    api: &Api,
    profiles: &[Arc<Profile>],
    clock: Clock,
    changed: &watch::Sender<()>,
    tasks: &mut Tasks,
) -> Vec<Arc<ProfileCache>> {
    let all: Vec<_> =
        profiles.iter().map(|profile| Arc::new(ProfileCache::new(profile, clock, changed.clone()))).collect();
    for kind in Kind::APPS {
        let selecting = all.clone();
        let receiving = all.clone();
        let watch = api.watch(Collection::of(kind, "")).run(
            move |object: WorkloadWithStatus| object.into_workload(kind),
            move |workload| selecting.iter().any(|cache| cache.keeps(workload)),
            move |event| receiving.iter().for_each(|cache| cache.on_workload(kind, &event)),
        );
        tasks.spawn("workloads", watch);
    }
    for each in &all {
        let kind = Kind::CustomResourceDefinition;
        let cache = Arc::clone(each);
        let on_crd = move |event| cache.on_crd(&event);
        let watch = api.watch(Collection::of(kind, "").named(&each.profile.crd));
        tasks.spawn("crd", watch.run(|crd: Crd| crd, |_| true, on_crd));
        for (position, name) in each.profile.leases().iter().cloned().enumerate() {
            let cache = Arc::clone(each);
            let watch = api.watch(Collection::of(Kind::Lease, "").named(&name));
            let on_lease = move |event| {
                if cache.apply((Kind::Lease, position), &event, |index, event| index.on_lease(&name, event)) {
                    cache.changed.send_replace(());
                }
                cache.revise_memory();
            };
            tasks.spawn("leases", watch.run(|lease: Object<_>| Lease::from(lease), |_| true, on_lease));
        }
    }
    all
}

impl ProfileCache {
    fn new(profile: &Arc<Profile>, clock: Clock, changed: watch::Sender<()>) -> Self {
        let kinds = Kind::APPS.into_iter().chain([Kind::CustomResourceDefinition]);
        let watches = kinds
            .map(|kind| (kind, 0))
            .chain((0..profile.leases().len()).map(|position| (Kind::Lease, position)));
        Self {
            profile: Arc::clone(profile),
            clock,
            index: Mutex::new(Index::new(Arc::clone(profile), clock)),
            health: watch::Sender::new(watches.map(|watch| (watch, Health::default())).collect()),
            observations: Mutex::default(),
            changed,
            fence_changed: watch::Sender::new(()),
        }
    }

    fn apply<T, U>(
        &self,
        watch: WatchId,
        event: &Event<T>,
        update: impl FnOnce(&mut Index, &Event<T>) -> U,
    ) -> U {
        // The index is updated first, so that whoever sees a healthy watch also finds its list in the index.
        let outcome = update(&mut self.index(), event);
        self.health.send_modify(|all| {
            let health = all.entry(watch).or_default();
            match event {
                Event::Interrupted(error) => health.interruption = Some(error.clone()),
                _ => {
                    *health = Health { has_listed: true, interruption: None, last_heard: self.clock.uptime() }
                }
            }
        });
        if matches!(event, Event::Listed(_)) {
            self.changed.send_replace(());
        }
        outcome
    }

    fn on_crd(&self, event: &Event<Crd>) {
        let on_crd = |index: &mut Index, event: &_| {
            let before = Record::read(&self.profile, index.crd());
            index.on_crd(event).then(|| (before, Record::read(&self.profile, index.crd())))
        };
        let is_first = !self.health.borrow()[&(Kind::CustomResourceDefinition, 0)].has_listed;
        let Some((before, after)) = self.apply((Kind::CustomResourceDefinition, 0), event, on_crd) else {
            return;
        };
        self.revise_memory();
        let profile = &self.profile.name;
        let to = after.to_string();
        if is_first {
            tracing::info!(profile, record = to, "read the record on the CRD");
        } else if before != after {
            tracing::warn!(profile, from = before.to_string(), to, "the record on the CRD changed");
        }
        self.changed.send_replace(());
    }

    fn keeps(&self, workload: &Workload) -> bool {
        self.profile.runs_controller(workload) || self.inventory().tracks(workload.kind, &workload.meta)
    }

    fn on_workload(&self, kind: Kind, event: &Event<Workload>) {
        let new_controllers = self.apply((kind, 0), event, |index, event| index.on_workload(kind, event));
        // A quiet watch says `Alive` every minute or two, which lets the memory forget what has long been missing.
        if new_controllers.is_some() || matches!(event, Event::Listed(_) | Event::Alive) {
            self.revise_memory();
        }
        if let Some(new) = new_controllers {
            let mut observations = lock(&self.observations);
            observations.extend(new);
            observations.truncate(OBSERVATIONS_KEPT);
            self.changed.send_replace(());
        }
        let is_current = self.are_workloads_current();
        if self.index().count_ready_replicas(is_current) {
            self.changed.send_replace(());
        }
    }

    /// A watch that is broken shows nothing about what is missing, so the memory waits until all work.
    fn revise_memory(&self) {
        if self.has_listed() && self.interruption().is_none() && self.index().revise_memory() {
            self.changed.send_replace(());
        }
    }

    pub(super) fn are_workloads_current(&self) -> bool {
        let is_current = |health: &Health| health.has_listed && health.interruption.is_none();
        self.health.borrow().iter().all(|((kind, _), health)| !kind.is_workload() || is_current(health))
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        lock(&self.index)
    }

    pub fn record(&self) -> Arc<Record> {
        self.index().record()
    }

    pub fn inventory(&self) -> Arc<Inventory> {
        Arc::clone(self.index().inventory())
    }

    pub fn snapshot(&self) -> Snapshot {
        self.index().snapshot()
    }

    /// The controllers that have appeared since the last call, however briefly.
    pub fn take_observations(&self) -> Vec<Controller> {
        mem::take(&mut lock(&self.observations))
    }

    pub fn has_listed(&self) -> bool {
        self.health.borrow().values().all(|health| health.has_listed)
    }

    pub fn interruption(&self) -> Option<ApiError> {
        self.health.borrow().values().find_map(|health| health.interruption.clone())
    }

    /// Waits until no watch of workloads is known to be missing changes, or says why one is.
    pub(super) async fn workloads_current(&self, deadline: Instant) -> Result<(), Failure> {
        let laggard = |all: &BTreeMap<WatchId, Health>| {
            let mut workloads = all.iter().filter(|((kind, _), _)| kind.is_workload());
            let ((kind, _), health) =
                workloads.find(|(_, each)| !each.has_listed || each.interruption.is_some())?;
            Some((*kind, health.interruption.clone()))
        };
        let is_settled =
            |all: &_| laggard(all).is_none_or(|(_, error)| error.is_some_and(|error| error.is_lasting()));
        drop(timeout_at(deadline, self.health.subscribe().wait_for(is_settled)).await);
        match laggard(&self.health.borrow()) {
            None => Ok(()),
            Some((_, Some(error))) => Err(error.into()),
            Some((kind, None)) => Err(FailureReason::ApiUnavailable
                .because(format!("the first list of {} has not finished", kind.plural()))),
        }
    }

    /// For each kind, how long ago its quietest watch gave a sign of life.
    pub fn ages(&self) -> BTreeMap<Kind, Duration> {
        let mut ages = BTreeMap::<_, Duration>::new();
        for ((kind, _), health) in self.health.borrow().iter() {
            let age = ages.entry(*kind).or_default();
            *age = (*age).max(self.clock.uptime().saturating_sub(health.last_heard));
        }
        ages
    }
}
