//! Watches RoleBindings and ClusterRoleBindings, to learn which roles are bound to the owner's controller.
//!
//! The watches run only while some record has `protect` and `runsAs`. Without the right to read bindings the
//! condition `protection` fails, and everything but those roles is still protected.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use crate::{
    cluster::Cluster,
    config::Identity,
    k8s::{
        client::{ApiError, Collection, watch::Event},
        object::{Binding, Kind},
    },
    rules::inventory,
    runtime::{Duty, Tasks},
};

impl Cluster {
    /// For each profile, the identities whose bindings have to be known.
    fn bound_identities(&self) -> Vec<BTreeSet<Identity>> {
        let records = self.caches.iter().map(|cache| cache.record());
        records.map(|record| if record.protects { record.runs_as.clone() } else { BTreeSet::new() }).collect()
    }

    fn needs_bindings(&self) -> bool {
        self.bound_identities().iter().any(|identities| !identities.is_empty())
    }

    /// True once each watch has listed, or has failed to.
    pub fn has_tried_bindings(&self) -> bool {
        !self.needs_bindings()
            || Kind::BINDINGS.iter().all(|kind| self.conditions.of(Duty::Protection, kind.name()).is_known())
    }

    /// A review could not list bindings. The condition fails until the watches have managed a list of their own.
    pub fn report_failed_list(&self, error: ApiError) {
        self.conditions.of(Duty::Protection, Kind::RoleBinding.name()).set(Some(error.into()));
        self.relist_bindings.notify_waiters();
    }

    fn on_binding(&self, kind: Kind, event: &Event<Binding>) {
        for cache in &self.caches {
            if cache.index().on_binding(kind, event) {
                self.changed.send_replace(());
            }
        }
    }
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, tasks: &mut Tasks) {
    for kind in Kind::BINDINGS {
        tasks.spawn("bindings", follow(Arc::clone(cluster), kind));
    }
}

/// Watches one kind of binding. A list keeps only the controller's bindings, so it is made again whenever `runsAs`
/// changes.
async fn follow(cluster: Arc<Cluster>, kind: Kind) -> Infallible {
    let condition = cluster.conditions.of(Duty::Protection, kind.name());
    let mut changes = cluster.changes();
    loop {
        let identities = cluster.bound_identities();
        let is_needed = cluster.needs_bindings();
        if !is_needed && condition.is_known() {
            cluster.on_binding(kind, &Event::Listed(Vec::new()));
            condition.set(None);
        }

        let is_controllers = |binding: &Binding| {
            let mut caches = cluster.caches.iter();
            caches.any(|cache| inventory::grants_the_controller(&cache.profile, &cache.record(), binding))
        };
        let report = |event| {
            cluster.on_binding(kind, &event);
            condition.set(if let Event::Interrupted(error) = event { Some(error.into()) } else { None });
        };
        let watch =
            cluster.api.watch(Collection::of(kind, "")).run(|binding| binding, is_controllers, report);
        let identities_change =
            async { while changes.changed().await.is_ok() && cluster.bound_identities() == identities {} };
        tokio::select! {
            never = watch, if is_needed => match never {},
            () = identities_change => {}
            () = cluster.relist_bindings.notified() => {}
        }
    }
}
