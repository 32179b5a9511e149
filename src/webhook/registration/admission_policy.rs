//! The ValidatingAdmissionPolicy. It protects what the guard's webhooks cannot or should not be shown:
//!
//! - webhook configurations, which the API server shows to no webhook;
//! - the Secrets of the controller's Helm release;
//! - objects of any other kind that came with the controller, and its release's `pre-delete` hooks.
//!
//! The API server evaluates it by itself, so its refusals never reach the guard, and hold while the guard is down.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use serde_json::{Value, json};

use super::{
    GuardedProfile, Registration,
    cel::{self, Cel, FALSE, NAME, RESOURCE, any, entry, equals, text},
    protected::{OTHER_KINDS, is_labelled},
    route::{NAMESPACE_NAME, rules},
    webhook_edits,
};
use crate::{
    config::{Mode, Record},
    k8s::object::{INSTANCE_LABEL, Kind, Release},
    rules::{
        KUBECTL, Reason,
        inventory::{Inventory, JUDGED_KINDS},
    },
    text::{clipped, printable},
};

/// These are written all the time, and never come with a controller. Each is an API group and a resource.
const BUSY_RESOURCES: [(&str, &str); 4] =
    [("", "nodes"), ("", "events"), ("events.k8s.io", "events"), ("coordination.k8s.io", "leases")];
/// How the field managers of kubectl, Helm, Flux and Argo CD begin. Other programs may fill in a certificate.
const INSTALLERS: [&str; 4] = [KUBECTL, "helm", "kustomize-controller", "argocd"];

fn as_json(rules: &[RuleWithOperations]) -> Vec<Value> {
    rules.iter().map(|rule| json!(rule)).collect()
}

fn any_version(group: &str, resource: &str, operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": operations, "scope": "*"})
}

/// A condition that is true for a forbidden write, and what its author is told.
struct Violation {
    condition: Cel,
    conflict: String,
}

fn is_webhook_configuration() -> Cel {
    equals("request.resource.group", Kind::ValidatingWebhookConfiguration.group())
}

/// The controller manager checks a policy's types against each kind that it names, and writes a warning for each
/// field that one of them lacks. It leaves alone what is `dyn`.
fn untyped(condition: &Cel) -> String {
    let variables = ["object", "oldObject", "request"];
    variables
        .iter()
        .fold(condition.clone(), |inner, name| inner.given(name, &format!("dyn({name})")))
        .to_string()
}

impl Registration<'_> {
    /// True if there has to be a policy, which is when some profile has an owner and writers.
    fn has_policy(&self) -> bool {
        self.guarded
            .iter()
            .any(|each| each.record.is_some_and(|it| it.owner.is_some() && !it.writers.is_empty()))
    }

    /// The `spec` of the policy's binding.
    pub fn policy_binding(&self) -> Option<Value> {
        let action = match self.mode {
            Mode::Deny => "Deny",
            Mode::Warn => "Warn",
            Mode::Audit => "Audit",
        };
        self.has_policy().then(|| json!({"policyName": self.name, "validationActions": [action]}))
    }

    /// The `spec` of the policy, with every default spelled out.
    pub fn policy(&self) -> Option<Value> {
        let validations: Vec<_> = self.guarded.iter().flat_map(|each| each.validations()).collect();
        let is_own_registration =
            equals(RESOURCE, Kind::ValidatingWebhookConfiguration.plural()) & equals(NAME, self.name);
        let is_spared = any([
            is_own_registration,
            !cel::is_creation() & cel::is_terminating(),
            cel::is_exempt(self.exemptions),
            cel::starts_with(cel::USER_NAME, "system:") & cel::is_by_the_control_plane(),
        ]);
        self.has_policy().then(|| {
            json!({
                "failurePolicy": "Ignore",
                "matchConstraints": self.constraints(),
                "matchConditions": [{"name": "guarded", "expression": (!is_spared).to_string()}],
                "validations": validations,
            })
        })
    }

    /// The policy's `matchConstraints`. The selector spares other namespaces all CEL. It does not apply to
    /// cluster-scoped objects.
    fn constraints(&self) -> Value {
        let writes = ["CREATE", "UPDATE", "DELETE"];
        let mut included = as_json(&rules(&writes, &Kind::WEBHOOKS, ""));
        let mut constraints =
            json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}});

        let releases = self.guarded.iter().flat_map(|each| each.release_storage());
        let mut namespaces: BTreeSet<_> = releases.map(|release| release.namespace).collect();
        if !namespaces.is_empty() {
            included.extend(as_json(&rules(&writes, &[Kind::Secret], "")));
        }
        let of_bundles: Vec<_> =
            self.guarded.iter().filter_map(|each| each.bundle_namespaces()).flatten().collect();
        if !of_bundles.is_empty() {
            included.push(any_version("*", "*", &["UPDATE", "DELETE"]));
            included.push(any_version("batch", "jobs", &["CREATE"]));
            // The guard judges these kinds itself, and could not log or count what the policy had refused.
            let mut excluded = as_json(&rules(&["*"], &JUDGED_KINDS, ""));
            excluded.extend(BUSY_RESOURCES.map(|(group, resource)| any_version(group, resource, &["*"])));
            constraints["excludeResourceRules"] = excluded.into();
        }
        namespaces.extend(of_bundles);
        if !namespaces.is_empty() {
            constraints["namespaceSelector"] = json!({"matchExpressions": [{"key": NAMESPACE_NAME, "operator": "In", "values": namespaces}]});
        }
        constraints["resourceRules"] = included.into();
        constraints
    }
}

impl GuardedProfile<'_> {
    fn release_storage(self) -> BTreeSet<Release> {
        self.protecting().and(self.inventory).map(Inventory::release_storage).unwrap_or_default()
    }

    fn validations(self) -> Vec<Value> {
        let Some(record) = self.record.filter(|record| !record.writers.is_empty()) else { return Vec::new() };
        // The message is plain text and not a `messageExpression`, so nothing in it is run as CEL.
        let validation = |reason: Reason, opening: String, Violation { condition, conflict }| {
            let message = format!("{}: {opening} {conflict}", reason.code());
            (condition != FALSE).then(|| {
                json!({"expression": untyped(&!condition), "message": printable(&message), "reason": "Forbidden"})
            })
        };

        // Some controllers register their own webhooks, under their service account.
        let is_by_someone_else = !(self.is_by_a_writer() | self.is_by_the_controller());
        let mut violations = vec![self.harms_a_webhook_configuration(record), self.adds_a_dead_webhook()];
        violations.extend(self.release_storage().iter().map(changes_the_release));
        violations.extend([self.harms_what_came_with_it(), self.starts_the_uninstall_hook()]);
        let of_non_writers = violations.into_iter().map(|Violation { condition, conflict }| {
            let violation = Violation { condition: condition & is_by_someone_else.clone(), conflict };
            validation(Reason::NotAWriter, record.invitation(self.profile), violation)
        });

        let of_anyone = validation(
            Reason::SecondInstallation,
            record.headline(self.profile),
            self.repoints_a_webhook(record),
        );
        of_non_writers.chain([of_anyone]).flatten().collect()
    }

    fn harms_a_webhook_configuration(self, record: &Record) -> Violation {
        let is_owners =
            is_labelled(self.profile, record) | self.is_in_a_bundle_and_not_by_its_hook(&Kind::WEBHOOKS);
        let harms = cel::is_deletion() | webhook_edits::is_harmful(self.profile);
        Violation {
            condition: is_webhook_configuration() & !cel::is_creation() & is_owners & harms,
            conflict: "Only the owner may change or delete this webhook configuration. Leave it as it is."
                .to_owned(),
        }
    }

    fn adds_a_dead_webhook(self) -> Violation {
        Violation {
            condition: is_webhook_configuration() & webhook_edits::adds_any_of(&self.profile.webhooks),
            conflict:
                "This webhook would have nothing behind it, and would block those resources. Leave it out."
                    .to_owned(),
        }
    }

    /// Forbids pointing the owner's webhook at a copy. The same files under another namespace would do that, even
    /// from a writer.
    fn repoints_a_webhook(self, record: &Record) -> Violation {
        let controllers = self.inventory.into_iter().flat_map(Inventory::own_controllers);
        let homes: BTreeSet<_> = controllers.map(|each| each.workload.namespace.as_str()).collect();
        Violation {
            condition: is_webhook_configuration()
                & webhook_edits::moves_a_service_out_of(&homes)
                & (is_labelled(self.profile, record) | self.is_in_a_bundle(&Kind::WEBHOOKS)),
            conflict:
                "It is already installed, and this would point its webhook at a copy in another namespace. \
                       To move the controller, uninstall it first, with this webhook configuration."
                    .to_owned(),
        }
    }

    fn harms_what_came_with_it(self) -> Violation {
        let is_by_an_installer = any(INSTALLERS.map(|name| cel::starts_with(cel::FIELD_MANAGER, name)));
        let rewrites = is_by_an_installer & any(["spec", "data", "binaryData"].map(cel::changes));
        let is_judged_elsewhere = is_webhook_configuration() | cel::is_resource_of(&self.profile.crd);
        Violation {
            condition: !cel::is_creation()
                & self.is_in_a_bundle_and_not_by_its_hook(OTHER_KINDS)
                & !is_judged_elsewhere
                & (cel::is_deletion() | rewrites),
            conflict: "Only the owner may change or delete this object, which came with its controller. Leave it as it is."
                .to_owned(),
        }
    }

    /// Forbids the Job that Helm runs before it uninstalls the release. Its account may delete what came with the
    /// controller. Helm marks a hook with no release, so the chart's own label has to do.
    fn starts_the_uninstall_hook(self) -> Violation {
        let is_of_a_release = any(self.bundles().iter().filter_map(|bundle| {
            let is_its_instance =
                equals(&entry("object", "labels", INSTANCE_LABEL), &bundle.release.as_ref()?.name);
            Some(is_its_instance & equals("request.namespace", &bundle.namespace))
        }));
        let hooks = entry("object", "annotations", "helm.sh/hook");
        Violation {
            condition: cel::is_creation()
                & cel::is_resource_of("jobs.batch")
                & is_of_a_release
                & text(format!(r#"{hooks}.matches("(?i)(^|,) *pre-delete *(,|$)")"#)),
            conflict: "Only the owner may uninstall its Helm release, and this Job is that release's pre-delete hook. \
                       Leave it as it is."
                .to_owned(),
        }
    }
}

/// Forbids writes to the release's Secrets. Key rotation writes one back unchanged, and a restore creates one that
/// is not pending, so both pass.
fn changes_the_release(Release { name, namespace }: &Release) -> Violation {
    let is_its = |object| {
        equals(&entry(object, "labels", "owner"), "helm") & equals(&entry(object, "labels", "name"), name)
    };
    let begins_a_revision =
        is_its("object") & cel::starts_with(&entry("object", "labels", "status"), "pending-");
    let relabels = any(["owner", "name", "status", "version"].map(|key| cel::entry_changes("labels", key)));
    let changes_a_revision = is_its("oldObject") & (cel::is_deletion() | cel::changes("data") | relabels);
    Violation {
        condition: text(r#"request.resource.group == "" && request.resource.resource == "secrets""#)
            & equals("request.namespace", namespace)
            & cel::is_creation().choose(&begins_a_revision, &changes_a_revision),
        conflict: format!(
            "Only the owner may upgrade or uninstall the Helm release \"{}\". Leave it as it is.",
            clipped(name)
        ),
    }
}
