//! Copies a declared owner to the CRD, so that tenants, charts and `status` can see it.

use std::sync::Arc;

use futures_util::TryFutureExt;
use serde_json::json;

use super::{Cluster, ProfileCache};
use crate::{
    config::{Record, record},
    k8s::client::{ApiError, Cause},
    rules::Reason,
    runtime::{Action, Content, Context, Duty, Outcome, Overwrite, Reconciler, Runner, Tasks},
};

struct RecordReconciler {
    cluster: Arc<Cluster>,
    cache: Arc<ProfileCache>,
    declared: Arc<Record>,
    /// The UID of the last CRD that had the record.
    recorded_on: String,
}

pub(in crate::cluster) fn start(cluster: &Arc<Cluster>, cache: &Arc<ProfileCache>, tasks: &mut Tasks) {
    let Some(declared) = cache.profile.declared().cloned() else { return };
    let runner = Runner::reporting(cluster.conditions.of(Duty::Record, &cache.profile.name))
        .on(cluster.changes())
        .on(cluster.registration.subscribe())
        .led_by(&cluster.host.election);
    let cluster = Arc::clone(cluster);
    let cache = Arc::clone(cache);
    tasks.spawn(
        "record",
        runner.run(RecordReconciler { cluster, cache, declared, recorded_on: String::new() }),
    );
}

impl Reconciler for RecordReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let Self { cluster, cache, declared, recorded_on } = self;
        cluster.require_synced()?;
        cluster.require_registration()?;
        let profile = &cache.profile;
        let crd = cache.index().crd().filter(|crd| !crd.is_terminating()).cloned();
        let found = Record::read(profile, crd.as_ref());
        let version = Content::of(crd.as_ref().map(|crd| &crd.resource_version));
        let is_new = crd.as_ref().is_none_or(|crd| crd.uid != *recorded_on);
        // A CRD that has just been installed never had the record, so nobody has undone a write.
        if is_new || found == **declared {
            context.contest.mark_in_sync(version);
        }
        let Some(crd) = crd else { return Ok(Action::AwaitChange) };
        if found == **declared {
            *recorded_on = crd.uid;
            return Ok(Action::AwaitChange);
        }
        let mut change = json!({});
        for (map, key, value) in declared.entries(profile, &crd) {
            change["metadata"][map][key] = json!(value);
        }
        let object = profile.crd_ref();
        let was_contested = context.contest.refresh_failure().is_some();
        let overwrite = Overwrite::of(&cluster.api, &object, version);
        let api = cluster.api.with_field_manager(record::FIELD_MANAGER);
        let written = context
            .overwrite(overwrite, api.swap(&object, &crd.resource_version, change).map_err(own_words))
            .await;
        if let Some(failure) = context.contest.refresh_failure().filter(|_| !was_contested) {
            let message = format!(
                "The owner record does not stay: {failure}. Have that tool ignore the record's keys."
            );
            cluster.events.warn(cache, "RecordContested", &message);
        }
        if written? {
            *recorded_on = crd.uid;
            tracing::info!(profile = profile.name, found = found.to_string(), "wrote the declared record");
            let message = format!("Wrote the declared owner record in place of: {found}");
            cluster.events.warn(cache, "RecordRestored", &message);
        }
        Ok(Action::AwaitChange)
    }
}

/// Replaces a denial's text. Its advice is meant for people, and would suggest making the guard a writer.
fn own_words(mut error: ApiError) -> ApiError {
    if let Cause::Refused { message, .. } = &mut error.cause
        && Reason::quoted_in(message).is_some()
    {
        "a guard with other settings refused it, which ends when that one has stopped".clone_into(message);
    }
    error
}
