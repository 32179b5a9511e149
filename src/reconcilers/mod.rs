//! The background work, one reconciler in each file.

pub mod certificate;
mod duplicates;
mod fence;
pub mod files;
mod namespaces;
pub mod path_key;
mod policy;
pub mod probe;
mod record;
pub mod registration;
mod reservation;
pub mod tenant;
pub mod tenant_statuses;

use std::sync::Arc;

use self::registration::token::PathToken;
use crate::{engine::Cluster, policy::Mode, tasks::Tasks};

/// Starts those of one guarded cluster.
pub fn start(cluster: &Arc<Cluster>, tasks: &mut Tasks) -> Option<Arc<PathToken>> {
    for cache in &cluster.caches {
        namespaces::start(cluster, cache, tasks);
        duplicates::start(cluster, cache, tasks);
        fence::start(cluster, cache, tasks);
        if cluster.settings.mode == Mode::Deny {
            reservation::start(cluster, cache, tasks);
            record::start(cluster, cache, tasks);
        }
    }
    registration::start(cluster, cluster.settings.registration.clone()?, tasks)
}
