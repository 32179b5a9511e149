//! The compare-and-swap that lets exactly one of several racing installations in, on any replica.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Cluster, Duty, ProfileCache, state};
use crate::{
    client::{Api, ApiError},
    object::Meta,
    policy::{
        Controller, Profile, Record,
        reservation::{Hold, Reservation},
    },
};

const ANNOTATION: &str = "node-readiness-guard/reservation";
/// How long a rival waits for a pending holder to appear, or to turn out to have come and gone.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
const REHEARSE_EVERY: Duration = Duration::from_mins(5);
const REHEARSE_IN_TROUBLE: Duration = Duration::from_secs(10);

/// `Hold::Free` means that the arrival now holds the reservation, or in a dry run that it would.
pub async fn take(
    cluster: &Cluster,
    (profile, record): (&Profile, &Record),
    arriving: &Controller,
    dry_run: bool,
) -> Result<Hold, ApiError> {
    let Cluster { host, state, fresh, .. } = cluster;
    let (api, began) = (host.api.with_dry_run(dry_run), Instant::now());
    loop {
        let Some(stored) = state.read(profile).await? else {
            api.ensure_exists(&state.lease(profile)).await?;
            if dry_run {
                return Ok(Hold::Free);
            }
            continue;
        };
        let holders = state::part(&stored, ANNOTATION).map(Reservation::into_holders).unwrap_or_default();
        let reads = holders.iter().map(|each| fresh.controller(profile, &each.controller.workload));
        let holders: Vec<_> = try_join_all(reads).await?.into_iter().zip(holders).collect();
        match Reservation::succeed(holders, arriving, record, host.clock.now()) {
            Ok(next) if swap(&api, &stored, &next).await? => return Ok(Hold::Free),
            Ok(_) => {}
            Err(Hold::Pending(_)) if began.elapsed() < PATIENCE => sleep(POLL).await,
            Err(hold) => return Ok(hold),
        }
    }
}

async fn mark(cluster: &Cluster, profile: &Profile, observed: &[Controller]) -> Result<(), ApiError> {
    while let Some(lease) = cluster.state.read(profile).await?
        && let Some(marked) =
            state::part(&lease, ANNOTATION).and_then(|stored: Reservation| stored.having_seen(observed))
        && !swap(&cluster.host.api, &lease, &marked).await?
    {}
    Ok(())
}

/// Notes that a holder has appeared, which lets an uninstall be followed at once by an install
/// elsewhere. Every replica does it, since the one that admitted the holder may be gone.
pub async fn mark_sightings(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let mut changes = cluster.changes();
    loop {
        drop(changes.changed().await);
        let mut observed = cache.take_observations();
        if observed.is_empty() {
            continue;
        }
        observed.extend_from_slice(&cache.snapshot().existing);
        // No second try: an unmarked reservation lapses by itself.
        if let Err(error) = mark(&cluster, &cache.profile, &observed).await {
            tracing::warn!(cause = error.to_string(), "cannot mark the reservation as seen");
        }
    }
}

/// Tries the writes in a dry run, so that a missing namespace or a full quota shows before anyone installs.
pub async fn rehearse(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let (lease, api) = (cluster.state.lease(&cache.profile), cluster.host.api.with_dry_run(true));
    let name = &cache.profile.name;
    loop {
        let outcome = async { api.metadata(&lease).await.and(api.ensure_exists(&lease).await) }.await;
        cluster.conditions.of(Duty::Reservation, name).note(&outcome);
        let due = Instant::now() + REHEARSE_EVERY;
        sleep(REHEARSE_IN_TROUBLE).await;
        while Instant::now() < due && !cluster.conditions.of(Duty::Reservation, name).is_failing() {
            sleep(REHEARSE_IN_TROUBLE).await;
        }
    }
}

async fn swap(api: &Api, read: &Meta, reservation: &Reservation) -> Result<bool, ApiError> {
    let holder = json!({"spec": {"holderIdentity": reservation.latest.controller.workload.to_string()}});
    state::swap(api, read, [(ANNOTATION, json!(reservation))], holder).await
}
