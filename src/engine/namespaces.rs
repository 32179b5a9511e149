//! Finding out which controllers are in a namespace that is being deleted.
//!
//! The few that matter are polled, so that the guard needs no right to list all namespaces.

use std::{convert::Infallible, sync::Arc};

use tokio::time::{Instant, timeout_at};

use super::{Cluster, ProfileCache};

/// How many are read again in each interval. Others wait their turn.
const PER_INTERVAL: usize = 20;

pub async fn follow(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let interval = cluster.api.poll_interval();
    let (mut changes, mut due, mut turn) = (cluster.changes(), Instant::now() + interval, 0);
    loop {
        drop(timeout_at(due, changes.changed()).await);
        let (mut known, mut unread): (Vec<_>, Vec<_>) =
            cache.index().namespaces().into_iter().partition(|(_, is_read)| *is_read);
        if Instant::now() >= due {
            turn = (turn + PER_INTERVAL) % known.len().max(1);
            known.rotate_left(turn);
            unread.extend(known.into_iter().take(PER_INTERVAL));
            due = Instant::now() + interval;
        }
        for (name, _) in unread {
            match cluster.fresh.namespace(&name).await {
                Ok(state) => {
                    if cache.index().on_namespace(name, state) {
                        cluster.changed.send_replace(());
                    }
                }
                Err(error) => {
                    tracing::debug!(cause = error.to_string(), "cannot tell whether a namespace is going");
                    break;
                }
            }
        }
    }
}
