//! One profile's index, kept up to date by the watches, and how well each watch is doing.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::{broadcast, watch};

use super::index::{Index, Snapshot};
use crate::client::{
    Api, collection,
    watch::{Event, Watch},
};
use crate::{
    object::{Kind, Lease, Object, Workload},
    policy::{Controller, Profile},
    sync::lock,
};

/// A receiver that falls this far behind misses a sighting, and a reservation then runs its full time.
const SIGHTINGS_BUFFERED: usize = 64;

pub struct ProfileCache {
    pub profile: Profile,
    started: Instant,
    index: Mutex<Index>,
    health: watch::Sender<BTreeMap<Kind, Health>>,
    sightings: broadcast::Sender<Controller>,
}

#[derive(Clone, Copy, Default)]
struct Health {
    has_listed: bool,
    is_current: bool,
    last_heard: Duration,
}

/// Starts the watches. Those of workloads are the costly ones, so all profiles share them.
pub fn start(api: &Api, profiles: Vec<Profile>) -> Vec<Arc<ProfileCache>> {
    let watch = |kind, name| Watch { api: api.clone(), collection: collection(kind, ""), name };
    let all: Vec<_> = profiles.into_iter().map(ProfileCache::new).map(Arc::new).collect();
    for kind in Kind::APPS {
        let (selecting, receiving) = (all.clone(), all.clone());
        tokio::spawn(watch(kind, None).run(
            move |object| Workload::new(kind, object),
            move |workload| selecting.iter().any(|each| each.profile.runs_controller(workload)),
            move |event| receiving.iter().for_each(|each| each.on_workload(kind, &event)),
        ));
    }
    for each in &all {
        let (kind, cache) = (Kind::CustomResourceDefinition, Arc::clone(each));
        let on_crd = move |event| cache.apply(kind, event, Index::on_crd);
        tokio::spawn(watch(kind, Some(each.profile.crd.clone())).run(
            |crd: Object| crd.metadata,
            |_| true,
            on_crd,
        ));
        if let Some(name) = &each.profile.lease {
            let cache = Arc::clone(each);
            let on_lease = move |event| {
                cache.apply(Kind::Lease, event, |index, event| index.on_lease(event, cache.now()));
            };
            tokio::spawn(watch(Kind::Lease, Some(name.clone())).run(Lease::from, |_| true, on_lease));
        }
    }
    all
}

impl ProfileCache {
    fn new(profile: Profile) -> Self {
        let kinds = Kind::APPS.into_iter().chain([Kind::CustomResourceDefinition]);
        let kinds = kinds.chain(profile.lease.as_ref().map(|_| Kind::Lease));
        Self {
            started: Instant::now(),
            index: Mutex::new(Index::new(profile.clone())),
            health: watch::Sender::new(kinds.map(|kind| (kind, Health::default())).collect()),
            sightings: broadcast::Sender::new(SIGHTINGS_BUFFERED),
            profile,
        }
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn apply<T>(&self, kind: Kind, event: Event<T>, update: impl FnOnce(&mut Index, Event<T>)) {
        // Locked first, so that whoever is told "current" also finds the list in the index.
        let mut index = lock(&self.index);
        self.note(kind, &event);
        update(&mut index, event);
    }

    fn on_workload(&self, kind: Kind, event: &Event<Workload>) {
        for controller in lock(&self.index).on_workload(kind, event) {
            drop(self.sightings.send(controller));
        }
        self.note(kind, event);
    }

    fn note<T>(&self, kind: Kind, event: &Event<T>) {
        self.health.send_modify(|all| {
            let health = all.entry(kind).or_default();
            *health = match event {
                Event::Lost => Health { is_current: false, ..*health },
                _ => Health { has_listed: true, is_current: true, last_heard: self.now() },
            };
        });
    }

    pub fn snapshot(&self) -> Snapshot {
        lock(&self.index).snapshot(self.now())
    }

    pub fn crd_uid(&self) -> Option<String> {
        lock(&self.index).crd_uid()
    }

    /// Every controller that the watches show from now on, however briefly it exists.
    pub fn sightings(&self) -> broadcast::Receiver<Controller> {
        self.sightings.subscribe()
    }

    pub fn has_listed(&self) -> bool {
        self.health.borrow().values().all(|health| health.has_listed)
    }

    /// Returns once no watch of workloads is known to be missing changes.
    pub async fn workloads_current(&self) {
        let is_current = |all: &BTreeMap<Kind, Health>| {
            all.iter().all(|(kind, health)| health.is_current || !kind.is_workload())
        };
        drop(self.health.subscribe().wait_for(is_current).await);
    }

    /// How long ago each watch last gave a sign of life.
    pub fn ages(&self) -> Vec<(Kind, Duration)> {
        let health = self.health.borrow();
        health.iter().map(|(kind, health)| (*kind, self.now().saturating_sub(health.last_heard))).collect()
    }
}
