//! Copies a declared owner to the CRD, so that tenants, charts and `status` can see it.

use std::sync::Arc;

use serde_json::json;

use crate::{
    engine::{Cluster, ProfileCache},
    policy::Record,
    reconcile::{Action, Context, Duty, Outcome, Overwrite, Reconciler, Runner},
    tasks::Tasks,
};

struct RecordReconciler {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    declared: Arc<Record>,
}

pub fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    let Some(declared) = cache.profile.declared().cloned() else { return };
    let runner = Runner::reporting(cluster.conditions.of(Duty::Record, &cache.profile.name))
        .on(cluster.changes())
        .led_by(&cluster.host.election);
    let (cluster, cache) = (Arc::clone(cluster), Arc::clone(cache));
    tasks.spawn("record", runner.run(RecordReconciler { cluster, cache, declared }));
}

impl Reconciler for RecordReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let Self { cluster, cache, declared } = self;
        cluster.require_synced()?;
        let (profile, crd) =
            (&cache.profile, cache.index().crd().filter(|crd| !crd.is_terminating()).cloned());
        let found = Record::read(profile, crd.as_ref());
        let Some(crd) = crd.filter(|_| found != **declared) else {
            context.contest.is_as_wanted(None);
            return Ok(Action::AwaitChange);
        };
        let mut change = json!({});
        for (map, key, value) in declared.entries(profile, &crd) {
            change["metadata"][map][key] = json!(value);
        }
        let (object, was_contested) = (profile.crd_ref(), context.contest.failure().is_some());
        let overwrite = Overwrite::of(&cluster.api, &object, Some(&crd.resource_version));
        let written =
            context.overwrite(overwrite, cluster.api.swap(&object, &crd.resource_version, change)).await;
        if let Some(failure) = context.contest.failure().filter(|_| !was_contested) {
            let message = format!(
                "The owner record does not stay: {failure}. Have that tool ignore the record's keys."
            );
            cluster.events.warn(cache, "RecordContested", &message);
        }
        if written? {
            tracing::info!(profile = profile.name, found = found.to_string(), "wrote the declared record");
            let message = format!("Wrote the declared owner record in place of: {found}");
            cluster.events.warn(cache, "RecordRestored", &message);
        }
        Ok(Action::AwaitChange)
    }
}
