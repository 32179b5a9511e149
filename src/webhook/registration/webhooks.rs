//! Assembles the ValidatingWebhookConfiguration, and has the entries for the CRD and for controllers.
//!
//! The API server converts the object anew for each entry whose rules and selectors match, even if its condition is
//! false. So common requests are left out by rules and selectors, and not by CEL.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::admissionregistration::v1::ValidatingWebhookConfiguration,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use super::{
    DEFAULT_NAME, GuardedProfile, Registration,
    cel::{self, NAME, all, any, changed, entry, literal, not},
    controllers::Recognition,
    entry::Entry,
    platform_marks, summary,
};
use crate::{
    config::{Identity, Record, record},
    k8s::object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind, MIRROR_POD, REVISION_LABELS},
};

const CRD: &[Kind] = &[Kind::CustomResourceDefinition];
/// With controllers in more namespaces than this, the entry for controllers covers all namespaces.
const MOST_NAMESPACES: usize = 64;

impl GuardedProfile<'_> {
    fn is_its_crd(self) -> String {
        format!("{NAME} == {}", literal(&self.profile.crd))
    }

    /// True for a writer's request. The expression is `false` if the writers are not known.
    pub(super) fn by_writer(self) -> String {
        cel::is_among_first(self.record.iter().flat_map(|record| &record.writers))
    }

    /// True for a writer's request in one of the owner's namespaces, or anywhere if a declaration yields none.
    fn by_writer_in_place(self) -> String {
        let namespaces = self.record.map(Record::namespaces).unwrap_or_default();
        if !namespaces.is_empty() {
            all([format!("request.namespace in {}", literal(namespaces)), self.by_writer()])
        } else if self.profile.ownership().trusts_writers {
            self.by_writer()
        } else {
            "false".to_owned()
        }
    }

    /// The owner's namespaces, and any other that has a controller. `None` stands for all namespaces.
    fn controller_namespaces(self) -> Option<BTreeSet<String>> {
        // A printed registration cannot know where controllers are.
        self.sightings?;
        let mut namespaces = Some(self.record?.namespaces()).filter(|all| !all.is_empty())?;
        namespaces.extend(self.controllers.iter().map(|each| each.workload.namespace.clone()));
        Some(namespaces).filter(|all| all.len() <= MOST_NAMESPACES)
    }
}

impl Registration<'_> {
    pub fn configuration(&self) -> ValidatingWebhookConfiguration {
        let [mut labels, mut annotations] =
            platform_marks(self.is_kept && self.endpoint.puts_registration_back());
        annotations.insert(summary::ANNOTATION.to_owned(), json!(self.summary()).to_string());
        labels.insert("app.kubernetes.io/name".to_owned(), DEFAULT_NAME.to_owned());
        let (name, labels, annotations) = (Some(self.name.to_owned()), Some(labels), Some(annotations));
        let recognition = Recognition(self.guarded.iter().map(|each| each.profile).collect());
        let mut entries = Vec::from(self.crd());
        if self.guarded.iter().any(|each| each.profile.has_controller()) {
            let [installations, controllers] = self.workloads(&recognition);
            entries.insert(1, installations);
            entries.extend([controllers, Self::bare_pods(&recognition)]);
        }
        let entries = entries
            .into_iter()
            .chain(self.protection(&recognition))
            .chain(self.fence())
            .chain(self.is_kept.then(Entry::probe));
        ValidatingWebhookConfiguration {
            metadata: ObjectMeta { name, labels, annotations, ..ObjectMeta::default() },
            webhooks: Some(entries.map(|entry| self.webhook(entry)).collect()),
        }
    }

    fn crd(&self) -> [Entry; 2] {
        // The guard's own write of the record is not sent. In a rollout, an old replica would judge it by the old
        // settings.
        let by_the_guard = any(self.own_user.map(|name| {
            let user = cel::is_any_of([&Identity::User(name.to_owned())]);
            format!("{user} && {} == {}", cel::FIELD_MANAGER, literal(record::FIELD_MANAGER))
        }));
        let annotations =
            record::ANNOTATIONS.into_iter().chain([record::OWNER, HELM_RELEASE, HELM_RELEASE_NAMESPACE]);
        let changes_owner = self.per_crd(|each| changed("labels", &each.profile.owner_label));
        let changes_record = any(annotations.map(|key| changed("annotations", key)).chain([changes_owner]));
        // `status` uses this dry run to learn whether the guard answers, so it has to fail while the guard is down.
        let is_status_inquiry = format!(
            "object != null && {} == {}",
            entry("object", "annotations", record::WRITERS),
            literal(record::STATUS_INQUIRY)
        );
        // Charts that bundle shared CRDs must not depend on the guard.
        let creates = self.per_crd(|each| {
            if each.profile.has_controller() { "true" } else { &is_status_inquiry }.to_owned()
        });
        let decisive = format!("(oldObject == null ? {creates} : object == null || {changes_record})");
        let spared = self.per_crd(|each| {
            if each.profile.ownership().trusts_writers {
                all([each.by_writer(), not(&is_status_inquiry)])
            } else {
                "false".to_owned()
            }
        });
        let is_guarded = all([any(self.guarded.iter().map(|each| each.is_its_crd())), not(&by_the_guard)]);
        let closed = all([is_guarded.clone(), decisive.clone(), not(&spared)]);
        let open = all([is_guarded, any([not(&decisive), spared])]);
        let writes = ["CREATE", "UPDATE", "DELETE"];
        let spares_more = self
            .guarded
            .iter()
            .any(|each| each.profile.ownership().trusts_writers || !each.profile.has_controller());
        [
            Entry::new("ownership", closed).failing_closed().on(&writes, CRD).through(
                "/status",
                &["UPDATE"],
                CRD,
            ),
            Entry::new("crd-updates", open).on(if spares_more { &writes } else { &["UPDATE"] }, CRD),
        ]
    }

    /// Combines each guarded CRD's own condition. Equal conditions are written once, or many profiles would not
    /// fit.
    fn per_crd(&self, condition: impl Fn(GuardedProfile<'_>) -> String) -> String {
        let mut sharing = BTreeMap::<_, Vec<_>>::new();
        for each in &self.guarded {
            sharing.entry(condition(*each)).or_default().push(each.is_its_crd());
        }
        let is_common = sharing.len() == 1;
        any(sharing
            .into_iter()
            .map(|(condition, crds)| if is_common { condition } else { all([any(crds), condition]) }))
    }

    /// The first entry takes new installations, and fails closed. The second takes the owner's own installs and all
    /// updates of controllers, and fails open, so that the owner never waits for the guard.
    fn workloads(&self, recognition: &Recognition<'_>) -> [Entry; 2] {
        let guarded = || self.guarded.iter().filter(|each| each.profile.has_controller());
        let by_owner = any(guarded().map(|each| each.by_writer_in_place()));
        let installations = Entry::new("installations", all([recognition.installs(), not(&by_owner)]))
            .failing_closed()
            .on(&["CREATE", "UPDATE"], &Kind::APPS);

        let operations: &[_] = if by_owner == "false" { &["UPDATE"] } else { &["CREATE", "UPDATE"] };
        let condition = format!(
            "(oldObject != null && {} ? {} : {})",
            recognition.was_controller(),
            any([not(&recognition.installation_changed()), by_owner.clone()]),
            all([by_owner, recognition.is_controller()]),
        );
        let controllers = Entry::new("controllers", condition).on(operations, &Kind::APPS);
        match guarded().map(|each| each.controller_namespaces()).collect::<Option<Vec<_>>>() {
            Some(sets) => [installations, controllers.namespaces("In", sets.into_iter().flatten().collect())],
            None => [installations, controllers],
        }
    }

    fn bare_pods(recognition: &Recognition<'_>) -> Entry {
        let is_bare = format!(
            "size(object.metadata.?ownerReferences.orValue([])) == 0 && !object.metadata.?annotations[?{}].hasValue()",
            literal(MIRROR_POD)
        );
        let [is_pod, was_pod] = ["object", "oldObject"].map(|pod| recognition.may_run_controller(pod));
        let pods = Entry::new("pods", format!("{is_bare} && ({is_pod} || oldObject != null && {was_pod})"));
        let pods =
            REVISION_LABELS.iter().fold(pods, |pods, key| pods.labelled(key, "DoesNotExist", Vec::new()));

        pods.on(&["CREATE", "UPDATE"], &[Kind::Pod])
    }
}
