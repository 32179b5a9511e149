//! Finds the workloads that came with a controller, and that were there before it.
//!
//! The watches of workloads keep only what the inventory tracks at that moment. So whenever the owner has another
//! controller, this lists the workloads in that one's namespace again.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    cluster::{Cluster, ProfileCache},
    k8s::{
        client::{ApiError, Collection},
        object::{Kind, Object},
    },
    rules::inventory::{Bundle, Inventory},
    runtime::{Action, Context, Duty, Failure, Outcome, Reconciler, Runner, Tasks},
};

struct SiblingFinder {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    name: String,
    /// The bundles, and the UIDs of the owner's controllers, at the last list.
    listed_for: (Vec<Bundle>, Vec<String>),
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    let name = format!("workloads of {}", cache.profile.name);
    cluster.expect_first_list(&name);
    let runner = Runner::reporting(cluster.conditions.of(Duty::Watch, &name)).on(cluster.changes());
    let finder = SiblingFinder {
        cluster: Arc::clone(cluster),
        cache: Arc::clone(cache),
        name,
        listed_for: Default::default(),
    };
    tasks.spawn("siblings", runner.run(finder));
}

impl Reconciler for SiblingFinder {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        self.cluster.require_synced()?;
        let inventory = self.cache.inventory();
        let uids = inventory.own_controllers().map(|each| each.uid.clone()).collect();
        let wanted = (inventory.bundles.clone(), uids);
        if wanted != self.listed_for {
            if let Err(failure) = self.list(&inventory).await.map_err(Failure::from) {
                if !failure.is_outage() {
                    self.cluster.end_first_list(&self.name);
                }
                return Err(failure.into());
            }
            self.listed_for = wanted;
        }
        self.cluster.end_first_list(&self.name);
        Ok(Action::AwaitChange)
    }
}

impl SiblingFinder {
    async fn list(&self, inventory: &Inventory) -> Result<(), ApiError> {
        let namespaces: BTreeSet<_> = inventory.bundles.iter().map(|bundle| &bundle.namespace).collect();
        for namespace in namespaces {
            for kind in Kind::SCALABLE {
                let tracked = |found: Object| Some(found.metadata).filter(|it| inventory.tracks(kind, it));
                let all = Collection::of(kind, namespace).metadata_only();
                let siblings = self.cluster.api.list(&all, tracked).await?;
                if self.cache.index().on_siblings(kind, siblings) {
                    self.cluster.changed.send_replace(());
                }
            }
        }
        Ok(())
    }
}
