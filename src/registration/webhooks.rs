//! The ValidatingWebhookConfiguration: which requests reach the guard, and which depend on it.
//!
//! The API server converts the object anew for each entry whose rules and selectors match, whatever
//! its condition says. So what is common is left out by rules and selectors, and not by CEL.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::admissionregistration::v1::ValidatingWebhookConfiguration,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use super::{
    DEFAULT_NAME, Guarded, Registration,
    cel::{self, NAME, all, any, changed, entry, literal, not},
    controllers::Recognition,
    entry::{Entry, filled},
    platform_marks, summary,
};
use crate::{
    object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind, MIRROR_POD, REVISION_LABELS},
    policy::{Writer, record},
};

const CRD: &[Kind] = &[Kind::CustomResourceDefinition];

impl Guarded<'_> {
    fn is_its_crd(self) -> String {
        format!("{NAME} == {}", literal(&self.profile.crd))
    }

    /// `false` if the writers are not known.
    pub(super) fn by_writer(self) -> String {
        cel::is_among_first(self.record.iter().flat_map(|record| &record.writers))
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
            let (installations, by_writers) = self.installations(&recognition);
            entries.insert(1, installations);
            entries.extend(by_writers.into_iter().chain(Self::controllers(&recognition)));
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
        // In a rollout, an old replica would judge a new one's write of the record by the old settings.
        let by_the_guard = any(self.own_user.map(|name| {
            let user = cel::is_any_of([&Writer::User(name.to_owned())]);
            format!("{user} && {} == {}", cel::FIELD_MANAGER, literal(record::FIELD_MANAGER))
        }));
        let annotations =
            record::ANNOTATIONS.into_iter().chain([record::OWNER, HELM_RELEASE, HELM_RELEASE_NAMESPACE]);
        let changes_owner = self.per_crd(|each| changed("labels", &each.profile.owner_label));
        let changes_record = any(annotations.map(|key| changed("annotations", key)).chain([changes_owner]));
        // `status` asks with the probe whether the guard answers, so that must not pass in silence.
        let is_probe = format!(
            "object != null && {} == {}",
            entry("object", "annotations", record::WRITERS),
            literal(record::PROBE)
        );
        // Charts that bundle shared CRDs must not depend on the guard.
        let creates =
            self.per_crd(|each| if each.profile.has_controller() { "true" } else { &is_probe }.to_owned());
        let decisive = format!("(oldObject == null ? {creates} : object == null || {changes_record})");
        let spared = self.per_crd(|each| match each.profile.owner {
            Some(_) => all([each.by_writer(), not(&is_probe)]),
            None => "false".to_owned(),
        });
        let is_guarded = all([any(self.guarded.iter().map(|each| each.is_its_crd())), not(&by_the_guard)]);
        let closed = all([is_guarded.clone(), decisive.clone(), not(&spared)]);
        let open = all([is_guarded, any([not(&decisive), spared])]);
        let writes = ["CREATE", "UPDATE", "DELETE"];
        let spares_more =
            self.guarded.iter().any(|each| each.profile.owner.is_some() || !each.profile.has_controller());
        [
            Entry::new("ownership", closed).failing_closed().on(&writes, CRD).through(
                "/status",
                &["UPDATE"],
                CRD,
            ),
            Entry::new("crd-updates", open).on(if spares_more { &writes } else { &["UPDATE"] }, CRD),
        ]
    }

    /// Applies to each guarded CRD its own condition. Each is written once, or many profiles would not fit.
    fn per_crd(&self, condition: impl Fn(Guarded<'_>) -> String) -> String {
        let mut sharing = BTreeMap::<_, Vec<_>>::new();
        for each in &self.guarded {
            sharing.entry(condition(*each)).or_default().push(each.is_its_crd());
        }
        let is_common = sharing.len() == 1;
        any(sharing
            .into_iter()
            .map(|(condition, crds)| if is_common { condition } else { all([any(crds), condition]) }))
    }

    /// The second is for a writer's install in the recorded namespace, which must not depend on the guard.
    fn installations(&self, recognition: &Recognition<'_>) -> (Entry, Option<Entry>) {
        let placed: Vec<_> = (self.guarded.iter())
            .filter_map(|each| {
                Some((each.record.filter(|it| !it.writers.is_empty())?.namespace.clone()?, each.by_writer()))
            })
            .collect();
        let by_owner = any(placed
            .iter()
            .map(|(home, by_writer)| format!("request.namespace == {} && {by_writer}", literal(home))));
        let entry = |name, by| {
            Entry::new(name, all([recognition.installs(), by])).on(&["CREATE", "UPDATE"], &Kind::APPS)
        };
        let homes = filled(placed.into_iter().map(|(home, _)| home).collect());
        (
            entry("installations", not(&by_owner)).failing_closed(),
            homes.map(|homes| entry("owner-installations", by_owner).namespaces("In", homes)),
        )
    }

    fn controllers(recognition: &Recognition<'_>) -> [Entry; 2] {
        let was = recognition.was_controller();
        let updates =
            Entry::new("controller-updates", format!("{was} && !{}", recognition.installation_changed()));

        let is_bare = format!(
            "size(object.metadata.?ownerReferences.orValue([])) == 0 && !object.metadata.?annotations[?{}].hasValue()",
            literal(MIRROR_POD)
        );
        let [is_pod, was_pod] = ["object", "oldObject"].map(|pod| recognition.may_run_controller(pod));
        let pods = Entry::new("pods", format!("{is_bare} && ({is_pod} || oldObject != null && {was_pod})"));
        let pods =
            REVISION_LABELS.iter().fold(pods, |pods, key| pods.labelled(key, "DoesNotExist", Vec::new()));

        [updates.on(&["UPDATE"], &Kind::APPS), pods.on(&["CREATE", "UPDATE"], &[Kind::Pod])]
    }
}
