//! The ValidatingAdmissionPolicy. It protects what the guard's webhooks cannot or should not be shown:
//!
//! - webhook configurations, which the API server shows to no webhook;
//! - the Secrets of the controller's Helm release;
//! - against deletion, objects of any other kind that came with the controller.
//!
//! The API server evaluates it by itself, so its refusals never reach the guard, and hold while the guard is down.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    GuardedProfile, Registration,
    cel::{self, NAME, all, any, entry, literal, not},
    entry::{NAMESPACE_NAME, non_empty},
    inventory::is_labelled,
    webhook_edits,
};
use crate::{
    config::{CONTROL_PLANE, Mode, Record},
    k8s::object::{Kind, Release},
    rules::{
        Reason,
        inventory::{Inventory, JUDGED_KINDS},
    },
    text::{clipped, printable},
};

const IS_SECRET: &str = r#"request.resource.group == "" && request.resource.resource == "secrets""#;
const IS_WEBHOOK_CONFIGURATION: &str = r#"request.resource.group == "admissionregistration.k8s.io""#;
const IS_TERMINATING: &str = "oldObject != null && has(oldObject.metadata.deletionTimestamp)";

/// A CEL condition that is true for a forbidden write, and what its author is told.
struct Violation {
    condition: String,
    conflict: String,
}

impl Registration<'_> {
    /// The `spec` of the policy and of its binding, with every default spelled out. `None` with no writers.
    pub fn policy(&self) -> Option<[Value; 2]> {
        let validations = non_empty(self.guarded.iter().flat_map(|each| each.validations()).collect())?;
        let is_own_registration = format!(
            "request.resource.resource == {} && {NAME} == {}",
            literal(Kind::ValidatingWebhookConfiguration.plural()),
            literal(self.name)
        );
        let spared = any([
            is_own_registration,
            IS_TERMINATING.to_owned(),
            cel::is_exempt(self.exemptions),
            cel::is_any_of(&*CONTROL_PLANE),
        ]);
        let action = match self.mode {
            Mode::Deny => "Deny",
            Mode::Warn => "Warn",
            Mode::Audit => "Audit",
        };
        let policy = json!({
            "failurePolicy": "Ignore",
            "matchConstraints": self.constraints(),
            "matchConditions": [{"name": "guarded", "expression": not(&spared)}],
            "validations": validations,
        });
        Some([policy, json!({"policyName": self.name, "validationActions": [action]})])
    }

    /// The policy's `matchConstraints`. The selector spares other namespaces all CEL. It does not apply to
    /// cluster-scoped objects.
    fn constraints(&self) -> Value {
        let rule_for = |kinds: &[Kind], operations: &[&str]| {
            let resources: Vec<_> = kinds.iter().map(|kind| kind.plural()).collect();
            json!({
                "apiGroups": [kinds[0].group()], "apiVersions": ["v1"], "resources": resources,
                "operations": operations, "scope": kinds[0].scope().to_string(),
            })
        };
        let writes = ["CREATE", "UPDATE", "DELETE"];
        let mut rules = vec![rule_for(&Kind::WEBHOOKS, &writes)];
        let mut constraints =
            json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}});

        let releases = self.guarded.iter().flat_map(|each| each.release_storage());
        let mut namespaces: BTreeSet<_> = releases.map(|release| release.namespace).collect();
        if !namespaces.is_empty() {
            rules.push(rule_for(&[Kind::Secret], &writes));
        }
        let of_bundles: Vec<_> =
            self.guarded.iter().filter_map(|each| each.bundle_namespaces()).flatten().collect();
        if !of_bundles.is_empty() {
            rules.push(json!({
                "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"], "scope": "*",
            }));
            // The guard judges these kinds itself, and could not log or count what the policy had refused.
            let judged = Kind::per_rule(&JUDGED_KINDS);
            constraints["excludeResourceRules"] = judged.map(|kinds| rule_for(kinds, &["DELETE"])).collect();
        }
        namespaces.extend(of_bundles);
        if !namespaces.is_empty() {
            constraints["namespaceSelector"] = json!({"matchExpressions": [{"key": NAMESPACE_NAME, "operator": "In", "values": namespaces}]});
        }
        constraints["resourceRules"] = rules.into();
        constraints
    }
}

impl GuardedProfile<'_> {
    fn release_storage(self) -> BTreeSet<Release> {
        self.protecting().and(self.inventory()).map(Inventory::release_storage).unwrap_or_default()
    }

    fn validations(self) -> Vec<Value> {
        let Some(record) = self.record.filter(|record| !record.writers.is_empty()) else { return Vec::new() };
        // The message is plain text and not a `messageExpression`, so nothing in it is run as CEL.
        let validation = |reason: Reason, opening: String, Violation { condition, conflict }| {
            let message = format!("{}: {opening} {conflict}", reason.code());
            (condition != "false").then(
                || json!({"expression": not(&condition), "message": printable(&message), "reason": "Forbidden"}),
            )
        };

        // Some controllers register their own webhooks, under their service account.
        let by_someone_else = not(&cel::is_any_of(&record.identities(self.controllers)));
        let mut violations = vec![self.harms_a_webhook_configuration(record), self.adds_a_dead_webhook()];
        violations.extend(self.release_storage().iter().map(changes_the_release));
        violations.push(self.deletes_what_came_with_it());
        let of_non_writers = violations.into_iter().map(|Violation { condition, conflict }| {
            let violation = Violation { condition: all([condition, by_someone_else.clone()]), conflict };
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
        let is_owners = any([is_labelled(self.profile, record), self.came_with_and_is_not_its_neighbours()]);
        let harms = any(["object == null".to_owned(), webhook_edits::is_harmful(self.profile)]);
        Violation {
            condition: all([
                IS_WEBHOOK_CONFIGURATION.to_owned(),
                "oldObject != null".to_owned(),
                is_owners,
                harms,
            ]),
            conflict: "Only the owner may change or delete this webhook configuration. Leave it as it is."
                .to_owned(),
        }
    }

    fn adds_a_dead_webhook(self) -> Violation {
        Violation {
            condition: all([
                IS_WEBHOOK_CONFIGURATION.to_owned(),
                webhook_edits::adds_any_of(&self.profile.webhooks),
            ]),
            conflict:
                "This webhook would have nothing behind it, and would block those resources. Leave it out."
                    .to_owned(),
        }
    }

    /// Forbids pointing the owner's webhook at a copy. The same files under another namespace would do that, even
    /// from a writer.
    fn repoints_a_webhook(self, record: &Record) -> Violation {
        let controllers = self.inventory().into_iter().flat_map(Inventory::own_controllers);
        let homes: BTreeSet<_> = controllers.map(|each| each.workload.namespace.as_str()).collect();
        Violation {
            condition: all([
                IS_WEBHOOK_CONFIGURATION.to_owned(),
                webhook_edits::moves_a_service_out_of(&homes),
                any([is_labelled(self.profile, record), self.came_with()]),
            ]),
            conflict:
                "It is already installed, and this would point its webhook at a copy in another namespace. \
                       To move the controller, uninstall it first, with this webhook configuration."
                    .to_owned(),
        }
    }

    fn deletes_what_came_with_it(self) -> Violation {
        Violation {
            condition: all([
                "object == null".to_owned(),
                not(IS_WEBHOOK_CONFIGURATION),
                self.came_with_and_is_not_its_neighbours(),
            ]),
            conflict:
                "Only the owner may delete this object, which came with its controller. Leave it as it is."
                    .to_owned(),
        }
    }
}

/// Forbids writes to the release's Secrets. Key rotation writes one back unchanged, and a restore creates one that
/// is not pending, so both pass.
fn changes_the_release(Release { name, namespace }: &Release) -> Violation {
    let is_its = |object| {
        let label = |key| entry(object, "labels", key);
        format!("{} == \"helm\" && {} == {}", label("owner"), label("name"), literal(name))
    };
    let begins_a_revision =
        format!("{} && {}.startsWith(\"pending-\")", is_its("object"), entry("object", "labels", "status"));
    let changes = ["object == null", "dyn(object).?data.orValue({}) != dyn(oldObject).?data.orValue({})"]
        .map(str::to_owned);
    let relabels = ["owner", "name", "status", "version"].map(|key| cel::changed("labels", key));
    Violation {
        condition: format!(
            "{IS_SECRET} && request.namespace == {} && (oldObject == null ? {begins_a_revision} : {} && {})",
            literal(namespace),
            is_its("oldObject"),
            any(changes.into_iter().chain(relabels)),
        ),
        conflict: format!(
            "Only the owner may upgrade or uninstall the Helm release \"{}\". Leave it as it is.",
            clipped(name)
        ),
    }
}
