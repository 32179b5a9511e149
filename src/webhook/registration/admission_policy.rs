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
    cel::{self, Cel, FALSE, NAME, RESOURCE, any, entry, equals, text},
    protected::is_labelled,
    route::{NAMESPACE_NAME, non_empty, rules},
    webhook_edits,
};
use crate::{
    config::{Mode, Record},
    k8s::object::{Kind, Release},
    rules::{
        Reason,
        inventory::{Inventory, JUDGED_KINDS},
    },
    text::{clipped, printable},
};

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
    /// The `spec` of the policy and of its binding, with every default spelled out. `None` with no writers.
    pub fn policy(&self) -> Option<[Value; 2]> {
        let validations = non_empty(self.guarded.iter().flat_map(|each| each.validations()).collect())?;
        let is_own_registration =
            equals(RESOURCE, Kind::ValidatingWebhookConfiguration.plural()) & equals(NAME, self.name);
        let is_spared = any([
            is_own_registration,
            !cel::is_creation() & cel::is_terminating(),
            cel::is_exempt(self.exemptions),
            cel::starts_with(cel::USER_NAME, "system:") & cel::is_by_the_control_plane(),
        ]);
        let action = match self.mode {
            Mode::Deny => "Deny",
            Mode::Warn => "Warn",
            Mode::Audit => "Audit",
        };
        let policy = json!({
            "failurePolicy": "Ignore",
            "matchConstraints": self.constraints(),
            "matchConditions": [{"name": "guarded", "expression": (!is_spared).to_string()}],
            "validations": validations,
        });
        Some([policy, json!({"policyName": self.name, "validationActions": [action]})])
    }

    /// The policy's `matchConstraints`. The selector spares other namespaces all CEL. It does not apply to
    /// cluster-scoped objects.
    fn constraints(&self) -> Value {
        let writes = ["CREATE", "UPDATE", "DELETE"];
        let mut included = json!(rules(&writes, &Kind::WEBHOOKS, "")).as_array().cloned().unwrap_or_default();
        let mut constraints =
            json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}});

        let releases = self.guarded.iter().flat_map(|each| each.release_storage());
        let mut namespaces: BTreeSet<_> = releases.map(|release| release.namespace).collect();
        if !namespaces.is_empty() {
            included.extend(rules(&writes, &[Kind::Secret], "").iter().map(|rule| json!(rule)));
        }
        let of_bundles: Vec<_> =
            self.guarded.iter().filter_map(|each| each.bundle_namespaces()).flatten().collect();
        if !of_bundles.is_empty() {
            included.push(json!({
                "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"], "scope": "*",
            }));
            // The guard judges these kinds itself, and could not log or count what the policy had refused.
            constraints["excludeResourceRules"] = json!(rules(&["DELETE"], &JUDGED_KINDS, ""));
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
        violations.push(self.deletes_what_came_with_it());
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
        let is_owners = is_labelled(self.profile, record) | self.is_in_a_bundle_and_not_by_its_hook();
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
                & (is_labelled(self.profile, record) | self.is_in_a_bundle()),
            conflict:
                "It is already installed, and this would point its webhook at a copy in another namespace. \
                       To move the controller, uninstall it first, with this webhook configuration."
                    .to_owned(),
        }
    }

    fn deletes_what_came_with_it(self) -> Violation {
        Violation {
            condition: cel::is_deletion()
                & !is_webhook_configuration()
                & self.is_in_a_bundle_and_not_by_its_hook(),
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
