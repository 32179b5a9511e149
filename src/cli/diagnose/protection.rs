//! What `status` lists as protected: it reads whatever may be the owner's, and asks the inventory about each object.
//!
//! It also names the protect labels that do nothing.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Code, Finding, SelectingWorkload, Survey};
use crate::{
    config::Profile,
    k8s::{
        client::{ApiError, Collection, ServedKind},
        object::{Binding, Kind, Meta, Object, ObjectRef},
    },
    rules::{
        PROTECT, Provenance,
        inventory::{Candidate, Detail, Ground, Inventory, JUDGED_KINDS},
    },
    webhook::registration::Summary,
};

const EVERYTHING: &str = "all protected objects";

#[derive(Default)]
pub struct Protection {
    pub objects: BTreeSet<ProtectedObject>,
    pub findings: Vec<Finding>,
}

/// An element of `protected` in the output of `status`. Users read these field names, so they must not change.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ProtectedObject {
    /// Sorts the kinds that the guard knows before all others.
    #[serde(skip)]
    known_kind: Kind,
    kind: String,
    namespace: String,
    name: String,
}

impl ProtectedObject {
    fn new(known_kind: Kind, kind: &str, Meta { namespace, name, .. }: &Meta) -> Self {
        Self { known_kind, kind: kind.to_owned(), namespace: namespace.clone(), name: name.clone() }
    }

    pub fn is(&self, object: &ObjectRef) -> bool {
        (self.known_kind, &self.namespace, &self.name) == (object.kind, &object.namespace, &object.name)
    }
}

impl fmt::Display for ProtectedObject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = ObjectRef::namespaced(self.known_kind, &self.namespace, &self.name);
        write!(formatter, "{} {}", self.kind, object.path())
    }
}

pub struct Search<'a, 'api> {
    pub survey: &'a mut Survey<'api>,
    /// All profiles, for telling a mistyped protect label from another profile's.
    pub profiles: &'a [Profile],
    pub inventory: &'a Inventory,
    /// `None` if there is no registration, or the caller may not read it.
    pub registration: Option<&'a Summary>,
    pub found: Protection,
}

impl Search<'_, '_> {
    pub async fn run(
        mut self,
        workloads: &[SelectingWorkload],
        bindings: &[(Kind, Binding)],
        rule_kind: &str,
    ) -> Result<Protection, ApiError> {
        self.labelled().await?;
        if self.inventory.record.writers.is_empty() {
            if !self.found.objects.is_empty() {
                let message = format!(
                    "no writers are listed, so {PROTECT} stops a takeover, but not a change or a deletion"
                );
                self.found.findings.push(Finding::new(Code::IneffectiveLabel, &message));
            }
            return Ok(self.found);
        }

        for SelectingWorkload { workload, .. } in workloads {
            self.consider(workload.kind, &workload.meta, Detail::Workload(workload));
        }
        for (kind, binding) in bindings {
            self.consider(*kind, &binding.metadata, Detail::Binding(binding));
        }
        for rule in &self.inventory.rules {
            self.found.objects.insert(ProtectedObject::new(Kind::CustomResource, rule_kind, &rule.metadata));
        }
        self.api().await?;
        self.named().await?;

        let served = self.survey.api.served_kinds().await;
        let served = self.survey.permitted(EVERYTHING, served)?.unwrap_or_default();
        self.bundles(&served).await?;
        self.release_secrets().await?;
        Ok(self.found)
    }

    fn has_policy(&self) -> bool {
        self.registration.is_none_or(|summary| summary.is_kept)
    }

    /// Lists the object if it is the owner's.
    fn consider(&mut self, kind: Kind, metadata: &Meta, detail: Detail<'_>) {
        if !self.inventory.grounds(Candidate { kind, metadata, detail }).is_empty() {
            self.found.objects.insert(ProtectedObject::new(kind, kind.name(), metadata));
        }
    }

    async fn list(&mut self, collection: Collection) -> Result<Vec<Meta>, ApiError> {
        let listed =
            self.survey.api.list(&collection.metadata_only(), |each: Object| Some(each.metadata)).await;
        match listed {
            // The kind has gone since it was discovered, or is served by an extension that is down.
            Err(error) if matches!(error.status(), Some(404 | 405 | 503)) => Ok(Vec::new()),
            listed => Ok(self.survey.permitted(EVERYTHING, listed)?.unwrap_or_default()),
        }
    }

    async fn labelled(&mut self) -> Result<(), ApiError> {
        for kind in JUDGED_KINDS.into_iter().chain(Kind::WEBHOOKS) {
            for metadata in self.list(Collection::of(kind, "").labelled(PROTECT)).await? {
                let candidate = Candidate::plain(kind, &metadata);
                let is_managed_pod = kind == Kind::Pod && !metadata.owner_references.is_empty();
                if is_managed_pod || candidate.is_of_the_api(&self.inventory.profile) {
                    continue;
                }
                match self.why_the_label_fails(candidate) {
                    Some(why) => {
                        let message = format!("{PROTECT} on {} has no effect: {why}", metadata.to_ref(kind));
                        self.found.findings.push(Finding::new(Code::IneffectiveLabel, &message));
                    }
                    None if self.has_policy() || !Kind::WEBHOOKS.contains(&kind) => {
                        self.consider(kind, &metadata, Detail::None);
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// `None` if the label works, or is another profile's.
    fn why_the_label_fails(&self, Candidate { kind, metadata, .. }: Candidate<'_>) -> Option<String> {
        let Inventory { profile, record, .. } = self.inventory;
        let provenance = Provenance::of(profile, metadata);
        if !provenance.asks_for_protection {
            let named = metadata.label(PROTECT).unwrap_or_default();
            let is_unknown = self.profiles.iter().all(|each| each.name != named);
            return is_unknown.then(|| format!("there is no profile \"{named}\""));
        }
        let is_webhook = Kind::WEBHOOKS.contains(&kind);
        if record.owner.is_none() {
            Some("no owner is recorded".to_owned())
        } else if !provenance.is_owners(record) {
            Some(format!(
                "it has neither the owner's {} label nor the recorded Helm release",
                profile.owner_label
            ))
        } else if is_webhook && record.writers.is_empty() {
            Some("no writers are listed".to_owned())
        } else if is_webhook && !self.has_policy() {
            Some("a printed registration comes with no admission policy".to_owned())
        } else {
            None
        }
    }

    async fn api(&mut self) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct ApiServiceSpec {
            service: Option<IgnoredAny>,
        }

        for crd in self.list(Collection::of(Kind::CustomResourceDefinition, "")).await? {
            self.consider(Kind::CustomResourceDefinition, &crd, Detail::None);
        }
        let listed =
            self.survey.api.list(&Collection::of(Kind::ApiService, ""), Some::<Object<ApiServiceSpec>>).await;
        for Object { metadata, spec } in self.survey.permitted(EVERYTHING, listed)?.unwrap_or_default() {
            let names_a_service = spec.is_some_and(|spec| spec.service.is_some());
            let detail = if names_a_service { Detail::None } else { Detail::AutomaticApiService };
            self.consider(Kind::ApiService, &metadata, detail);
        }
        Ok(())
    }

    /// The objects that the inventory has by name.
    async fn named(&mut self) -> Result<(), ApiError> {
        let Inventory { controllers, needed, roles, .. } = self.inventory;
        let homes =
            controllers.iter().map(|it| ObjectRef::cluster_scoped(Kind::Namespace, &it.workload.namespace));
        let objects: BTreeSet<_> = needed.iter().chain(roles).cloned().chain(homes).collect();
        for object in objects {
            let stored = match self.survey.api.metadata(&object).await {
                // These are protected by their names alone.
                Err(error) if error.is_forbidden() && !roles.contains(&object) => Some(Meta {
                    name: object.name.clone(),
                    namespace: object.namespace.clone(),
                    ..Meta::default()
                }),
                stored => self.survey.permitted(object.to_string(), stored)?.flatten(),
            };
            stored.inspect(|metadata| self.consider(object.kind, metadata, Detail::None));
        }
        Ok(())
    }

    async fn bundles(&mut self, served: &[ServedKind]) -> Result<(), ApiError> {
        let namespaces: BTreeSet<_> =
            self.inventory.bundles.iter().map(|bundle| bundle.namespace.as_str()).collect();
        if namespaces.is_empty() {
            return Ok(());
        }
        for served in served {
            let mut known = JUDGED_KINDS.into_iter().chain(Kind::WEBHOOKS);
            let kind = known.find(|kind| (kind.group(), kind.name()) == (&served.group, &served.name));
            let kind = kind.unwrap_or(Kind::CustomResource);
            // No admission policy is shown admission policies.
            let is_shown =
                served.group != Kind::ValidatingAdmissionPolicy.group() || Kind::WEBHOOKS.contains(&kind);
            if !(JUDGED_KINDS.contains(&kind) || (self.has_policy() && is_shown)) {
                continue;
            }

            let resource = format!("{}.{}", served.plural, served.group);
            let places = if served.is_namespaced { namespaces.clone() } else { [""].into() };
            for namespace in places {
                for metadata in self.list(served.collection(namespace)).await? {
                    let detail = Detail::Custom { resource: &resource, kind: &served.name };
                    let grounds = self.inventory.grounds(Candidate { kind, metadata: &metadata, detail });
                    let is_the_registration = kind == Kind::ValidatingWebhookConfiguration
                        && self.registration.is_some_and(|summary| summary.name == metadata.name);
                    if grounds.iter().any(|ground| matches!(ground, Ground::CameWith(_)))
                        && !is_the_registration
                    {
                        self.found.objects.insert(ProtectedObject::new(kind, &served.name, &metadata));
                    }
                }
            }
        }
        Ok(())
    }

    async fn release_secrets(&mut self) -> Result<(), ApiError> {
        if !self.inventory.record.protects || !self.has_policy() {
            return Ok(());
        }
        for release in self.inventory.release_storage() {
            for metadata in self.list(Collection::revisions_of(&release)).await? {
                self.found.objects.insert(ProtectedObject::new(Kind::Secret, Kind::Secret.name(), &metadata));
            }
        }
        Ok(())
    }
}
