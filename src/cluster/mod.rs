//! Everything that the guard does for one cluster. [`Engine`] is the only way in.
//!
//! `cache` watches the CRDs, controllers, leader Leases and bindings. For a review, `judge` gives the rules a
//! snapshot of that cache, and fetches what else they ask for with `live_reads`. What replicas have to agree on,
//! the `reservation` and the `fence`, is kept in a Lease by `shared_state`.
//!
//! In the background, reconcilers keep the `registration`, copy the `record` to the CRD, and report `duplicates`.

mod cache;
mod duplicates;
mod engine;
mod events;
mod fence;
mod host;
mod judge;
mod live_reads;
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

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::{Notify, watch};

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
    runtime::{Action, Conditions, Duty, Failure, FailureReason, Halt},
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
    relist_bindings: Notify,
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

    /// Stops a reconciler until the fence's evidence and the bindings have been read. Otherwise each start would
    /// briefly weaken the registration.
    fn require_evidence_read(&self) -> Result<(), Halt> {
        let is_read = self.caches.iter().all(|cache| {
            let condition = self.conditions.of(Duty::Fence, &cache.profile.name);
            let is_outage = condition.failure().is_some_and(|it| it.reason == FailureReason::ApiUnavailable);
            cache.index().fence.knows_stored_state() || (condition.is_known() && !is_outage)
        });
        (is_read && self.has_tried_bindings()).then_some(()).ok_or(Halt::Unknown(Action::AwaitChange))
    }
}
