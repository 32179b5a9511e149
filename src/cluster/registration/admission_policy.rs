//! Keeps the ValidatingAdmissionPolicy and its binding, for as long as there are writers and a registration.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, OwnRegistration},
    k8s::{
        client::ApiError,
        object::{Kind, ObjectRef},
    },
    runtime::{
        self, Action, Cached, Content, Context, Duty, Outcome, Overwrite, Reconciler, Runner, Stored,
        StoredRegistration, Tasks,
    },
};

const KINDS: [Kind; 2] = [Kind::ValidatingAdmissionPolicy, Kind::ValidatingAdmissionPolicyBinding];

struct PolicyReconciler {
    cluster: Arc<Cluster>,
    own: OwnRegistration,
    registration: Cached<StoredRegistration>,
    /// Which of the `KINDS` this reconciler keeps.
    kind: Kind,
    stored: Cached<Stored<SpecHash>>,
}

/// A stored spec is only ever compared, so a fleet need not keep one for each tenant.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Value")]
struct SpecHash(Option<Content>);

impl From<Value> for SpecHash {
    fn from(spec: Value) -> Self {
        Self(Some(Content::of(spec)))
    }
}

pub(in crate::cluster) fn start(
    cluster: &Arc<Cluster>,
    own: &OwnRegistration,
    registration: &Cached<StoredRegistration>,
    tasks: &mut Tasks,
) {
    for kind in KINDS {
        let stored = runtime::cache(&cluster.api, &ObjectRef::cluster_scoped(kind, &own.name), tasks);
        let runner = Runner::reporting(cluster.conditions.of(Duty::Policy, kind.name()))
            .on(stored.clone())
            .on(registration.clone())
            .on(cluster.changes())
            .led_by(&cluster.host.election);
        let cluster = Arc::clone(cluster);
        let own = own.clone();
        let registration = registration.clone();
        tasks.spawn("policy", runner.run(PolicyReconciler { cluster, own, registration, kind, stored }));
    }
}

impl Reconciler for PolicyReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        self.cluster.require_inventory()?;
        let kind = Kind::ValidatingWebhookConfiguration;
        let owners = self.registration.borrow().fresh()?.map(|Stored { metadata, .. }| {
            json!([{"apiVersion": kind.api_version(), "kind": kind, "name": self.own.name, "uid": metadata.uid}])
        });
        let spec = self.own.describe(&self.cluster, |registration| match self.kind {
            Kind::ValidatingAdmissionPolicy => registration.policy(),
            _ => registration.policy_binding(),
        });
        let wanted = owners.as_ref().zip(spec.as_ref());
        let stored = match self.stored.borrow().fresh() {
            // A guard that wants no policy needs no right to see one.
            Err(_) if wanted.is_none() => return Ok(Action::AwaitChange),
            stored => stored?.cloned(),
        };
        let version = stored.as_ref().map(|stored| stored.metadata.resource_version.as_str());
        let found =
            Content::of(stored.as_ref().map(|stored| (&stored.metadata.owner_references, stored.spec.0)));
        let wanted_content = Content::of(wanted.map(|(owners, spec)| (owners, Some(Content::of(spec)))));
        if wanted_content == found {
            context.contest.mark_in_sync(found);
            return Ok(Action::AwaitChange);
        }
        let object = ObjectRef::cluster_scoped(self.kind, &self.own.name);
        let overwrite = Overwrite {
            is_urgent: stored.is_none(),
            wanted: Some(wanted_content),
            ..Overwrite::of(&self.cluster.api, &object, found)
        };
        if context.overwrite(overwrite, self.write(&object, wanted, version)).await? {
            tracing::info!(object = object.to_string(), is_wanted = wanted.is_some(), "wrote the policy");
        }
        Ok(Action::AwaitChange)
    }
}

impl PolicyReconciler {
    async fn write(
        &self,
        object: &ObjectRef,
        wanted: Option<(&Value, &Value)>,
        version: Option<&str>,
    ) -> Result<bool, ApiError> {
        let api = &self.cluster.api;
        let Some((owners, spec)) = wanted else { return api.delete(object).await };
        let Some(version) = version else {
            return api
                .apply(object, json!({"metadata": {"ownerReferences": owners}, "spec": spec}))
                .await
                .map(|()| true);
        };
        // Replace the fields whole. An apply or a merge would keep what others have added.
        let fields =
            [("/metadata/ownerReferences".to_owned(), owners.clone()), ("/spec".to_owned(), spec.clone())];
        api.swap_fields(object, version, fields).await
    }
}
