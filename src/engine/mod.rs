//! One cluster: what the guard knows of it, how it judges its requests, and what it keeps up there.

mod cache;
mod duplicates;
mod events;
mod fresh;
mod index;
mod judge;
mod namespaces;
mod outcomes;
mod reservations;
mod shared_reads;
#[cfg(test)]
mod tests;
mod troubles;

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

pub use self::{
    cache::ProfileCache,
    index::Snapshot,
    judge::{Judgement, Undecided},
    troubles::{Duty, Troubles},
};
use self::{events::Events, fresh::FreshReads, reservations::Reservations};
use crate::{
    admission::review::Review,
    client::Api,
    clock::Clock,
    policy::{Exemptions, Mode, Profile},
    tasks::Tasks,
    telemetry::counters::Counters,
};

#[derive(Clone)]
pub struct Settings {
    pub profiles: Vec<Arc<Profile>>,
    pub exemptions: Exemptions,
    pub mode: Mode,
}

/// What an engine has from the process that runs it.
#[derive(Clone)]
pub struct Host {
    /// Where the replicas keep the state that they share. It need not be the guarded cluster.
    pub api: Api,
    pub namespace: String,
    pub clock: Clock,
    pub counters: Counters,
}

/// Dropping it stops its tasks.
pub struct Engine {
    cluster: Arc<Cluster>,
    tasks: Tasks,
}

/// What an engine's tasks and reviews share.
struct Cluster {
    api: Api,
    host: Host,
    settings: Settings,
    caches: Vec<Arc<ProfileCache>>,
    fresh: FreshReads,
    reservations: Reservations,
    events: Events,
    troubles: Troubles,
}

impl Engine {
    pub fn start(api: Api, host: Host, settings: Settings) -> Self {
        let mut tasks = Tasks::default();
        let cluster = Arc::new(Cluster {
            caches: cache::start(&api, &settings.profiles, host.clock, &mut tasks),
            fresh: FreshReads::new(api.clone()),
            reservations: Reservations::new(&host),
            events: Events::start(api.clone(), host.clock, &mut tasks),
            troubles: Troubles::default(),
            api,
            host,
            settings,
        });
        for cache in &cluster.caches {
            tasks.spawn("namespaces", namespaces::follow(Arc::clone(&cluster), Arc::clone(cache)));
            tasks.spawn("duplicates", duplicates::report(Arc::clone(&cluster), Arc::clone(cache)));
            if cluster.settings.mode == Mode::Deny {
                tasks.spawn(
                    "sightings",
                    reservations::mark_sightings(Arc::clone(&cluster), Arc::clone(cache)),
                );
                tasks.spawn("rehearsal", reservations::rehearse(Arc::clone(&cluster), Arc::clone(cache)));
            }
        }
        Self { cluster, tasks }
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
        judged
    }

    /// What keeps it from being ready.
    ///
    /// An API server outage does not. It would hit every replica at once, so there would be nowhere
    /// better to send requests, and recovery would wait for the probes.
    pub fn obstacle(&self) -> Option<String> {
        self.tasks.failure().or_else(|| {
            let waiting = self.cluster.caches.iter().find(|cache| !cache.has_listed())?;
            let cause = waiting.interruption().map(|error| format!(": {error}")).unwrap_or_default();
            Some(format!("waiting for the first list of workloads, CRDs and Leases{cause}"))
        })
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

    pub fn troubles(&self) -> &Troubles {
        &self.cluster.troubles
    }
}
