//! What is protected, and which protect labels do nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{Code, Finding, Survey};
use crate::{
    client::{ApiError, Collection},
    object::{Binding, Kind, Object, ObjectRef},
    policy::{Controller, PROTECT, Profile, Provenance, Record, Standing, dependencies, rules::protected},
};

#[derive(Default)]
pub struct Protection {
    pub objects: Vec<ObjectRef>,
    pub findings: Vec<Finding>,
}

/// `profiles` are all that the guard has.
pub async fn find(
    survey: &mut Survey<'_>,
    profiles: &[Profile],
    (profile, record): (&Profile, &Record),
    controllers: &[Controller],
) -> Result<Protection, ApiError> {
    let mut found = Protection::default();
    let by_group = of_its_api(survey, profile).await?;
    let has_writers = !record.writers.is_empty();
    for kind in protected::KINDS.into_iter().chain(Kind::WEBHOOKS) {
        let listed = survey
            .api
            .list(&Collection::of(kind, "").labelled(PROTECT), |each: Object| Some(each.metadata))
            .await;
        for metadata in survey.permitted("all protected objects", listed)?.unwrap_or_default() {
            let (object, provenance) = (metadata.to_ref(kind), Provenance::of(profile, &metadata));
            let named = metadata.label(PROTECT).unwrap_or_default();
            let why_not = if !provenance.asks_for_protection {
                if profiles.iter().any(|each| each.name == named) {
                    continue;
                }
                format!("there is no profile \"{named}\"")
            } else if (kind == Kind::Pod && !metadata.owner_references.is_empty())
                || by_group.contains(&object)
            {
                continue;
            } else if record.owner.is_none() {
                "no owner is recorded".to_owned()
            } else if !provenance.is_owners(record) {
                format!(
                    "it has neither the owner's {} label nor the recorded Helm release",
                    profile.owner_label
                )
            } else if Kind::WEBHOOKS.contains(&kind) && !has_writers {
                "no writers are listed".to_owned()
            } else {
                found.objects.push(object);
                continue;
            };
            found.findings.push(Finding::new(
                Code::IneffectiveLabel,
                &format!("{PROTECT} on {object} has no effect: {why_not}"),
            ));
        }
    }
    if !has_writers && !found.objects.is_empty() {
        let message =
            format!("no writers are listed, so {PROTECT} stops a takeover, but not a change or a deletion");
        found.findings.push(Finding::new(Code::IneffectiveLabel, &message));
    }
    for Controller { workload, .. } in
        controllers.iter().filter(|each| has_writers && each.is_protected(profile, record))
    {
        let home = Some(&workload.namespace).filter(|name| !dependencies::is_everyones(name));
        found.objects.push(workload.clone());
        found.objects.extend(home.map(|name| ObjectRef::cluster_scoped(Kind::Namespace, name)));
    }
    if has_writers && record.protects {
        let own = controllers.iter().filter(|each| record.standing(each) == Standing::Owner);
        found.objects.extend(own.flat_map(|each| dependencies::of_account(&each.user_name)));
        found.objects.extend(rights(survey, record).await?);
    }
    found.objects.extend(by_group.into_iter().filter(|_| has_writers));
    found.objects.sort();
    found.objects.dedup();
    Ok(found)
}

/// Gives the bindings and roles that need no label.
async fn rights(survey: &mut Survey<'_>, record: &Record) -> Result<Vec<ObjectRef>, ApiError> {
    let (mut found, mut by_role) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for kind in Kind::BINDINGS {
        for binding in survey.list::<Binding, _>(kind, None, Some).await? {
            found.extend(record.protects_binding(&binding).then(|| binding.metadata.to_ref(kind)));
            by_role.entry(binding.role()).or_default().push(binding);
        }
    }
    by_role.retain(|_, bindings| bindings.iter().any(|each| record.protects_binding(each)));
    for (role, bindings) in by_role {
        let stored = survey.api.metadata(&role).await;
        let stored = survey.permitted(role.to_string(), stored)?.flatten();
        found.extend(stored.is_some_and(|stored| record.protects_role(&stored, &bindings)).then_some(role));
    }
    Ok(found)
}

/// The CRDs and APIServices that need no label.
async fn of_its_api(survey: &mut Survey<'_>, profile: &Profile) -> Result<Vec<ObjectRef>, ApiError> {
    #[derive(Deserialize)]
    struct Spec {
        service: Option<IgnoredAny>,
    }

    let mut found = Vec::new();
    for kind in [Kind::CustomResourceDefinition, Kind::ApiService] {
        let select = |Object::<Spec> { metadata, spec }| {
            let is_automatic = kind == Kind::ApiService && spec?.service.is_none();
            (!is_automatic && (metadata.name == profile.crd || profile.covers_group_of(&metadata.name)))
                .then(|| metadata.to_ref(kind))
        };
        let listed = survey.api.list(&Collection::of(kind, ""), select).await;
        found.extend(survey.permitted("all protected objects", listed)?.unwrap_or_default());
    }
    Ok(found)
}
