//! Looks at a tenant's cluster before it is guarded: which cluster it is, and whether someone else owns the controller.

use crate::{
    config::{Profile, Record},
    k8s::{
        client::{Api, ApiError, Collection},
        object::{Kind, ObjectRef, Workload},
    },
    rules::Controller,
    text::clipped,
    webhook::registration::OLDEST_KUBERNETES,
};
use anyhow::{Context, Result, ensure};
use std::sync::Arc;

/// The UID of `kube-system`, which tells a cluster from all others but its clones. It also checks the Kubernetes
/// version.
pub async fn cluster_uid(api: &Api) -> Result<String> {
    if let Some(version @ (major, minor)) = api.version().await? {
        ensure!(
            version >= OLDEST_KUBERNETES,
            "it runs Kubernetes {major}.{minor}, and the guard needs 1.30 or later"
        );
    }
    let namespace = api.metadata(&ObjectRef::cluster_scoped(Kind::Namespace, "kube-system")).await?;
    Ok(clipped(&namespace.context("it has no namespace kube-system yet")?.uid).into_owned())
}

/// Why the tenant has to be held, if it has another owner or a controller of its own.
pub async fn other_owner(api: &Api, profiles: &[Arc<Profile>]) -> Result<Option<String>, ApiError> {
    let mut records = Vec::new();
    for profile in profiles {
        let crd = api.metadata(&profile.crd_ref()).await?;
        let shown = Record::read(profile, crd.as_ref());
        let record = profile.record(crd.as_ref());
        if shown.owner.is_some() && shown.owner != record.owner && !shown.is_implicit {
            return Ok(Some(clipped(&shown.headline(profile)).into_owned()));
        }
        records.push((profile, shown.owner.is_some() && shown.owner == record.owner, record));
    }
    for kind in Kind::APPS {
        let foreign = |object| {
            let workload = Some(Workload::new(kind, object)).filter(|each| !each.meta.is_terminating())?;
            records.iter().find_map(|(profile, has_our_record, record)| {
                // Upstream's account has the same name for everyone, so it counts only where the owner has been before.
                let is_ours = |each: &Controller| {
                    *has_our_record
                        && each.runs_as_recorded(record)
                        && record.allows_namespace(&each.workload.namespace)
                };
                let controller = Controller::run_by(profile, &workload)
                    .filter(|each| record.is_labelled_foreign(each) && !is_ours(each))?;
                Some(clipped(&format!("It runs its own {}: {controller}.", profile.name)).into_owned())
            })
        };
        if let Some(found) = api.list(&Collection::of(kind, ""), foreign).await?.pop() {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
