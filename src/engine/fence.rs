//! Keeps the replicas agreed on the fence's evidence and rivals, and lets an unconfirmed fence fail open.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Cluster, Duty, ProfileCache, state};
use crate::{
    client::{ApiError, Collection},
    finding::{self, Code, Finding},
    object::{Kind, Lease, Object},
    policy::{
        Mode,
        fence::{Evidence, Gate, News},
        rules::identity::Observation,
    },
};

const RIVALS: &str = "node-readiness-guard/fence";
const EVIDENCE: &str = "node-readiness-guard/fence-evidence";
const TICK: Duration = Duration::from_secs(5);
/// This is for the gauges and the registration. A verdict that could turn on the stored state reads it first.
const READ_EVERY: Duration = Duration::from_mins(1);

pub async fn keep(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let (mut changes, mut refusals, mut reported) =
        (cluster.changes(), cache.refusals.subscribe(), Evidence::default());
    let mut pause = TICK;
    cluster.listed().await;
    loop {
        let is_fenced = cache.snapshot().record.fences_by_identity();
        if !is_fenced && cache.index().fence.has_unstored_evidence() {
            // This only clears what was known of an earlier `runsAs`, so a failure harms nothing.
            drop(Box::pin(exchange(&cluster, &cache, Instant::now() + TICK)).await);
        }
        let outcome = if is_fenced { Box::pin(step(&cluster, &cache)).await } else { Ok(()) };
        cluster.conditions.of(Duty::Fence, &cache.profile.name).note(&outcome);
        report_changes(&cluster, &cache, &mut reported);
        let is_busy = outcome.is_err() || {
            let fence = &cache.index().fence;
            fence.has_unstored_evidence() || fence.is_refusing(cluster.host.clock.uptime())
        };
        // After a change the controller's first write may have gone to another replica.
        let is_settled = cache.snapshot().settled_gates.is_superset(&Gate::all(&cache.profile));
        let rest = if is_busy {
            TICK
        } else if is_settled {
            READ_EVERY
        } else {
            pause
        };
        let woken = async {
            tokio::select! {
                _ = changes.changed() => {}
                _ = refusals.changed(), if !is_busy => {}
            }
        };
        let rest = if is_fenced { rest } else { Duration::MAX };
        pause = if timeout(rest, woken).await.is_ok() { TICK / 5 } else { READ_EVERY.min(2 * pause) };
    }
}

async fn step(cluster: &Cluster, cache: &ProfileCache) -> Result<(), ApiError> {
    exchange(cluster, cache, Instant::now() + TICK).await?;
    let clock = cluster.host.clock;
    if !cache.index().fence.is_refusing(clock.uptime()) {
        return Ok(());
    }
    let mut leases = Vec::new();
    for name in cache.profile.leases() {
        let all = Collection::of(Kind::Lease, "").named(name);
        leases.extend(cluster.api.list(&all, |lease: Object<_>| Some(Lease::from(lease))).await?);
    }
    cache.index().fence.fail_open_if_overdue(leases, clock.uptime());
    if cache.index().fence.has_unstored_evidence() {
        exchange(cluster, cache, Instant::now() + TICK).await
    } else {
        Ok(())
    }
}

/// Tells the other replicas before the request is answered, as its author's next write may go to one of them.
pub async fn learn(
    cluster: &Cluster,
    cache: &ProfileCache,
    user_name: &str,
    seen: Observation<'_>,
    deadline: Instant,
) {
    let clock = cluster.host.clock;
    let is_news = match seen {
        Observation::Controller(gate) => cache.index().fence.confirm(&cache.profile, gate),
        Observation::Rival(gate, lease) => {
            if cluster.settings.mode == Mode::Deny && !cache.profile.has_strict_fence() {
                let fence = &mut cache.index().fence;
                fence.refused(gate, user_name, lease, clock.uptime());
                cache.refusals.send_if_modified(|()| fence.is_refusing(clock.uptime()));
            }
            let is_new = cache.index().fence.add_rival(user_name, clock.steady());
            if is_new {
                report(
                    cluster,
                    cache,
                    &finding::rivals(cache.snapshot().facts(&cache.profile), &[user_name.to_owned()]),
                );
            }
            is_new
        }
    };
    if is_news {
        sync(cluster, cache, deadline).await;
        cache.refusals.send_replace(());
    }
}

fn report_changes(cluster: &Cluster, cache: &ProfileCache, reported: &mut Evidence) {
    let known = cache.snapshot();
    let evidence = &known.recent.fence;
    if !evidence.admitted().is_subset(&reported.admitted()) {
        report(cluster, cache, &finding::failed_open(known.facts(&cache.profile)));
    } else if reported.has_failed_open() && !evidence.has_failed_open() {
        tracing::info!(profile = cache.profile.name, "the fence holds again");
    }
    if !evidence.confirmed().is_subset(reported.confirmed()) {
        tracing::info!(profile = cache.profile.name, "runsAs is confirmed");
    }
    reported.clone_from(evidence);
}

fn report(cluster: &Cluster, cache: &ProfileCache, Finding { code, message, .. }: &Finding) {
    let what = if *code == Code::Rival { "a rival showed itself" } else { "the fence has failed open" };
    tracing::warn!(profile = cache.profile.name, detail = message, "{what}");
    cluster.events.warn(cache, code.name(), message);
}

/// If this fails, the replica goes by what it knows itself.
pub async fn sync(cluster: &Cluster, cache: &ProfileCache, deadline: Instant) {
    if let outcome @ Err(_) = exchange(cluster, cache, deadline).await {
        cluster.conditions.of(Duty::Fence, &cache.profile.name).note(&outcome);
    }
}

pub async fn exchange(cluster: &Cluster, cache: &ProfileCache, deadline: Instant) -> Result<(), ApiError> {
    let (Cluster { state, host, .. }, settled) = (cluster, cache.index().fence.settled());
    let mut update = state.update(&cache.profile, false, deadline);
    loop {
        let lease = update.read().await?;
        let stored: Evidence = state::part(&lease, EVIDENCE).unwrap_or_default();
        let rivals = state::part(&lease, RIVALS).unwrap_or_default();
        let News { mut evidence, rivals } =
            cache.index().fence.merge(&cache.profile, &stored, &rivals, host.clock.steady());
        // In a rollout that changes `runsAs`, the old replicas must not undo what the new ones store.
        let is_anothers =
            evidence.as_ref().is_some_and(|own| !own.is_about_the_same(&stored)) && !stored.is_blank();
        if is_anothers && !update.swap.in_time(host.election.is_leader().map(Ok)).await? {
            evidence = None;
        }
        if evidence.is_none() && rivals.is_none() {
            break;
        }
        let parts = evidence
            .iter()
            .map(|part| (EVIDENCE, json!(part)))
            .chain(rivals.map(|part| (RIVALS, json!(part))));
        if update.swap.write(state::setting(parts)).await? {
            evidence.into_iter().for_each(|evidence| cache.index().fence.has_stored(evidence));
            break;
        }
    }
    if cache.index().fence.settled() != settled {
        cluster.changed.send_replace(());
    }
    Ok(())
}
