//! Shares between replicas what requests have shown: the fence's evidence, the rivals and the adopters.
//!
//! A replica merges what it knows with the shared Lease, and writes the Lease back if it knows more.

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    cluster::{Cluster, ProfileCache, shared_state},
    config::Mode,
    k8s::{client::ApiError, object::Meta},
    rules::{
        decision::fence_by_identity::Observation,
        fence::{Evidence, UnstoredChanges},
        finding::{self, Finding},
    },
    runtime::Duty,
    text::clipped,
};

const RIVALS: &str = "node-readiness-guard/fence";
const ADOPTERS: &str = "node-readiness-guard/adopters";
const EVIDENCE: &str = "node-readiness-guard/fence-evidence";

/// Records what a write has shown. News is stored before the answer, as the author's next write may go to another
/// replica.
pub(in crate::cluster) async fn learn(
    cluster: &Cluster,
    cache: &ProfileCache,
    user_name: &str,
    seen: Observation<'_>,
    deadline: Instant,
) {
    let clock = cluster.host.clock;
    let profile = &*cache.profile;
    let was_refusing = cache.index().fence.is_refusing(clock.uptime());
    let is_news = match seen {
        Observation::Controller(gate) => cache.index().fence.confirm(profile, gate),
        Observation::OnlyController(gate) => {
            cache.index().fence.fail_open(gate, &[clipped(user_name).into_owned()].into());
            true
        }
        Observation::Rival(gate, lease) => {
            if cluster.settings.mode == Mode::Deny && !profile.has_strict_fence() {
                cache.index().fence.refused(gate, user_name, lease, clock.uptime());
            }
            let is_new = cache.index().fence.add_rival(user_name, clock.steady());
            if is_new {
                let Finding { code, message, .. } =
                    finding::rivals(cache.snapshot().facts(), &[user_name.to_owned()]);
                tracing::warn!(profile = profile.name, detail = message, "a rival showed itself");
                cluster.events.warn(cache, code.name(), &message);
            }
            is_new
        }
    };
    if is_news {
        sync(cluster, cache, deadline).await;
    }
    if is_news || was_refusing != cache.index().fence.is_refusing(clock.uptime()) {
        cache.fence_changed.send_replace(());
    }
}

/// Exchanges with the shared Lease during a review. If that fails or is rate-limited, the replica goes by what it
/// knows.
pub(in crate::cluster) async fn sync(cluster: &Cluster, cache: &ProfileCache, deadline: Instant) {
    if !cluster.state.try_book_call_for_review() {
        return;
    }
    if let outcome @ Err(_) = exchange(cluster, cache, deadline).await {
        cluster.conditions.of(Duty::Fence, &cache.profile.name).note(&outcome);
        cache.fence_changed.send_replace(());
    }
}

/// Takes in a Lease that was read earlier, so that the replica knows the fence before it can read the Lease itself.
pub(in crate::cluster) fn absorb(cluster: &Cluster, cache: &ProfileCache, lease: &Meta) {
    let evidence = shared_state::part(lease, EVIDENCE);
    let rivals = shared_state::part(lease, RIVALS);
    let now = cluster.host.clock.steady();
    let mut index = cache.index();
    index.fence.merge(&cache.profile, &evidence.unwrap_or_default(), &rivals.unwrap_or_default(), now);
    index.adopters.merge(&shared_state::part(lease, ADOPTERS).unwrap_or_default(), now);
}

pub(in crate::cluster) async fn exchange(
    cluster: &Cluster,
    cache: &ProfileCache,
    deadline: Instant,
) -> Result<(), ApiError> {
    let Cluster { state, host, .. } = cluster;
    let settled_before = cache.index().fence.settled();
    let mut swap = state.swap(&cache.profile, false, deadline);
    loop {
        let lease = cluster.state.read(&mut swap).await?;
        let stored: Evidence = shared_state::part(&lease, EVIDENCE).unwrap_or_default();
        let rivals = shared_state::part(&lease, RIVALS).unwrap_or_default();
        let UnstoredChanges { mut evidence, rivals } =
            cache.index().fence.merge(&cache.profile, &stored, &rivals, host.clock.steady());
        // In a rollout that changes `runsAs`, the old replicas must not undo what the new ones store.
        let is_anothers =
            evidence.as_ref().is_some_and(|own| !own.has_same_runs_as(&stored)) && !stored.is_blank();
        if is_anothers && !swap.in_time(host.election.try_acquire().map(Ok)).await? {
            evidence = None;
        }
        let adopters = {
            let own = &mut cache.index().adopters;
            let theirs = shared_state::part(&lease, ADOPTERS).unwrap_or_default();
            own.merge(&theirs, host.clock.steady()).then(|| json!(own))
        };
        if evidence.is_none() && rivals.is_none() && adopters.is_none() {
            break;
        }
        let parts = evidence
            .iter()
            .map(|part| (EVIDENCE, json!(part)))
            .chain(rivals.map(|part| (RIVALS, json!(part))));
        let parts = parts.chain(adopters.map(|part| (ADOPTERS, part)));
        if swap.write(shared_state::setting(parts)).await? {
            if let Some(evidence) = evidence {
                cache.index().fence.mark_stored(evidence);
            }
            break;
        }
    }
    if cache.index().fence.settled() != settled_before {
        cluster.changed.send_replace(());
    }
    Ok(())
}
