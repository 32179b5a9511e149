//! Marks a reservation's holders as seen when the cache shows their workloads, and checks now and then that the
//! guard is able to take a reservation.
//!
//! Every replica does this, since the one that admitted a holder may be gone.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    cluster::{Cluster, ProfileCache, reservation},
    k8s::client::CALL_DEADLINE,
    runtime::{Action, Condition, Context, Duty, Outcome, Reconciler, Runner, Tasks},
};

const DRY_RUN_EVERY: Duration = Duration::from_mins(5);

struct ReservationReconciler {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    condition: Condition,
    next_dry_run: Instant,
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    // A review that fails to reserve also sets this condition, which wakes the reconciler.
    let condition = cluster.conditions.of(Duty::Reservation, &cache.profile.name);
    let runner = Runner::reporting(condition.clone())
        .on(cluster.changes())
        .on_each(cluster.conditions.changes_of(&[Duty::Reservation]));
    let cluster = Arc::clone(cluster);
    let cache = Arc::clone(cache);
    tasks.spawn(
        "reservation",
        runner.run(ReservationReconciler { cluster, cache, condition, next_dry_run: Instant::now() }),
    );
}

impl Reconciler for ReservationReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let Self { cluster, cache, .. } = self;
        // A reservation that is never marked runs out by itself, so a failed write is not retried.
        let mut observed = cache.take_observations();
        if !observed.is_empty() {
            observed.extend_from_slice(&cache.inventory().controllers);
            reservation::mark(cluster, &cache.profile, &observed, Instant::now() + CALL_DEADLINE).await?;
        }
        // A dry run shows a missing namespace or a full quota before anyone installs.
        if Instant::now() >= self.next_dry_run || self.condition.is_failing() {
            let lease = cluster.state.lease(&cache.profile);
            let api = cluster.host.api.with_dry_run(true);
            api.metadata(&lease).await?;
            api.apply(&lease, serde_json::json!({})).await?;
            self.next_dry_run = Instant::now() + DRY_RUN_EVERY;
        }
        Ok(Action::Requeue(self.next_dry_run - Instant::now()))
    }
}
