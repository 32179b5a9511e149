//! Keeps the ValidatingAdmissionPolicy and its binding, for as long as there are writers and a registration.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    mirror::{Kept, Mirrored, Sight, mirror},
    registration::{OwnRegistration, Stored},
};
use crate::{
    client::ApiError,
    engine::{Cluster, Duty, election},
    object::{Kind, ObjectRef},
    registration::Registration,
    tasks::Tasks,
};

const KINDS: [Kind; 2] = [Kind::ValidatingAdmissionPolicy, Kind::ValidatingAdmissionPolicyBinding];
const AFTER_A_WRITE: Duration = Duration::from_secs(1);
const AFTER_AN_ERROR: Duration = Duration::from_secs(5);

struct Keeper {
    cluster: Arc<Cluster>,
    keeping: OwnRegistration,
    registration: watch::Receiver<Mirrored<Stored>>,
    stored: [watch::Receiver<Mirrored<Kept<Value>>>; 2],
}

pub fn start(
    cluster: &Arc<Cluster>,
    keeping: &OwnRegistration,
    registration: watch::Receiver<Mirrored<Stored>>,
    tasks: &mut Tasks,
) {
    let stored = KINDS.map(|kind| {
        let (stored, watch) = mirror(&cluster.api, &ObjectRef::cluster_scoped(kind, &keeping.name));
        tasks.spawn("policy watch", watch);
        stored
    });
    tasks.spawn(
        "policy",
        Keeper { cluster: Arc::clone(cluster), keeping: keeping.clone(), registration, stored }.run(),
    );
}

impl Keeper {
    async fn run(mut self) -> Infallible {
        let mut changes = self.cluster.changes();
        self.cluster.listed().await;
        loop {
            let outcome = Box::pin(self.step()).await;
            self.cluster.conditions.of(Duty::Policy, "").note(&outcome);
            let [policy, binding] = &mut self.stored;
            if let Some(pause) = outcome.unwrap_or(Some(AFTER_AN_ERROR)) {
                sleep(pause).await;
                continue;
            }
            tokio::select! {
                Ok(()) = policy.changed() => {}
                Ok(()) = binding.changed() => {}
                Ok(()) = self.registration.changed() => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// Says how soon to look again, if there is work left.
    async fn step(&mut self) -> Result<Option<Duration>, ApiError> {
        let owners = match self.registration.borrow_and_update().sight() {
            Sight::NotYet | Sight::Lost(_) => return Ok(None),
            Sight::Absent => None,
            Sight::Present(Kept { metadata, .. }) => {
                let kind = Kind::ValidatingWebhookConfiguration;
                Some(
                    json!([{"apiVersion": kind.api_version(), "kind": kind, "name": self.keeping.name, "uid": metadata.uid}]),
                )
            }
        };
        let specs = self.keeping.describe(&self.cluster, |registration| Registration::policy(&registration));
        let mut pause = None;
        for (at, kind) in KINDS.into_iter().enumerate() {
            let wanted = owners.as_ref().zip(specs.as_ref().map(|specs| &specs[at]));
            let stored = match self.stored[at].borrow_and_update().sight() {
                Sight::Lost(error) if wanted.is_some() => return Err(error),
                Sight::NotYet | Sight::Lost(_) => continue,
                Sight::Absent => None,
                Sight::Present(stored) => Some(stored),
            };
            if wanted == stored.as_ref().map(|stored| (&stored.metadata.owner_references, &stored.spec)) {
                continue;
            }
            if !self.cluster.host.election.is_leader().await {
                return Ok(Some(election::RETRY));
            }
            self.write(&ObjectRef::cluster_scoped(kind, &self.keeping.name), wanted, stored.is_some())
                .await?;
            pause = Some(AFTER_A_WRITE);
        }
        Ok(pause)
    }

    async fn write(
        &self,
        object: &ObjectRef,
        wanted: Option<(&Value, &Value)>,
        exists: bool,
    ) -> Result<(), ApiError> {
        let api = &self.cluster.api;
        match wanted {
            None => drop(api.delete(object).await?),
            // An apply or a merge would keep the fields that others have added.
            Some((owners, spec)) if exists => {
                let set = |path: &[&str], value: &Value| {
                    let path = json_patch::jsonptr::PointerBuf::from_tokens(path.iter().copied());
                    json_patch::PatchOperation::Add(json_patch::AddOperation { path, value: value.clone() })
                };
                let patch = json_patch::Patch(vec![
                    set(&["metadata", "ownerReferences"], owners),
                    set(&["spec"], spec),
                ]);
                api.patch::<IgnoredAny>(object, &Patch::Json(patch)).await?;
            }
            Some((owners, spec)) => {
                api.apply(object, json!({"metadata": {"ownerReferences": owners}, "spec": spec})).await?;
            }
        }
        tracing::info!(object = object.to_string(), is_wanted = wanted.is_some(), "wrote the policy");
        Ok(())
    }
}
