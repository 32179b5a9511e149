//! Reporting duplicates even if no request ever mentions them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{Cluster, ProfileCache};
use crate::finding;

/// After a change, so that a burst of them is looked at once.
const SETTLE: Duration = Duration::from_secs(1);
/// For a Lease that has run out, which no watch shows.
const LONGEST_REST: Duration = Duration::from_mins(1);
/// Events expire after an hour, so a lasting finding is repeated sooner than that.
const REPEAT: Duration = Duration::from_mins(30);
/// The gauges and `status` have them all.
const MOST_REPORTED: usize = 20;

pub async fn report(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let profile = &cache.profile;
    let (mut reported, mut last_seen, mut repeat_at) = (Vec::new(), None, Instant::now());
    let mut changes = cluster.changes();
    loop {
        drop(timeout(LONGEST_REST, changes.changed()).await);
        sleep(SETTLE).await;
        let (snapshot, is_due) = (cache.snapshot(), Instant::now() >= repeat_at);
        let leaders: Vec<_> = snapshot.leaders.iter().map(|lease| lease.namespace.clone()).collect();
        let is_as_before = last_seen.as_ref().is_some_and(|(record, existing, led)| {
            Arc::ptr_eq(record, &snapshot.record)
                && Arc::ptr_eq(existing, &snapshot.existing)
                && *led == leaders
        });
        if !cache.has_listed() || (is_as_before && !is_due) {
            continue;
        }
        let mut findings = finding::duplicates(snapshot.facts(profile));
        findings.truncate(MOST_REPORTED);
        for new in findings.iter().filter(|each| is_due || !reported.contains(*each)) {
            tracing::warn!(
                profile = profile.name,
                finding = new.code.name(),
                detail = new.message,
                "duplicate running"
            );
            cluster.events.warn(&cache, new.code.name(), &new.message);
        }
        if findings.is_empty() && !reported.is_empty() {
            tracing::info!(profile = profile.name, "no duplicate is left");
        }
        if is_due {
            repeat_at = Instant::now() + REPEAT;
        }
        (reported, last_seen) = (findings, Some((snapshot.record, snapshot.existing, leaders)));
    }
}
