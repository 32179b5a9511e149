//! The compare-and-swap that lets exactly one of several racing installations in, on any replica.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Cluster, Duty, Host, ProfileCache, fresh::FreshReads};
use crate::{
    client::{Api, ApiError},
    object::{Kind, Meta, ObjectRef},
    policy::{
        Controller, Profile, Record,
        reservation::{Admitted, Hold, Reservation},
    },
};

const ANNOTATION: &str = "node-readiness-guard/reservation";
/// How long a rival waits for a pending holder to appear, or to turn out to have come and gone.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
const REHEARSE_EVERY: Duration = Duration::from_mins(5);
const REHEARSE_IN_TROUBLE: Duration = Duration::from_secs(10);

pub struct Reservations {
    host: Host,
    leases: FreshReads,
}

impl Reservations {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), leases: FreshReads::new(host.api.clone()) }
    }

    fn lease(&self, profile: &Profile) -> ObjectRef {
        let name = format!("node-readiness-guard-{}", profile.name);
        ObjectRef { kind: Kind::Lease, namespace: self.host.namespace.clone(), name }
    }

    /// `Hold::Free` means that the arrival now holds the reservation, or in a dry run that it would.
    pub async fn take(
        &self,
        workloads: &FreshReads,
        (profile, record): (&Profile, &Record),
        arriving: &Controller,
        dry_run: bool,
    ) -> Result<Hold, ApiError> {
        let (lease, api, began) = (self.lease(profile), self.host.api.rehearsing(dry_run), Instant::now());
        loop {
            let Some(stored) = self.leases.metadata(&lease).await? else {
                api.ensure_exists(&lease).await?;
                if dry_run {
                    return Ok(Hold::Free);
                }
                continue;
            };
            let holders = reservation_in(&stored).map(Reservation::into_holders).unwrap_or_default();
            let reads = holders.iter().map(|each| workloads.controller(profile, &each.controller.workload));
            let holders: Vec<_> = try_join_all(reads).await?.into_iter().zip(holders).collect();
            match Reservation::succeed(holders, arriving, record, self.host.clock.now()) {
                Ok(next) if swap(&api, &stored, &next).await? => return Ok(Hold::Free),
                Ok(_) => {}
                Err(Hold::Pending(_)) if began.elapsed() < PATIENCE => sleep(POLL).await,
                Err(hold) => return Ok(hold),
            }
        }
    }

    async fn mark(&self, profile: &Profile, sighted: &[Controller]) -> Result<(), ApiError> {
        while let Some(lease) = self.leases.metadata(&self.lease(profile)).await?
            && let Some(marked) = reservation_in(&lease).and_then(|stored| stored.having_seen(sighted))
            && !swap(&self.host.api, &lease, &marked).await?
        {}
        Ok(())
    }
}

/// Notes that a holder has appeared, which lets an uninstall be followed at once by an install
/// elsewhere. Every replica does it, since the one that admitted the holder may be gone.
pub async fn mark_sightings(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let mut changes = cluster.changes();
    loop {
        drop(changes.changed().await);
        let mut sighted = cache.take_sightings();
        if sighted.is_empty() {
            continue;
        }
        sighted.extend_from_slice(&cache.snapshot().existing);
        // No second try: an unmarked reservation lapses by itself.
        if let Err(error) = cluster.reservations.mark(&cache.profile, &sighted).await {
            tracing::warn!(cause = error.to_string(), "cannot mark the reservation as seen");
        }
    }
}

/// Tries the writes in a dry run, so that a missing namespace or a full quota shows before anyone installs.
pub async fn rehearse(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let (lease, api) = (cluster.reservations.lease(&cache.profile), cluster.host.api.rehearsing(true));
    let name = &cache.profile.name;
    loop {
        let outcome = async { api.metadata(&lease).await.and(api.ensure_exists(&lease).await) }.await;
        cluster.troubles.note(Duty::Reservation, name, &outcome);
        let due = Instant::now() + REHEARSE_EVERY;
        sleep(REHEARSE_IN_TROUBLE).await;
        while Instant::now() < due && !cluster.troubles.is_failing(Duty::Reservation, name) {
            sleep(REHEARSE_IN_TROUBLE).await;
        }
    }
}

/// False if the Lease is no longer as it was read.
async fn swap(api: &Api, read: &Meta, reservation: &Reservation) -> Result<bool, ApiError> {
    let Admitted { controller, .. } = &reservation.latest;
    let change = json!({
        "metadata": {"annotations": {ANNOTATION: json!(reservation).to_string()}},
        "spec": {"holderIdentity": controller.workload.to_string()},
    });
    api.swap(&read.to_ref(Kind::Lease), &read.resource_version, change).await
}

/// A reservation that someone has mangled counts as none: it must not keep everyone out for good.
fn reservation_in(lease: &Meta) -> Option<Reservation> {
    serde_json::from_str(lease.annotation(ANNOTATION)?).ok()
}
