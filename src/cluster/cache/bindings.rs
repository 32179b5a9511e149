//! Watches RoleBindings and ClusterRoleBindings, and tells each profile's index what they grant its controller.
//!
//! The watches run only while some record has `protect` and `runsAs`. Without the right to read bindings the
//! condition `protection` fails, and everything but the controller's roles is still protected.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use crate::{
    cluster::Cluster,
    config::Identity,
    k8s::{
        client::{Collection, watch::Event},
        object::{Binding, Kind},
    },
    rules::inventory::bindings::BindingDigest,
    runtime::{Duty, Failure, Tasks},
    sync::lock,
};

/// What one binding counts for against a fleet tenant's limit on memory.
const DIGEST_BYTES: usize = 128;

impl Cluster {
    /// For each profile, the identities whose bindings have to be known.
    fn bound_identities(&self) -> Vec<BTreeSet<Identity>> {
        let records = self.caches.iter().map(|cache| cache.record());
        records.map(|record| if record.protects { record.runs_as.clone() } else { BTreeSet::new() }).collect()
    }

    fn digest(&self, kind: Kind, binding: &Binding) -> BindingDigest {
        let records: Vec<_> = self.caches.iter().map(|cache| cache.record()).collect();
        let owners = self.caches.iter().zip(&records).map(|(cache, record)| (&*cache.profile, &**record));
        BindingDigest::of(kind, binding, owners)
    }

    fn on_binding(&self, kind: Kind, event: Event<BindingDigest>) {
        let mut bindings = lock(&self.bindings);
        let may_matter = match event {
            Event::Listed(all) => {
                bindings.replace_all(kind, all);
                true
            }
            Event::Written(digest) => bindings.put(kind, digest),
            Event::Deleted(digest) => bindings.remove(kind, &digest),
            Event::Alive | Event::Interrupted(_) => false,
        };
        for cache in self.caches.iter().filter(|_| may_matter) {
            if cache.index().on_grants(bindings.grants(&cache.profile)) {
                self.changed.send_replace(());
            }
        }
    }
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, tasks: &mut Tasks) {
    for kind in Kind::BINDINGS {
        cluster.expect_first_list(kind.plural());
        tasks.spawn("bindings", follow(Arc::clone(cluster), kind));
    }
}

/// Watches one kind of binding. A digest depends on `runsAs`, so they are listed again whenever that changes.
async fn follow(cluster: Arc<Cluster>, kind: Kind) -> Infallible {
    let condition = cluster.conditions.of(Duty::Protection, kind.name());
    let mut changes = cluster.changes();
    loop {
        let identities = cluster.bound_identities();
        let is_needed = identities.iter().any(|each| !each.is_empty());
        if !is_needed && condition.is_known() {
            cluster.on_binding(kind, Event::Listed(Vec::new()));
            condition.set(None);
        }

        let report = |event| {
            let failure =
                if let Event::Interrupted(error) = &event { Some(error.clone().into()) } else { None };
            cluster.on_binding(kind, event);
            if !failure.as_ref().is_some_and(Failure::is_outage) {
                cluster.end_first_list(kind.plural());
            }
            condition.set(failure);
        };
        let watch = cluster.api.watch(Collection::of(kind, "")).keeping_at_most(DIGEST_BYTES);
        let identities_change = async {
            while changes.changed().await.is_ok() {
                // A record that is only on the CRD is not known until that has been listed.
                let is_record_known = cluster.require_synced().is_ok();
                if cluster.bound_identities() != identities {
                    break;
                }
                if is_record_known && !is_needed {
                    cluster.end_first_list(kind.plural());
                }
            }
        };
        tokio::select! {
            never = watch.run(|binding| cluster.digest(kind, &binding), |_| true, report), if is_needed => match never {},
            () = identities_change => {}
        }
    }
}
