//! Takes the reservation, so that exactly one of several racing installations is admitted.
//!
//! The reservation is stored on a Lease that all replicas share, and is changed by compare-and-swap.

pub mod reconciler;

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Cluster, shared_state};
use crate::{
    config::Profile,
    k8s::client::ApiError,
    rules::{
        Controller,
        inventory::Inventory,
        reservation::{Availability, Reservation},
    },
};

const ANNOTATION: &str = "node-readiness-guard/reservation";
/// How long a competing installation waits to learn whether the holder's workload was really created.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

/// Tries to take the reservation. `Availability::Free` means that the new installation now holds it, or in a dry
/// run that it would.
pub(in crate::cluster) async fn take(
    cluster: &Cluster,
    inventory: &Inventory,
    arriving: &Controller,
    dry_run: bool,
    deadline: Instant,
) -> Result<Availability, ApiError> {
    let Cluster { host, state, live_reads, .. } = cluster;
    let mut swap = state.swap(&inventory.profile, dry_run, deadline);
    let wait_until = Instant::now() + LONGEST_WAIT.min(deadline.duration_since(Instant::now()) / 2);
    loop {
        let holders = shared_state::part(&*cluster.state.read(&mut swap).await?, ANNOTATION)
            .map(Reservation::into_holders)
            .unwrap_or_default();
        let reads = holders.iter().map(|each| live_reads.controller(inventory, &each.controller.workload));
        let holders: Vec<_> = swap.in_time(try_join_all(reads)).await?.into_iter().zip(holders).collect();
        match Reservation::try_take(holders, arriving, &inventory.record, host.clock.now()) {
            Ok(next) if swap.write(storing(&next)).await? => return Ok(Availability::Free),
            Ok(_) => {}
            Err(Availability::Pending(_)) if Instant::now() < wait_until => sleep(POLL).await,
            Err(availability) => return Ok(availability),
        }
    }
}

/// Records that the holders' workloads have appeared. Once they are deleted, another installation need not wait for
/// the reservation to run out.
pub(in crate::cluster) async fn mark(
    cluster: &Cluster,
    profile: &Profile,
    observed: &[Controller],
    deadline: Instant,
) -> Result<(), ApiError> {
    let mut swap = cluster.state.swap(profile, false, deadline);
    while let Some(marked) = shared_state::part(&*cluster.state.read(&mut swap).await?, ANNOTATION)
        .and_then(|stored: Reservation| stored.mark_seen(observed))
        && !swap.write(storing(&marked)).await?
    {}
    Ok(())
}

fn storing(reservation: &Reservation) -> Value {
    let mut change = shared_state::setting([(ANNOTATION, json!(reservation))]);
    change["spec"] = json!({"holderIdentity": reservation.latest.controller.workload.to_string()});
    change
}
