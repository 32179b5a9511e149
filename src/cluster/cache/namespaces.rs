//! Finds out whether a controller's namespace is being deleted.
//!
//! Only the controllers' namespaces matter. They are polled, so that the guard needs no right to list all
//! namespaces.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    cluster::{Cluster, ProfileCache},
    runtime::{Action, Context, Duty, Outcome, Reconciler, Runner, Tasks},
};

/// The most namespaces that are read again in one interval. The others are read in later intervals.
const PER_INTERVAL: usize = 20;

struct NamespaceReconciler {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    due: Instant,
    /// The position of the first namespace that was last read again.
    offset: usize,
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    let runner =
        Runner::reporting(cluster.conditions.of(Duty::Watch, &cache.profile.name)).on(cluster.changes());
    let cluster = Arc::clone(cluster);
    let cache = Arc::clone(cache);
    tasks.spawn(
        "namespaces",
        runner.run(NamespaceReconciler { cluster, cache, due: Instant::now(), offset: 0 }),
    );
}

impl Reconciler for NamespaceReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let Self { cluster, cache, due, offset } = self;
        let (mut known, mut unread): (Vec<_>, Vec<_>) =
            cache.index().namespaces().into_iter().partition(|(_, is_read)| *is_read);
        let is_due = Instant::now() >= *due;
        if is_due {
            *offset = (*offset + PER_INTERVAL) % known.len().max(1);
            known.rotate_left(*offset);
            unread.extend(known.into_iter().take(PER_INTERVAL));
        }
        for (name, _) in unread {
            let state = cluster.live_reads.namespace(&name).await?;
            if cache.index().on_namespace(name, state) {
                cluster.changed.send_replace(());
            }
        }
        if is_due {
            *due = Instant::now() + cluster.api.poll_interval();
        }
        Ok(Action::Requeue(*due - Instant::now()))
    }
}
