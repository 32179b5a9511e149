//! The ValidatingAdmissionPolicy, for webhook configurations, which no webhook is shown, and for Secrets, which none should be.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Guarded, Registration,
    cel::{self, NAME, all, any, entry, literal, not},
    entry::{NAMESPACE_NAME, filled},
};
use crate::{
    object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind, Release},
    policy::{CONTROL_PLANE, Mode, PROTECT, Profile, Reason, Record},
    text::{clipped, printable},
};

const IS_SECRET: &str = r#"request.resource.group == """#;

/// This is a condition in CEL, and what whoever meets it is told.
type Violation = (String, String);

impl Registration<'_> {
    /// The `spec` of the policy and of its binding, with every default spelled out. `None` with no writers.
    pub fn policy(&self) -> Option<[Value; 2]> {
        let validations = filled(self.guarded.iter().flat_map(|each| each.validations()).collect())?;
        let is_own = format!(
            "request.resource.resource == {} && {NAME} == {}",
            literal(Kind::WEBHOOKS[0].plural()),
            literal(self.name)
        );
        let spared = any([is_own, cel::is_exempt(self.exemptions), cel::is_any_of(&*CONTROL_PLANE)]);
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

    /// The selector spares the Secrets of other namespaces all CEL, and does not apply to webhook configurations.
    fn constraints(&self) -> Value {
        let rule = |kinds: &[Kind]| {
            json!({
                "apiGroups": [kinds[0].group()], "apiVersions": ["v1"], "resources": kinds.iter().map(|kind| kind.plural()).collect::<Value>(),
                "operations": ["CREATE", "UPDATE", "DELETE"], "scope": "*",
            })
        };
        let homes: BTreeSet<_> =
            self.guarded.iter().flat_map(|each| each.releases()).map(|each| &each.namespace).collect();
        let (mut rules, mut namespaces) = (vec![rule(&Kind::WEBHOOKS)], json!({}));
        if !homes.is_empty() {
            rules.push(rule(&[Kind::Secret]));
            namespaces =
                json!({"matchExpressions": [{"key": NAMESPACE_NAME, "operator": "In", "values": homes}]});
        }
        json!({"matchPolicy": "Equivalent", "namespaceSelector": namespaces, "objectSelector": {}, "resourceRules": rules})
    }
}

impl<'a> Guarded<'a> {
    fn releases(self) -> Vec<&'a Release> {
        let protecting = self.record.filter(|record| record.protects && !record.writers.is_empty());
        protecting.map(|record| record.releases(self.controllers)).unwrap_or_default()
    }

    fn validations(self) -> Vec<Value> {
        let Some(record) = self.record.filter(|record| !record.writers.is_empty()) else { return Vec::new() };
        // Some controllers register their own webhooks, under their service account.
        let by_owner = cel::is_any_of(&record.identities(self.controllers));
        let violations =
            of_webhooks(self.profile, record).into_iter().chain(self.releases().into_iter().map(of_release));
        let validation = |(violation, conflict): Violation| {
            // The message is a fixed text, so that nothing in it is CEL.
            let message =
                format!("{}: {} {conflict}", Reason::NotAWriter.code(), record.invitation(self.profile));
            json!({"expression": any([by_owner.clone(), not(&violation)]), "message": printable(&message), "reason": "Forbidden"})
        };
        violations.map(validation).collect()
    }
}

/// Key rotation writes a Secret back as it is, and a restore creates one that is not pending, so both pass.
fn of_release(Release { name, namespace }: &Release) -> Violation {
    let is_its = |object| {
        let label = |key| entry(object, "labels", key);
        format!("{} == \"helm\" && {} == {}", label("owner"), label("name"), literal(name))
    };
    let begins_a_revision =
        format!("{} && {}.startsWith(\"pending-\")", is_its("object"), entry("object", "labels", "status"));
    let changes = ["object == null", "dyn(object).?data.orValue({}) != dyn(oldObject).?data.orValue({})"]
        .map(str::to_owned);
    let relabels = ["owner", "name", "status", "version"].map(|key| cel::changed("labels", key));
    let violation = format!(
        "{IS_SECRET} && request.namespace == {} && (oldObject == null ? {begins_a_revision} : {} && {})",
        literal(namespace),
        is_its("oldObject"),
        any(changes.into_iter().chain(relabels)),
    );
    (
        violation,
        format!(
            "Only the owner may upgrade or uninstall the Helm release \"{}\". Leave it as it is.",
            clipped(name)
        ),
    )
}

fn of_webhooks(profile: &Profile, record: &Record) -> Vec<Violation> {
    // The API server checks the types against a Secret too.
    let [new, old] = ["object", "oldObject"].map(|object| format!("dyn({object}).?webhooks.orValue([])"));
    // The `caBundle` is not among these, so CA injectors go on working.
    let moves = ["w.name", "w.clientConfig.?url.orValue(\"\")", "w.clientConfig.?service.orValue({})"]
        .map(|part| format!("{new}.map(w, {part}) != {old}.map(w, {part})"));
    let harms = any(["object == null".to_owned(), not(&is_protected(profile, record, "object"))]
        .into_iter()
        .chain(moves));
    let mut violations = vec![(
        all([
            not(IS_SECRET),
            "oldObject != null".to_owned(),
            is_protected(profile, record, "oldObject"),
            harms,
        ]),
        "Only the owner may delete this webhook configuration, or change where it points. Leave it as it is."
            .to_owned(),
    )];
    if !profile.webhooks.is_empty() {
        let was_there = format!("oldObject != null && {old}.exists(o, o.name == w.name)");
        violations.push((
            format!(
                "object != null && {new}.exists(w, w.name in {} && !({was_there}))",
                literal(&profile.webhooks)
            ),
            "This webhook would have nothing behind it, and would block those resources. Leave it out."
                .to_owned(),
        ));
    }
    violations
}

/// `Provenance::is_protected`, in CEL.
fn is_protected(profile: &Profile, record: &Record, object: &str) -> String {
    let is = |map, key, value: &String| format!("{} == {}", entry(object, map, key), literal(value));
    let by_label = record.owner.as_ref().map(|owner| {
        format!("{}.matches({})", entry(object, "labels", &profile.owner_label), literal(owner.pattern()))
    });
    let by_release = record.owner.as_ref().and(record.instance.as_ref()).map(|release| {
        let in_place = record.namespace.as_ref().map(|home| is("annotations", HELM_RELEASE_NAMESPACE, home));
        all([is("annotations", HELM_RELEASE, release)].into_iter().chain(in_place))
    });
    all([is("labels", PROTECT, &profile.name), any(by_label.into_iter().chain(by_release))])
}
