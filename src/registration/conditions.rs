//! The CEL that lets the API server keep unrelated requests to itself.
//!
//! Each expression must select at least what the rules would judge, and must not fail on any valid
//! object: under `failurePolicy: Fail` an error refuses the request. So every field that may be
//! absent is read with `.?` or `[?]`. The chart repeats these in `_conditions.tpl`.

use serde_json::Value;

use crate::{
    object::{HELM_RELEASE, INSTANCE_LABEL, Labels, MIRROR_POD, REVISION_LABELS},
    policy::{Exemptions, Profile, image, record},
};

/// A CEL literal. JSON's escapes are all CEL's too; the extra ones match Helm's `toJson`.
fn literal(value: impl Into<Value>) -> String {
    let escape =
        |text: String, character: char| text.replace(character, &format!("\\u{:04x}", u32::from(character)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.into().to_string(), escape)
}

fn join(terms: impl IntoIterator<Item = String>, operator: &str) -> String {
    format!("({})", terms.into_iter().collect::<Vec<_>>().join(operator))
}

fn any(terms: impl IntoIterator<Item = String>) -> String {
    join(terms, " || ")
}

fn changed(map: &str, key: &str) -> String {
    let entry = format!("metadata.?{map}[?{}].orValue(\"\")", literal(key));
    format!("object.{entry} != oldObject.{entry}")
}

fn runs(names: &[String]) -> String {
    format!(
        "size(c.image) <= {} && c.image.matches({})",
        image::LONGEST_REFERENCE,
        literal(image::pattern(names))
    )
}

/// `Profile::runs_controller` for the Pod or pod template at `pod`.
fn runs_controller(profile: &Profile, pod: &str) -> String {
    let mut terms = Vec::new();
    if !profile.images.is_empty() {
        let containers = format!("({pod}.spec.containers + {pod}.spec.?initContainers.orValue([]))");
        terms.push(format!("{containers}.exists(c, {})", runs(&profile.images)));
    }
    if !profile.pod_labels.is_empty() {
        // "-" is no label's value, so it stands for an absent label.
        let has_label = |(key, value): (&String, &String)| {
            format!("{pod}.?metadata.?labels[?{}].orValue(\"-\") == {}", literal(&**key), literal(&**value))
        };
        let labelled =
            any(profile.pod_labels.iter().map(|set: &Labels| join(set.iter().map(has_label), " && ")));
        terms.push(match profile.ignore_images.as_slice() {
            [] => labelled,
            ignored => format!("{labelled} && !{pod}.spec.containers.all(c, {})", runs(ignored)),
        });
    }
    any(terms)
}

fn is_controller(profile: &Profile) -> String {
    runs_controller(profile, "object.spec.template")
}

fn was_controller(profile: &Profile) -> String {
    runs_controller(profile, "oldObject.spec.template")
}

fn installation_changed(profile: &Profile) -> String {
    any([
        changed("labels", &profile.owner_label),
        changed("labels", INSTANCE_LABEL),
        changed("annotations", HELM_RELEASE),
    ])
}

fn record_changed(profile: &Profile) -> String {
    let annotations = record::ANNOTATIONS.map(|key| changed("annotations", key));
    any([changed("labels", &profile.owner_label)].into_iter().chain(annotations))
}

pub fn not_exempt(exemptions: &Exemptions) -> Option<String> {
    let mut terms = Vec::new();
    if !exemptions.users.is_empty() {
        terms.push(format!(
            "request.userInfo.?username.orValue(\"\") in {}",
            literal(exemptions.users.clone())
        ));
    }
    if !exemptions.groups.is_empty() {
        let groups = literal(exemptions.groups.clone());
        terms.push(format!("request.userInfo.?groups.orValue([]).exists(g, g in {groups})"));
    }
    (!terms.is_empty()).then(|| format!("!{}", any(terms)))
}

/// A workload becomes a controller, or a controller moves to another installation.
pub fn installations(profiles: &[Profile]) -> String {
    any(profiles.iter().map(|profile| {
        let (was, moved, is) =
            (was_controller(profile), installation_changed(profile), is_controller(profile));
        format!("(oldObject != null && {was} ? {moved} : {is})")
    }))
}

pub fn controller_updates(profiles: &[Profile]) -> String {
    any(profiles
        .iter()
        .map(|profile| format!("{} && !{}", was_controller(profile), installation_changed(profile))))
}

pub fn bare_pods(profiles: &[Profile]) -> String {
    let [first, second] = REVISION_LABELS.map(literal);
    let controller = any(profiles.iter().map(|profile| {
        let (is, was) = (runs_controller(profile, "object"), runs_controller(profile, "oldObject"));
        format!("{is} || oldObject != null && {was}")
    }));
    format!(
        "size(object.metadata.?ownerReferences.orValue([])) == 0 \
         && !object.metadata.?labels[?{first}].hasValue() && !object.metadata.?labels[?{second}].hasValue() \
         && !object.metadata.?annotations[?{}].hasValue() && {controller}",
        literal(MIRROR_POD)
    )
}

/// The name comes from the objects, since a collection delete has no `request.name`.
pub fn ownership(profiles: &[Profile]) -> String {
    any(profiles.iter().map(|profile| {
        format!(
            "(object != null ? object : oldObject).metadata.name == {} && (request.operation != \"UPDATE\" || {})",
            literal(&*profile.crd),
            record_changed(profile)
        )
    }))
}

/// Leaves out the updates that reach the guard as a controller's, so that none is judged twice.
pub fn protected_objects(profiles: &[Profile]) -> String {
    let controller =
        any(profiles.iter().flat_map(|profile| [was_controller(profile), is_controller(profile)]));
    format!("object == null || request.resource.group != \"apps\" || !{controller}")
}

pub fn leases(profiles: &[Profile]) -> Option<String> {
    let names: Vec<_> = profiles.iter().filter_map(|profile| profile.lease.clone()).collect();
    (!names.is_empty()).then(|| format!("object.metadata.name in {}", literal(names)))
}

pub fn crd_updates(profiles: &[Profile]) -> String {
    any(profiles.iter().map(|profile| {
        format!("object.metadata.name == {} && !{}", literal(&*profile.crd), record_changed(profile))
    }))
}
