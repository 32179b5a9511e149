//! Watches the objects of a profile's CRD, and puts them into its index.
//!
//! The watch runs only while the CRD exists and the inventory needs its objects: to remember those that writers
//! create, or to know the owner's taints. Without the right to read them the condition `protection` fails, and
//! labels and releases still protect.

use std::{convert::Infallible, sync::Arc};

use serde_json::Value;

use crate::{
    cluster::{Cluster, ProfileCache},
    k8s::{
        client::{Collection, watch::Event},
        object::{HELM_CHART, Object, Rule, VELERO_RESTORE},
    },
    rules::PROTECT,
    runtime::{Duty, Tasks},
};

/// What one rule counts for against a fleet tenant's limit on memory. Its status, which can be huge, is not kept.
const RULE_BYTES: usize = 1024;

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    if cache.profile.remembers_rules() || !cache.profile.taints.is_empty() {
        cluster.expect_first_list(&cache.profile.crd);
        tasks.spawn("rules", follow(Arc::clone(cluster), Arc::clone(cache)));
    }
}

impl ProfileCache {
    /// The version in which to watch the rules. `None` if they need no watch now.
    fn version_of_rules(&self) -> Option<String> {
        let index = self.index();
        index.version_to_read.clone().filter(|_| !index.record().writers.is_empty())
    }

    /// Leaves out whatever the inventory does not look at. So a write of the rule's status is no change.
    fn digest(&self, mut object: Object<Value>) -> Arc<Rule> {
        let telling = [PROTECT, &self.profile.owner_label, HELM_CHART, VELERO_RESTORE];
        let labels = object.metadata.labels.into_iter();
        object.metadata.labels = labels.filter(|(key, _)| telling.contains(&key.as_str())).collect();
        object.metadata.resource_version = String::new();
        Arc::new(object.into())
    }
}

async fn follow(cluster: Arc<Cluster>, cache: Arc<ProfileCache>) -> Infallible {
    let condition = cluster.conditions.of(Duty::Protection, &cache.profile.crd);
    let (plural, group) = cache.profile.resource();
    let mut changes = cluster.changes();
    let report = |event: Event<Arc<Rule>>| {
        condition.set(match &event {
            // A new CRD is not served at once, and one that is deleted stops being served before it has gone.
            Event::Interrupted(error) if error.status() != Some(404) => Some(error.clone().into()),
            _ => None,
        });
        if cache.index().on_rule(event) {
            cluster.changed.send_replace(());
        }
        cluster.end_first_list(&cache.profile.crd);
    };
    drop(changes.wait_for(|()| cache.has_listed()).await);
    loop {
        let version = cache.version_of_rules();
        let watch = async {
            let Some(version) = &version else {
                report(Event::Listed(Vec::new()));
                return std::future::pending().await;
            };
            let all = Collection::new(&format!("{group}/{version}"), plural, "");
            let watch = cluster.api.watch(all).keeping_at_most(RULE_BYTES);
            // Boxing the watch keeps this future small in a cluster that has no such CRD.
            Box::pin(watch.run(|object| cache.digest(object), |_| true, &report)).await
        };
        tokio::select! {
            never = watch => match never {},
            _ = changes.wait_for(|()| cache.version_of_rules() != version) => {}
        }
    }
}
