//! A route, and how it becomes the webhooks of the registration.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, RuleWithOperations, ServiceReference, ValidatingWebhook, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

use super::{
    Endpoint, FailurePolicy, Registration,
    cel::{self, Cel, FALSE},
    recognition::RUNS,
};
use crate::{
    config::{Mode, Profile},
    k8s::object::{Kind, Scope},
};

/// The suffix of each webhook's name. The API server quotes that name when it cannot call the webhook.
pub const WEBHOOK_SUFFIX: &str = ".node-readiness-guard.internal";
pub const PROBE: &str = "probe";
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

pub const USUAL_SECONDS: i32 = 5;
/// The timeout for the owner's side, which a guard that hangs must not hold up. A leader that cannot renew for 10 s
/// exits.
pub const FEW_SECONDS: i32 = 2;
const SECONDS_WHEN_CLOSED: i32 = 10;

/// One kind of request, and which of those reach the guard.
pub struct Route {
    pub name: &'static str,
    pub resources: Vec<RuleWithOperations>,
    /// These requests are sent to the guard, and pass while it is down.
    pub sends: Cel,
    /// These are sent too, and are refused while it is down. It must not end in an error, whatever the object.
    pub fails_closed: Cel,
    /// The value of [`RUNS`], if the conditions use that.
    pub runs: Option<String>,
    pub objects: Vec<LabelSelectorRequirement>,
    /// The API server answers 404 if it cannot find the Namespace for a selector. So a route that takes deletions
    /// has neither this nor the next.
    pub namespaces: Option<LabelSelectorRequirement>,
    /// The only namespaces in which `sends` can hold. Requests in all others cost one evaluation less.
    pub open_only_in: Option<BTreeSet<String>>,
    pub seconds: i32,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            name: "",
            resources: Vec::new(),
            sends: FALSE,
            fails_closed: FALSE,
            runs: None,
            objects: Vec::new(),
            namespaces: None,
            open_only_in: None,
            seconds: USUAL_SECONDS,
        }
    }
}

/// The rules for these kinds. `subresource` is empty, or starts with a slash.
pub fn rules(operations: &[&str], kinds: &[Kind], subresource: &str) -> Vec<RuleWithOperations> {
    let rule_for = |kinds: &[Kind]| {
        let resources = kinds.iter().map(|kind| format!("{}{subresource}", kind.plural())).collect();
        rule(operations, [kinds[0].group(), "v1"], resources, kinds[0].scope())
    };
    Kind::per_rule(kinds).map(rule_for).collect()
}

/// The rules for the objects of each profile's CRD. If a profile does not give their scope, each scope gets one.
pub fn rules_for_crds<'a>(
    operations: &[&str],
    profiles: impl IntoIterator<Item = &'a Profile>,
    subresource: &str,
) -> Vec<RuleWithOperations> {
    let mut rules = Vec::new();
    for profile in profiles {
        let (plural, group) = profile.resource();
        for scope in profile.scope.map_or(vec![Scope::Cluster, Scope::Namespaced], |scope| vec![scope]) {
            rules.push(rule(operations, [group, "*"], vec![format!("{plural}{subresource}")], scope));
        }
    }
    rules
}

fn rule(
    operations: &[&str],
    [group, version]: [&str; 2],
    resources: Vec<String>,
    scope: Scope,
) -> RuleWithOperations {
    RuleWithOperations {
        api_groups: Some(vec![group.to_owned()]),
        api_versions: Some(vec![version.to_owned()]),
        operations: Some(operations.iter().map(|each| (*each).to_owned()).collect()),
        resources: Some(resources),
        scope: Some(scope.to_string()),
    }
}

pub fn requirement(
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item = String>,
) -> LabelSelectorRequirement {
    let values = Vec::from_iter(values.into_iter().collect::<BTreeSet<_>>());
    LabelSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values: non_empty(values) }
}

pub fn is_probe_entry(webhook_name: &str) -> bool {
    webhook_name.strip_suffix(WEBHOOK_SUFFIX) == Some(PROBE)
}

pub fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

impl Registration<'_> {
    /// The route's fail-closed webhook and its fail-open one. One that cannot match is left out.
    pub(super) fn webhooks_of(&self, route: &Route) -> Vec<ValidatingWebhook> {
        let mut webhooks = Vec::new();
        if route.fails_closed != FALSE {
            let mut closed = self.webhook(route, "-closed", route.fails_closed.clone(), None);
            if self.mode == Mode::Deny && self.failure_policy == FailurePolicy::Fail {
                closed.failure_policy = Some(<&str>::from(FailurePolicy::Fail).to_owned());
                closed.timeout_seconds = Some(SECONDS_WHEN_CLOSED);
            }
            webhooks.push(closed);
        }

        let open = route.sends.clone().unless(&route.fails_closed);
        if open != FALSE && !route.open_only_in.as_ref().is_some_and(BTreeSet::is_empty) {
            let only_in = route.open_only_in.clone().map(|names| requirement(NAMESPACE_NAME, "In", names));
            webhooks.push(self.webhook(route, "", open, only_in));
        }
        webhooks
    }

    /// A fail-open webhook. Every default is spelled out, so that it equals what the API server stores.
    fn webhook(
        &self,
        route: &Route,
        suffix: &str,
        mut condition: Cel,
        only_in: Option<LabelSelectorRequirement>,
    ) -> ValidatingWebhook {
        if let Some(runs) =
            route.runs.as_ref().filter(|_| condition.to_string().contains(&format!("{RUNS}[")))
        {
            condition = condition.given(RUNS, runs);
        }
        // The probe has to come back even if the guard's own user is exempt.
        if route.name != PROBE {
            condition = condition & !cel::is_exempt(self.exemptions);
        }
        let selector = |requirements| {
            Some(LabelSelector { match_expressions: non_empty(requirements), match_labels: None })
        };
        let (url, service) = match self.endpoint.clone() {
            Endpoint::Url(url) => (Some(url), None),
            Endpoint::Service { namespace, name, path } => {
                (None, Some(ServiceReference { namespace, name, path: Some(path), port: Some(443) }))
            }
        };
        ValidatingWebhook {
            name: format!("{}{suffix}{WEBHOOK_SUFFIX}", route.name),
            admission_review_versions: vec!["v1".to_owned()],
            client_config: WebhookClientConfig { ca_bundle: self.ca_bundle.clone(), service, url },
            failure_policy: Some(<&str>::from(FailurePolicy::Ignore).to_owned()),
            timeout_seconds: Some(route.seconds),
            side_effects: "NoneOnDryRun".to_owned(),
            match_policy: Some("Equivalent".to_owned()),
            rules: Some(route.resources.clone()),
            object_selector: selector(route.objects.clone()),
            namespace_selector: selector(route.namespaces.iter().cloned().chain(only_in).collect()),
            match_conditions: Some(vec![MatchCondition {
                name: "guarded".to_owned(),
                expression: condition.to_string(),
            }]),
        }
    }
}
