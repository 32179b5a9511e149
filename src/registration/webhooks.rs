//! The ValidatingWebhookConfiguration: which requests reach the guard, and which depend on it.
//!
//! The API server converts the object anew for each entry whose rules and selectors match, whatever
//! its condition says. So what is common is left out by rules and selectors, and not by CEL.

use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, RuleWithOperations, ServiceReference, ValidatingWebhook,
        ValidatingWebhookConfiguration, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement, ObjectMeta},
};

use super::{
    DEFAULT_NAME, Endpoint, Guarded, PATH, Registration,
    cel::{self, IS_SUBRESOURCE, LABELS_CHANGED, NAME, all, any, changed, entry, literal, not},
    controllers::Recognition,
    platform_marks,
};
use crate::{
    object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind, MIRROR_POD, REVISION_LABELS},
    policy::{Mode, record, rules::protected},
};

/// Ends the name of each webhook, which the API server quotes when it cannot call one.
pub const WEBHOOK_SUFFIX: &str = ".node-readiness-guard.internal";
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const CRD: &[Kind] = &[Kind::CustomResourceDefinition];

/// Unless it says otherwise, its requests pass while the guard is down.
pub(super) struct Entry {
    name: &'static str,
    fails_closed: bool,
    seconds: i32,
    rules: Vec<RuleWithOperations>,
    objects: Vec<LabelSelectorRequirement>,
    namespaces: Vec<LabelSelectorRequirement>,
    condition: String,
}

impl Entry {
    pub fn new(name: &'static str, condition: String) -> Self {
        let (rules, objects, namespaces) = (Vec::new(), Vec::new(), Vec::new());
        Self { name, fails_closed: false, seconds: 5, rules, objects, namespaces, condition }
    }

    fn failing_closed(self) -> Self {
        Self { fails_closed: true, ..self }
    }

    /// For a controller's own calls: a leader that cannot renew for 10 s exits.
    pub fn in_a_hurry(self) -> Self {
        Self { seconds: 2, ..self }
    }

    pub fn on(self, operations: &[&str], kinds: &[Kind]) -> Self {
        self.through("", operations, kinds)
    }

    pub fn through(self, subresource: &str, operations: &[&str], kinds: &[Kind]) -> Self {
        kinds.chunk_by(|one, next| one.group() == next.group()).fold(self, |entry, kinds| {
            let resources = kinds.iter().map(|kind| format!("{}{subresource}", kind.plural())).collect();
            entry.rule(operations, (kinds[0].group(), "v1"), resources)
        })
    }

    pub fn rule(
        mut self,
        operations: &[&str],
        (group, version): (&str, &str),
        resources: Vec<String>,
    ) -> Self {
        self.rules.push(RuleWithOperations {
            api_groups: Some(vec![group.to_owned()]),
            api_versions: Some(vec![version.to_owned()]),
            operations: Some(operations.iter().map(|each| (*each).to_owned()).collect()),
            resources: Some(resources),
            scope: Some("*".to_owned()),
        });
        self
    }

    pub fn labelled(mut self, key: &str, operator: &str, values: Vec<String>) -> Self {
        self.objects.push(requirement(key, operator, values));
        self
    }

    pub fn namespaces(mut self, operator: &str, names: Vec<String>) -> Self {
        self.namespaces.push(requirement(NAMESPACE_NAME, operator, names));
        self
    }
}

fn requirement(key: &str, operator: &str, mut values: Vec<String>) -> LabelSelectorRequirement {
    values.sort();
    values.dedup();
    LabelSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values: filled(values) }
}

fn filled<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

impl Guarded<'_> {
    /// `false` if the writers are not known.
    pub(super) fn by_writer(self) -> String {
        cel::is_one_of(self.record.iter().flat_map(|record| &record.writers))
    }
}

impl Registration<'_> {
    pub fn configuration(&self) -> ValidatingWebhookConfiguration {
        let [mut labels, annotations] = platform_marks();
        labels.insert("app.kubernetes.io/name".to_owned(), DEFAULT_NAME.to_owned());
        let (name, labels, annotations) = (Some(self.name.to_owned()), Some(labels), Some(annotations));
        let recognition = Recognition(self.guarded.iter().map(|each| each.profile).collect());
        let ([ownership, crd_updates], (installations, by_writers)) =
            (self.crd(), self.installations(&recognition));
        let entries = [ownership, installations, crd_updates].into_iter().chain(by_writers);
        let entries = entries.chain(self.controllers(&recognition)).chain(self.lease());
        ValidatingWebhookConfiguration {
            metadata: ObjectMeta { name, labels, annotations, ..ObjectMeta::default() },
            webhooks: Some(entries.map(|entry| self.webhook(entry)).collect()),
        }
    }

    fn crd(&self) -> [Entry; 2] {
        let (mut closed, mut open) = (Vec::new(), Vec::new());
        for guarded @ Guarded { profile, .. } in &self.guarded {
            let annotations =
                record::ANNOTATIONS.into_iter().chain([record::OWNER, HELM_RELEASE, HELM_RELEASE_NAMESPACE]);
            let changes = annotations.map(|key| changed("annotations", key));
            let always =
                ["request.operation != \"UPDATE\"".to_owned(), changed("labels", &profile.owner_label)];
            let decisive = any(always.into_iter().chain(changes));
            // `status` asks with the probe whether the guard answers, so that must not pass in silence.
            let is_probe = format!(
                "object != null && {} == {}",
                entry("object", "annotations", record::WRITERS),
                literal(record::PROBE)
            );
            let spared = match profile.owner {
                Some(_) => all([guarded.by_writer(), not(&is_probe)]),
                None => "false".to_owned(),
            };
            let is_it = format!("{NAME} == {}", literal(&profile.crd));
            closed.push(all([is_it.clone(), decisive.clone(), not(&spared)]));
            open.push(all([is_it, any([not(&decisive), spared])]));
        }
        let writes = ["CREATE", "UPDATE", "DELETE"];
        let is_any_declared = self.guarded.iter().any(|each| each.profile.owner.is_some());
        [
            Entry::new("ownership", any(closed)).failing_closed().on(&writes, CRD).through(
                "/status",
                &["UPDATE"],
                CRD,
            ),
            Entry::new("crd-updates", any(open)).on(if is_any_declared { &writes } else { &["UPDATE"] }, CRD),
        ]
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

    fn controllers(&self, recognition: &Recognition<'_>) -> [Entry; 4] {
        let (was, is) = (recognition.was_controller(), recognition.is_controller());
        let names: Vec<_> = self.guarded.iter().map(|each| each.profile.name.clone()).collect();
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

        // Leaves out the updates that reach the guard as a controller's, so that none is judged twice.
        let judged_elsewhere =
            format!("object != null && request.resource.group == \"apps\" && ({was} || {is})");
        let protection =
            Entry::new("protected", format!("({IS_SUBRESOURCE} ? {LABELS_CHANGED} : !({judged_elsewhere}))"))
                .on(&["UPDATE", "DELETE"], &protected::KINDS)
                .through("/status", &["UPDATE"], &[Kind::Namespace, Kind::Service, Kind::Pod])
                .through("/finalize", &["UPDATE"], &[Kind::Namespace]);

        // A Deployment's status is the one that cannot change labels.
        let is_protected =
            format!("{} in {}", entry("oldObject", "labels", protected::LABEL), literal(&names));
        let relabelling = Entry::new("relabelling", format!("{LABELS_CHANGED} && ({is_protected} || {was})"));
        [
            updates.on(&["UPDATE"], &Kind::APPS),
            pods.on(&["CREATE", "UPDATE"], &[Kind::Pod]),
            protection.labelled(protected::LABEL, "In", names),
            relabelling.through("/status", &["UPDATE"], &[Kind::DaemonSet, Kind::StatefulSet]),
        ]
    }

    fn lease(&self) -> Option<Entry> {
        let fenced = self.guarded.iter().filter_map(|each| {
            Some(all([
                format!("object.metadata.name == {}", literal(each.profile.lease.as_ref()?)),
                not(&each.by_writer()),
            ]))
        });
        let entry = Entry::new("lease", any(filled(fenced.collect())?)).in_a_hurry();
        Some(
            entry
                .on(&["CREATE", "UPDATE"], &[Kind::Lease])
                .namespaces("NotIn", vec!["kube-node-lease".to_owned()]),
        )
    }

    /// With every default spelled out, so that it equals what the API server stores.
    fn webhook(&self, entry: Entry) -> ValidatingWebhook {
        let fails_closed = entry.fails_closed && self.mode == Mode::Deny;
        let selector = |requirements| {
            Some(LabelSelector { match_expressions: filled(requirements), match_labels: None })
        };
        let expression = all([entry.condition, not(&cel::is_exempt(self.exemptions))]);
        let (url, service) = match self.endpoint.clone() {
            Endpoint::Url(url) => (Some(url), None),
            Endpoint::Service { namespace, name } => (
                None,
                Some(ServiceReference { namespace, name, path: Some(PATH.to_owned()), port: Some(443) }),
            ),
        };
        ValidatingWebhook {
            name: format!("{}{WEBHOOK_SUFFIX}", entry.name),
            admission_review_versions: vec!["v1".to_owned()],
            client_config: WebhookClientConfig { ca_bundle: self.ca_bundle.clone(), service, url },
            failure_policy: Some(if fails_closed { "Fail" } else { "Ignore" }.to_owned()),
            timeout_seconds: Some(if fails_closed { 10 } else { entry.seconds }),
            side_effects: "NoneOnDryRun".to_owned(),
            match_policy: Some("Equivalent".to_owned()),
            rules: Some(entry.rules),
            object_selector: selector(entry.objects),
            namespace_selector: selector(entry.namespaces),
            match_conditions: Some(vec![MatchCondition { name: "guarded".to_owned(), expression }]),
        }
    }
}
