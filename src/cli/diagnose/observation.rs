//! What a command knows for an inventory: from its own reads, and from what the guard has left in the cluster.

use std::sync::Arc;

use serde_json::Value;

use super::{SelectingWorkload, Survey};
use crate::{
    config::{Profile, Record},
    k8s::{
        client::ApiError,
        object::{Binding, Kind, Meta, Object, Rule},
    },
    rules::inventory::{
        Observed,
        bindings::{BindingDigest, Bindings, Grant},
        memory::Memory,
    },
    webhook::registration::Summary,
};

/// A command never judges a Scale, so it needs no workloads but the controllers.
///
/// `crd` has the guard's memory, and `registration` the rest of what only the guard can know.
pub async fn observe(
    survey: &Survey<'_>,
    profile: &Profile,
    crd: Option<&Meta>,
    registration: Option<&Summary>,
    workloads: &[SelectingWorkload],
) -> Result<Observed, ApiError> {
    let mut observed = Observed {
        controllers: survey.controllers(profile, workloads).await?,
        memory: Memory::of(profile, crd).unwrap_or_default(),
        ..Observed::default()
    };
    if let Some(excerpt) = registration.and_then(|summary| summary.inventories.get(&profile.crd)) {
        observed.memory.is_hosted = excerpt.is_hosted;
        observed.memory.lease_namespaces.clone_from(&excerpt.lease_namespaces);
        observed.known_roles = Some(excerpt.bound_roles.clone());
    }
    Ok(observed)
}

/// The name of the CRD's kind, and its objects. `None` if it is not served, or the caller may not list them.
pub async fn rules(
    survey: &mut Survey<'_>,
    profile: &Profile,
) -> Result<Option<(String, Vec<Arc<Rule>>)>, ApiError> {
    let what = format!("all {}", profile.resource().0);
    let served = survey.api.served_kinds().await;
    let mut served = survey.permitted(&what, served)?.into_iter().flatten();
    let Some(served) = served.find(|each| (&*each.plural, &*each.group) == profile.resource()) else {
        return Ok(None);
    };
    let listed =
        survey.api.list(&served.collection(""), |rule: Object<Value>| Some(Arc::new(rule.into()))).await;
    match listed {
        // The CRD has gone since it was discovered, or its conversion webhook is down.
        Err(error) if matches!(error.status(), Some(404 | 500..)) => Ok(None),
        listed => Ok(survey.permitted(what, listed)?.map(|rules| (served.name, rules))),
    }
}

/// Every binding that the caller may read.
pub async fn bindings(survey: &mut Survey<'_>) -> Result<Vec<(Kind, Binding)>, ApiError> {
    let mut bindings = Vec::new();
    for kind in Kind::BINDINGS {
        bindings.extend(survey.list(kind, None, |binding| Some((kind, binding))).await?);
    }
    Ok(bindings)
}

pub fn grants(profile: &Profile, record: &Record, bindings: &[(Kind, Binding)]) -> Vec<Grant> {
    let mut all = Bindings::default();
    for wanted in Kind::BINDINGS {
        let of_kind = bindings.iter().filter(|(kind, _)| *kind == wanted);
        let digests = of_kind.map(|(kind, binding)| BindingDigest::of(*kind, binding, [(profile, record)]));
        all.replace_all(wanted, digests.collect());
    }
    all.grants(profile)
}
