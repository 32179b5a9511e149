//! Everything that the guard does for one cluster. [`Engine`] is the only way in.
//!
//! `cache` watches the CRDs, controllers, leader Leases and bindings. For a review, `judge` gives the rules a
//! snapshot of that cache, and fetches what else they ask for with `live_reads`. What replicas have to agree on,
//! the `reservation` and the `fence`, is kept in a Lease by `shared_state`.
//!
//! In the background, reconcilers keep the `registration`, write the `record` and the `memory` to the CRD, and
//! report `duplicates`.

mod cache;
mod duplicates;
mod engine;
mod events;
mod fence;
mod host;
mod judge;
mod live_reads;
mod memory;
mod outcomes;
mod record;
mod registration;
mod report;
mod reservation;
mod settings;
mod shared_reads;
pub mod shared_state;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

pub use self::{
    cache::{ProfileCache, Snapshot},
    engine::Engine,
    host::Host,
    judge::{Judgement, Undecided},
    registration::OwnRegistration,
    settings::Settings,
};
use self::{
    events::Events,
    live_reads::LiveReads,
    registration::{RegistrationStatus, probe::Reachability},
    shared_state::SharedState,
};
use crate::{
    k8s::client::Api,
    rules::inventory::bindings::Bindings,
    runtime::{Action, Conditions, Duty, Failure, Halt},
    sync::lock,
};

/// The state that an engine's reviews and reconcilers share. It is private to this module.
struct Cluster {
    api: Api,
    host: Host,
    settings: Settings,
    caches: Vec<Arc<ProfileCache>>,
    live_reads: LiveReads,
    state: SharedState,
    events: Events,
    conditions: Conditions,
    registration: watch::Sender<RegistrationStatus>,
    reachability: watch::Sender<Reachability>,
    changed: watch::Sender<()>,
    bindings: Mutex<Bindings>,
    /// What the inventory needs besides the caches' own watches, and has not yet been listed or refused.
    unlisted: Mutex<BTreeSet<String>>,
}

impl Cluster {
    /// A trigger for reconcilers. It fires at once, and then when a list ends, a CRD or controller changes, or
    /// someone starts to lead.
    fn changes(&self) -> watch::Receiver<()> {
        let mut changes = self.changed.subscribe();
        changes.mark_changed();
        changes
    }

    /// The cluster's conditions. A stale cache counts as a failing watch.
    fn own_conditions(&self) -> BTreeMap<Duty, Option<Failure>> {
        let mut conditions = self.conditions.by_duty();
        let stale = self.caches.iter().find_map(|cache| cache.interruption());
        conditions.extend(stale.map(|error| (Duty::Watch, Some(error.into()))));
        conditions
    }

    /// Records what the probe found, and returns what was known before.
    fn set_reachability(&self, now: Reachability) -> Reachability {
        let mut before = now;
        self.reachability.send_if_modified(|known| {
            before = std::mem::replace(known, now);
            before != now
        });
        before
    }

    /// Stops a reconciler until the first lists have ended. Before that, it would mistake an empty cache for an
    /// empty cluster.
    fn require_synced(&self) -> Result<(), Halt> {
        let is_synced = self.caches.iter().all(|cache| cache.has_listed());
        is_synced.then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }

    fn expect_first_list(&self, what: &str) {
        lock(&self.unlisted).insert(what.to_owned());
    }

    fn end_first_list(&self, what: &str) {
        if lock(&self.unlisted).remove(what) {
            self.changed.send_replace(());
        }
    }

    /// Stops a reconciler until the whole inventory has been taken once. Otherwise each start would briefly weaken
    /// the protection.
    fn require_inventory(&self) -> Result<(), Halt> {
        self.require_synced()?;
        lock(&self.unlisted).is_empty().then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }

    /// Stops a reconciler until the fence's evidence has been read, for the same reason.
    fn require_evidence_read(&self) -> Result<(), Halt> {
        let is_read = self.caches.iter().all(|cache| {
            let condition = self.conditions.of(Duty::Fence, &cache.profile.name);
            let is_outage = condition.failure().is_some_and(|it| it.is_outage());
            cache.index().fence.knows_stored_state() || (condition.is_known() && !is_outage)
        });
        is_read.then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }

    /// Stops a write of the CRD until the registration is in place. That exempts the write, which replicas with older
    /// settings would otherwise refuse.
    fn require_registration(&self) -> Result<(), Halt> {
        let is_in_place = self.settings.registration.is_none() || self.registration.borrow().has_settled;
        is_in_place.then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }
}
