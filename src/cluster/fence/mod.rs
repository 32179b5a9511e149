//! The fence's reconciler. It keeps the shared state in step with `learning`, and lets an unconfirmed fence fail
//! open.

pub mod learning;

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{Cluster, ProfileCache};
use crate::{
    k8s::{
        client::{ApiError, CALL_DEADLINE, Collection},
        object::{Kind, Lease, Object},
    },
    rules::{
        fence::{Evidence, Gate},
        finding::{self, Finding},
    },
    runtime::{Action, Context, Duty, Outcome, Reconciler, Runner, Tasks},
};

const WHILE_REFUSING: Duration = Duration::from_secs(5);
/// The bounds of the polling interval. Polling is for the gauges and the registration, as a verdict reads the state
/// itself.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_mins(1);

struct FenceReconciler {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    reported: Evidence,
    changes: watch::Receiver<()>,
    last_change: Instant,
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    let runner = Runner::reporting(cluster.conditions.of(Duty::Fence, &cache.profile.name))
        .on(cluster.changes())
        .on(cache.fence_changed.subscribe());
    let changes = cluster.changes();
    let cluster = Arc::clone(cluster);
    let cache = Arc::clone(cache);
    let reconciler = FenceReconciler {
        cluster,
        cache,
        reported: Evidence::default(),
        changes,
        last_change: Instant::now(),
    };
    tasks.spawn("fence", runner.run(reconciler));
}

impl Reconciler for FenceReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        self.cluster.require_synced()?;
        if !self.cache.record().fences_by_identity() {
            if self.cache.index().fence.has_unstored_evidence() {
                // This only clears what was known of an earlier `runsAs`, so a failure harms nothing.
                drop(self.exchange().await);
            }
            return Ok(Action::AwaitChange);
        }
        let outcome = self.fail_open_if_overdue().await;
        self.report_changes();
        outcome?;
        if self.changes.borrow_and_update().has_changed() {
            self.last_change = Instant::now();
        }
        let fence = &self.cache.index().fence;
        Ok(Action::Requeue(
            if fence.has_unstored_evidence() || fence.is_refusing(self.cluster.host.clock.uptime()) {
                WHILE_REFUSING
            } else if fence.settled().is_superset(&Gate::all(&self.cache.profile)) {
                LONGEST_REST
            } else {
                // Poll often just after a change, when the controller's first write may have gone to another
                // replica.
                self.last_change.elapsed().clamp(SHORTEST_REST, LONGEST_REST)
            },
        ))
    }
}

impl FenceReconciler {
    async fn exchange(&self) -> Result<(), ApiError> {
        learning::exchange(&self.cluster, &self.cache, Instant::now() + CALL_DEADLINE).await
    }

    /// Reads the shared state first, because another replica may have confirmed the fence.
    async fn fail_open_if_overdue(&self) -> Result<(), ApiError> {
        let Self { cluster, cache, .. } = self;
        let clock = self.cluster.host.clock;
        self.exchange().await?;
        if !cache.index().fence.is_refusing(clock.uptime()) {
            return Ok(());
        }
        let mut leases = Vec::new();
        for name in cache.profile.leases() {
            let all = Collection::of(Kind::Lease, "").named(name);
            leases.extend(cluster.api.list(&all, |lease: Object<_>| Some(Lease::from(lease))).await?);
        }
        cache.index().fence.fail_open_if_overdue(leases, clock.uptime());
        if cache.index().fence.has_unstored_evidence() { self.exchange().await } else { Ok(()) }
    }

    fn report_changes(&mut self) {
        let known = self.cache.snapshot();
        let profile = &*self.cache.profile;
        let evidence = &known.learnt.fence;
        if !evidence.admitted().is_subset(&self.reported.admitted()) {
            let Finding { code, message, .. } = finding::failed_open(known.facts());
            tracing::warn!(profile = profile.name, detail = message, "the fence has failed open");
            self.cluster.events.warn(&self.cache, code.name(), &message);
        } else if self.reported.has_failed_open() && !evidence.has_failed_open() {
            tracing::info!(profile = profile.name, "the fence holds again");
        }
        if !evidence.confirmed().is_subset(self.reported.confirmed()) {
            tracing::info!(profile = profile.name, "runsAs is confirmed");
        }
        self.reported.clone_from(evidence);
    }
}
