//! The ValidatingAdmissionPolicy, for the writes that no webhook is shown: those to webhook configurations.

use serde_json::{Value, json};

use super::{
    Registration,
    cel::{self, NAME, all, any, entry, literal, not},
};
use crate::{
    object::{HELM_RELEASE, HELM_RELEASE_NAMESPACE, Kind},
    policy::{CONTROL_PLANE, Controller, Mode, PROTECT, Profile, Reason, Record},
    text::printable,
};

impl Registration<'_> {
    /// The `spec` of the policy and of its binding, with every default spelled out. `None` with no writers.
    pub fn policy(&self) -> Option<[Value; 2]> {
        let with_writers = self
            .guarded
            .iter()
            .filter_map(|each| Some((each, each.record.filter(|it| !it.writers.is_empty())?)));
        let validations: Vec<_> = with_writers
            .flat_map(|(each, record)| validations(each.profile, record, each.controllers))
            .collect();
        if validations.is_empty() {
            return None;
        }
        let is_own = format!(
            "request.resource.resource == {} && {NAME} == {}",
            literal(Kind::WEBHOOKS[0].plural()),
            literal(self.name)
        );
        let spared = any([is_own, cel::is_exempt(self.exemptions), cel::is_any_of(&*CONTROL_PLANE)]);
        let rule = json!({
            "apiGroups": [Kind::WEBHOOKS[0].group()], "apiVersions": ["v1"], "resources": Kind::WEBHOOKS.map(Kind::plural),
            "operations": ["CREATE", "UPDATE", "DELETE"], "scope": "*",
        });
        let action = match self.mode {
            Mode::Deny => "Deny",
            Mode::Warn => "Warn",
            Mode::Audit => "Audit",
        };
        let policy = json!({
            "failurePolicy": "Ignore",
            "matchConstraints": {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}, "resourceRules": [rule]},
            "matchConditions": [{"name": "guarded", "expression": not(&spared)}],
            "validations": validations,
        });
        Some([policy, json!({"policyName": self.name, "validationActions": [action]})])
    }
}

fn validations(profile: &Profile, record: &Record, controllers: &[Controller]) -> Vec<Value> {
    // Some controllers register their own webhooks, under their service account.
    let by_owner = cel::is_any_of(&record.identities(controllers));
    let refusing = |violation: String, conflict: &str| {
        // A fixed text, so that nothing in it is CEL.
        let message = format!("{}: {} {conflict}", Reason::NotAWriter.code(), record.invitation(profile));
        json!({"expression": any([by_owner.clone(), not(&violation)]), "message": printable(&message), "reason": "Forbidden"})
    };
    let differs = |part| {
        format!(
            "object.?webhooks.orValue([]).map(w, {part}) != oldObject.?webhooks.orValue([]).map(w, {part})"
        )
    };
    // The `caBundle` is not among these, so CA injectors go on working.
    let moves =
        ["w.name", "w.clientConfig.?url.orValue(\"\")", "w.clientConfig.?service.orValue({})"].map(differs);
    let harms = any(["object == null".to_owned(), not(&is_protected(profile, record, "object"))]
        .into_iter()
        .chain(moves));
    let mut validations = vec![refusing(
        all(["oldObject != null".to_owned(), is_protected(profile, record, "oldObject"), harms]),
        "Only the owner may delete this webhook configuration, or change where it points. Leave it as it is.",
    )];
    if !profile.webhooks.is_empty() {
        let was_there = "oldObject != null && oldObject.?webhooks.orValue([]).exists(o, o.name == w.name)";
        validations.push(refusing(
            format!(
                "object != null && object.?webhooks.orValue([]).exists(w, w.name in {} && !({was_there}))",
                literal(&profile.webhooks)
            ),
            "This webhook would have nothing behind it, and would block those resources. Leave it out.",
        ));
    }
    validations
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
