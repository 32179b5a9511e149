//! Watches the bindings, to learn which roles are the owner's. All else works without the right to.

use std::sync::Arc;

use super::{Cluster, ProfileCache};
use crate::{
    client::{Collection, watch::Event},
    object::{Binding, Kind},
    reconcile::Duty,
    tasks::Tasks,
};

impl Cluster {
    fn protecting(&self) -> impl Iterator<Item = &Arc<ProfileCache>> {
        self.caches.iter().filter(|cache| cache.profile.declared().is_some_and(|record| record.protects))
    }

    /// A list that has failed counts too.
    pub(super) fn has_tried_bindings(&self) -> bool {
        self.protecting().next().is_none()
            || Kind::BINDINGS.iter().all(|kind| self.conditions.of(Duty::Protection, kind.name()).is_known())
    }
}

pub fn start(cluster: &Arc<Cluster>, tasks: &mut Tasks) {
    for kind in Kind::BINDINGS.into_iter().filter(|_| cluster.protecting().next().is_some()) {
        let (selecting, cluster) = (Arc::clone(cluster), Arc::clone(cluster));
        let watch = cluster.api.watch(Collection::of(kind, ""));
        let condition = cluster.conditions.of(Duty::Protection, kind.name());
        let is_owners = move |binding: &Binding| {
            selecting.protecting().any(|cache| cache.record().protects_binding(binding))
        };
        let report = move |event| {
            for cache in cluster.protecting() {
                if cache.index().on_binding(kind, &event) {
                    cluster.changed.send_replace(());
                }
            }
            condition.set(if let Event::Interrupted(error) = event { Some(error.into()) } else { None });
        };
        tasks.spawn("bindings", watch.run(|binding| binding, is_owners, report));
    }
}
