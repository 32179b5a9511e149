//! Copies a declared owner to the CRD, so that tenants, charts and `status` can see it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    engine::{Cluster, Duty, ProfileCache, election},
    object::Meta,
    policy::Record,
};

/// A value that comes back this often in a row, each time within `SLOW`, is some tool's.
const FIGHT: u32 = 5;
const SLOW: Duration = Duration::from_mins(1);
const AFTER_A_WRITE: Duration = Duration::from_millis(250);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);

/// The last value that was replaced, when, and how often in a row.
struct Streak {
    value: Record,
    written: Instant,
    count: u32,
    has_come_back: bool,
}

struct Keeper {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    declared: Arc<Record>,
    streak: Option<Streak>,
    /// The CRD's version that was last replaced, which the watch may still show.
    replaced: String,
}

pub async fn keep(cluster: Arc<Cluster>, cache: Arc<ProfileCache>, declared: Arc<Record>) -> Infallible {
    let mut changes = cluster.changes();
    cluster.listed().await;
    cluster.host.election.is_leader().await;
    let mut keeper = Keeper { cluster, cache, declared, streak: None, replaced: String::new() };
    loop {
        match keeper.step().await {
            Some(pause) => sleep(pause).await,
            None => drop(timeout(SLOW, changes.changed()).await),
        }
    }
}

impl Keeper {
    /// Says how soon to look again, if there is work left.
    async fn step(&mut self) -> Option<Duration> {
        let crd = self.cache.index().crd().filter(|crd| !crd.is_terminating()).cloned();
        let found = Record::read(&self.cache.profile, crd.as_ref());
        self.streak.take_if(|streak| !streak.has_come_back && streak.written.elapsed() >= SLOW);
        let Some(crd) = crd.filter(|crd| found != *self.declared && crd.resource_version != self.replaced)
        else {
            if self.streak.as_ref().is_none_or(|streak| streak.count < FIGHT) {
                self.note(&Ok(()));
            }
            if let Some(streak) = &mut self.streak {
                streak.has_come_back = false;
            }
            return None;
        };
        self.streak.take_if(|streak| streak.value != found);
        if let Some(streak) = self.streak.as_mut().filter(|streak| streak.count >= FIGHT) {
            streak.has_come_back = true;
            let is_due = streak.written.elapsed() >= SLOW;
            self.report_fight(&found);
            if !is_due {
                return Some(AFTER_AN_ERROR);
            }
        }
        if !self.cluster.host.election.is_leader().await {
            return Some(election::RETRY);
        }
        Some(self.write(&crd, found).await)
    }

    async fn write(&mut self, crd: &Meta, found: Record) -> Duration {
        let (profile, mut change) = (&self.cache.profile, json!({}));
        for (map, key, value) in self.declared.entries(profile, crd) {
            change["metadata"][map][key] = json!(value);
        }
        match self.cluster.api.swap(&profile.crd_ref(), &crd.resource_version, change).await {
            Ok(true) => {
                tracing::info!(
                    profile = profile.name,
                    found = found.to_string(),
                    "wrote the declared record"
                );
                let message = format!("Wrote the declared owner record in place of: {found}");
                self.cluster.events.warn(&self.cache, "RecordRestored", &message);
                let count = self.streak.as_ref().map_or(0, |streak| streak.count) + 1;
                self.streak =
                    Some(Streak { value: found, written: Instant::now(), count, has_come_back: false });
                self.replaced.clone_from(&crd.resource_version);
                AFTER_A_WRITE
            }
            Ok(false) => AFTER_A_WRITE,
            Err(error) => {
                self.note(&Err(error.to_string()));
                AFTER_AN_ERROR
            }
        }
    }

    fn report_fight(&self, found: &Record) {
        let cause = format!(
            "some tool keeps changing it back to ({found}), so the guard writes it once a minute; \
             have that tool keep the record, or ignore its keys"
        );
        if !self.cluster.conditions.of(Duty::Record, &self.cache.profile.name).is_failing() {
            self.cluster.events.warn(
                &self.cache,
                "RecordContested",
                &format!("The owner record does not stay: {cause}"),
            );
        }
        self.note(&Err(cause));
    }

    fn note(&self, outcome: &Result<(), String>) {
        self.cluster
            .conditions
            .of(Duty::Record, &self.cache.profile.name)
            .set(outcome.clone().err().map(|cause| crate::reconcile::FailureReason::Invalid.because(cause)));
    }
}
