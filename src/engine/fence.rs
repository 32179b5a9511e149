//! Keeps the replicas agreed on the rivals, and on whether the fence has given way.

use std::{convert::Infallible, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Cluster, Duty, ProfileCache, state};
use crate::{
    client::ApiError,
    diagnose::{Code, Finding, finding},
    policy::fence::{Phase, Shared},
};

const ANNOTATION: &str = "node-readiness-guard/fence";
const TICK: Duration = Duration::from_secs(5);
/// For the gauges. A verdict that could turn on another replica's rivals reads them first.
const READ_EVERY: Duration = Duration::from_mins(1);
const AFTER_AN_ERROR: Duration = Duration::from_secs(5);

pub async fn keep(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let (mut synced, mut due, mut was_reported) = (None, Instant::now(), false);
    let mut changes = cluster.changes();
    let known = || cache.index().fence().map(|fence| fence.shared().clone());
    loop {
        while known().is_none() {
            drop(changes.changed().await);
        }
        if known() != synced || Instant::now() >= due {
            let pause = if sync(&cluster, &cache, Instant::now() + READ_EVERY).await {
                READ_EVERY
            } else {
                AFTER_AN_ERROR
            };
            (synced, due) = (known(), Instant::now() + pause);
        }
        let has_given_way = cache.snapshot().recent.fence != Phase::Up;
        match (was_reported, has_given_way) {
            (false, true) => report(&cluster, &cache, &finding::given_way(&cache.profile)),
            (true, false) => tracing::info!(profile = cache.profile.name, "the fence is up again"),
            _ => {}
        }
        was_reported = has_given_way;
        sleep(TICK).await;
    }
}

/// Tells the other replicas before the rival is answered, as its next write is a taint.
pub async fn refused(cluster: &Cluster, cache: &ProfileCache, user_name: &str, patience: Instant) {
    if cache.index().fence().is_some_and(|fence| fence.refused(user_name, cluster.host.clock.now())) {
        report(cluster, cache, &finding::rivals(&cache.profile, &[user_name.to_owned()]));
        sync(cluster, cache, patience).await;
    }
}

fn report(cluster: &Cluster, cache: &ProfileCache, Finding { code, message, .. }: &Finding) {
    let what = if *code == Code::Rival { "a rival showed itself" } else { "the fence has given way" };
    tracing::warn!(profile = cache.profile.name, detail = message, "{what}");
    cluster.events.warn(cache, code.name(), message);
}

/// False if it failed, and this replica has to go by what it knows itself.
pub async fn sync(cluster: &Cluster, cache: &ProfileCache, patience: Instant) -> bool {
    let Ok(outcome) = timeout_at(patience, exchange(cluster, cache)).await else { return false };
    cluster.troubles.note(Duty::Fence, &cache.profile.name, &outcome);
    outcome.is_ok()
}

async fn exchange(cluster: &Cluster, cache: &ProfileCache) -> Result<(), ApiError> {
    let Cluster { state, host, .. } = cluster;
    loop {
        let lease = state.read(&cache.profile).await?;
        let stored: Shared =
            lease.as_ref().and_then(|lease| state::part(lease, ANNOTATION)).unwrap_or_default();
        let news = cache.index().fence().and_then(|fence| {
            fence.merge(&stored, host.clock.now());
            fence.has_news_for(&stored).then(|| fence.shared().clone())
        });
        match (news, lease) {
            (Some(_), None) => host.api.ensure_exists(&state.lease(&cache.profile)).await?,
            (Some(news), Some(lease))
                if !state::swap(&host.api, &lease, ANNOTATION, &news, json!({})).await? => {}
            _ => return Ok(()),
        }
    }
}
