//! Reports duplicates that are already running, as Events and in the log.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Cluster, ProfileCache};
use crate::{
    rules::finding::{self, Finding},
    runtime::{Action, Context, Outcome, Reconciler, Runner, Tasks},
};

/// The wait after a change, so that a burst of changes is looked at once.
const SETTLE: Duration = Duration::from_secs(1);
/// The longest time between two looks. No watch shows that a Lease has run out.
const LONGEST_REST: Duration = Duration::from_mins(1);
/// Events expire after an hour, so a lasting finding is repeated sooner than that.
const REPEAT: Duration = Duration::from_mins(30);
/// The most duplicates that are reported here. The gauges and `status` have them all.
const MOST_REPORTED: usize = 20;

struct DuplicateReporter {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    reported: Vec<Finding>,
    repeat_at: Instant,
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    let runner = Runner::default().on(cluster.changes());
    let cluster = Arc::clone(cluster);
    let cache = Arc::clone(cache);
    tasks.spawn(
        "duplicates",
        runner.run(DuplicateReporter { cluster, cache, reported: Vec::new(), repeat_at: Instant::now() }),
    );
}

impl Reconciler for DuplicateReporter {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let Self { cluster, cache, reported, repeat_at } = self;
        cluster.require_synced()?;
        sleep(SETTLE).await;
        let profile = &cache.profile;
        let is_due = Instant::now() >= *repeat_at;
        let mut findings = finding::duplicates(cache.snapshot().facts());
        findings.truncate(MOST_REPORTED);
        for Finding { code, message, .. } in
            findings.iter().filter(|each| is_due || !reported.contains(*each))
        {
            tracing::warn!(
                profile = profile.name,
                finding = code.name(),
                detail = message,
                "duplicate running"
            );
            cluster.events.warn(cache, code.name(), message);
        }
        if is_due {
            *repeat_at = Instant::now() + REPEAT;
        }
        // A stale cache shows no leader at all, which does not mean that a duplicate has gone.
        if cache.interruption().is_none() || !findings.is_empty() {
            if findings.is_empty() && !reported.is_empty() {
                tracing::info!(profile = profile.name, "no duplicate is left");
            }
            *reported = findings;
        }
        Ok(if reported.is_empty() { Action::AwaitChange } else { Action::Requeue(LONGEST_REST) })
    }
}
