//! One webhook of the registration.

use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, RuleWithOperations, ServiceReference, ValidatingWebhook, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

use super::{
    Endpoint, FailurePolicy, Registration,
    cel::{self, all, not},
};
use crate::{
    config::{Mode, Profile},
    k8s::object::{Kind, Scope},
    webhook::probe,
};

/// The suffix of each webhook's name. The API server quotes that name when it cannot call the webhook.
pub const WEBHOOK_SUFFIX: &str = ".node-readiness-guard.internal";
const PROBE: &str = "probe";
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// A builder for one webhook. By default it fails open, so its requests pass while the guard is down.
pub struct Entry {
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

    pub fn probe() -> Self {
        let entry =
            Self::new(PROBE, "request.?dryRun.orValue(false)".to_owned()).on(&["CREATE"], &[Kind::Event]);
        entry.labelled(probe::LABEL, "Exists", Vec::new()).with_short_timeout()
    }

    pub fn can_match(&self) -> bool {
        self.condition != "false"
    }

    pub fn failing_closed(self) -> Self {
        Self { fails_closed: true, ..self }
    }

    /// Shortens the timeout, for a controller's own calls. A leader that cannot renew for 10 s exits.
    pub fn with_short_timeout(self) -> Self {
        Self { seconds: 2, ..self }
    }

    pub fn on(self, operations: &[&str], kinds: &[Kind]) -> Self {
        self.through("", operations, kinds)
    }

    pub fn through(self, subresource: &str, operations: &[&str], kinds: &[Kind]) -> Self {
        Kind::per_rule(kinds).fold(self, |entry, kinds| {
            let resources = kinds.iter().map(|kind| format!("{}{subresource}", kind.plural())).collect();
            entry.rule(operations, (kinds[0].group(), "v1"), resources, kinds[0].scope())
        })
    }

    /// Adds the objects of the profile's CRD. If the profile does not give their scope, each scope gets a rule.
    pub fn on_resources_of(self, profile: &Profile, subresource: &str, operations: &[&str]) -> Self {
        let (plural, group) = profile.resource();
        let scopes = profile.scope.map_or(vec![Scope::Cluster, Scope::Namespaced], |scope| vec![scope]);
        scopes.into_iter().fold(self, |entry, scope| {
            entry.rule(operations, (group, "*"), vec![format!("{plural}{subresource}")], scope)
        })
    }

    fn rule(
        mut self,
        operations: &[&str],
        (group, version): (&str, &str),
        resources: Vec<String>,
        scope: Scope,
    ) -> Self {
        self.rules.push(RuleWithOperations {
            api_groups: Some(vec![group.to_owned()]),
            api_versions: Some(vec![version.to_owned()]),
            operations: Some(operations.iter().map(|each| (*each).to_owned()).collect()),
            resources: Some(resources),
            scope: Some(scope.to_string()),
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
    LabelSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values: non_empty(values) }
}

pub fn is_probe_entry(webhook: &ValidatingWebhook) -> bool {
    webhook.name.strip_suffix(WEBHOOK_SUFFIX) == Some(PROBE)
}

pub fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

impl Registration<'_> {
    /// Builds the webhook with every default spelled out, so that it equals what the API server stores.
    pub(super) fn webhook(&self, entry: Entry) -> ValidatingWebhook {
        let fails_closed =
            entry.fails_closed && self.mode == Mode::Deny && self.failure_policy == FailurePolicy::Fail;
        let selector = |requirements| {
            Some(LabelSelector { match_expressions: non_empty(requirements), match_labels: None })
        };
        let is_exempt =
            if entry.name == PROBE { "false".to_owned() } else { cel::is_exempt(self.exemptions) };
        let expression = all([entry.condition, not(&is_exempt)]);
        let (url, service) = match self.endpoint.clone() {
            Endpoint::Url(url) => (Some(url), None),
            Endpoint::Service { namespace, name, path } => {
                (None, Some(ServiceReference { namespace, name, path: Some(path), port: Some(443) }))
            }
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
