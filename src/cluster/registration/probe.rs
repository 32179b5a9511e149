//! Finds out whether the API server can reach the guard, by sending it a dry run.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    cluster::{Cluster, events},
    k8s::{client::Collection, object::Kind},
    runtime::{
        Action, Cached, Context, Duty, Failure, FailureReason, Halt, Outcome, Reconciler, Runner,
        StoredRegistration, Tasks,
    },
    webhook::{
        probe,
        registration::{Endpoint, is_probe_entry},
    },
};

const SECONDS_BETWEEN_PROBES: std::ops::Range<u64> = 55..65;
/// For this long the probe is retried quickly. A new Service takes a few seconds to be routed, and nothing fails
/// closed until then.
const AT_FIRST: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const UNREACHABLE_AFTER: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reachability {
    /// The probe has not come back, but has not been failing for long either.
    #[default]
    Pending,
    Reachable,
    Unreachable,
    /// The API server does not let the guard find out.
    Unknown,
}

struct ProbeReconciler {
    cluster: Arc<Cluster>,
    endpoint: Endpoint,
    registration: Cached<StoredRegistration>,
    /// Since when the probe has been accepted without the guard's answer.
    failing_since: Option<Instant>,
    /// Since when the API server has been refusing the probe.
    refused_since: Option<Instant>,
    /// The last probe that the API server accepted did not reach the guard.
    was_unanswered: bool,
}

pub(in crate::cluster) fn start(
    cluster: &Arc<Cluster>,
    endpoint: Endpoint,
    registration: Cached<StoredRegistration>,
    tasks: &mut Tasks,
) {
    let runner = Runner::reporting(cluster.conditions.of(Duty::Probe, "")).on(registration.clone());
    let cluster = Arc::clone(cluster);
    let reconciler = ProbeReconciler {
        cluster,
        endpoint,
        registration,
        failing_since: None,
        refused_since: None,
        was_unanswered: false,
    };
    tasks.spawn("probe", runner.run(reconciler));
}

impl Reconciler for ProbeReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let failing_since = self.failing_since.take();
        let refused_since = self.refused_since.take();
        if !self.is_registered()? {
            self.cluster.set_reachability(Reachability::Pending);
            return Ok(Action::AwaitChange);
        }
        let api = self.cluster.api.with_dry_run(true);
        let all = Collection::of(Kind::Event, events::NAMESPACE);
        let (warnings, outcome) = api.attempt_create(&all, &probe::event()).await;
        if warnings.iter().any(|each| each == probe::ANSWER) {
            self.was_unanswered = false;
            self.cluster.set_reachability(Reachability::Reachable);
            return Ok(Action::Requeue(Duration::from_secs(fastrand::u64(SECONDS_BETWEEN_PROBES))));
        }
        if let Err(failure) = outcome.map_err(Failure::from) {
            // A passing error must not close a registration that had to be opened.
            let is_outage =
                matches!(failure.reason, FailureReason::ApiUnavailable | FailureReason::Unauthorized);
            self.refused_since = (!is_outage).then(|| refused_since.unwrap_or_else(Instant::now));
            let is_lasting = |since: Instant| !self.was_unanswered || since.elapsed() >= UNREACHABLE_AFTER;
            let may_not_probe = self.refused_since.is_some_and(is_lasting);
            self.cluster.set_reachability(if may_not_probe {
                Reachability::Unknown
            } else {
                Reachability::Pending
            });
            return Err(failure.into());
        }
        self.was_unanswered = true;
        let failing_for = self.failing_since.insert(failing_since.unwrap_or_else(Instant::now)).elapsed();
        if failing_for >= UNREACHABLE_AFTER {
            self.cluster.set_reachability(Reachability::Unreachable);
            let cause = format!(
                "the API server does not reach the guard at {}, so nothing is judged",
                self.endpoint.address()
            );
            return Err(FailureReason::Unreachable.because(cause).into());
        }
        // The registration may have gone without a watch showing it, as after a restore. So list again.
        if self.cluster.set_reachability(Reachability::Pending) == Reachability::Reachable {
            api.relist_all_watches();
        }
        Err(Halt::Unknown(Action::Requeue(if failing_for < AT_FIRST { FIRST_RETRY } else { RETRY })))
    }
}

impl ProbeReconciler {
    fn is_registered(&self) -> Result<bool, Halt> {
        let registration = self.registration.borrow();
        let stored = registration.fresh().map_err(|_| Halt::Unknown(Action::AwaitChange))?;
        let mut entries = stored
            .into_iter()
            .flat_map(|stored| &*stored.spec.outlines)
            .filter(|each| is_probe_entry(&each.name));
        Ok(entries.any(|each| {
            Endpoint::of(&each.client_config).is_some_and(|theirs| self.endpoint.path_to(&theirs).is_some())
        }))
    }
}
