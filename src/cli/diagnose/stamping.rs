//! What `stamp` warns of.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::{
    cli::manifest::Manifest, config::Profile, k8s::object::Kind, rules::inventory::JUDGED_KINDS,
    text::clipped,
};

/// The kinds whose selectors all pick Pods, whose templates `stamp` leaves alone.
const POD_SELECTORS: [&str; 10] = [
    "Deployment",
    "DaemonSet",
    "StatefulSet",
    "ReplicaSet",
    "Job",
    "CronJob",
    "Pod",
    "Service",
    "PodDisruptionBudget",
    "PodMonitor",
];

pub fn unprotected_kinds(profile: &Profile, manifests: &[Manifest]) -> Option<String> {
    let is_protected = |each: &Manifest| {
        let mut built_in = JUDGED_KINDS.into_iter().chain(Kind::WEBHOOKS);
        // With no cluster to ask, the plural is a guess from the kind.
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(each.group(), "", each.kind_name())).plural;
        built_in.any(|kind| (kind.group(), kind.name()) == (each.group(), each.kind_name()))
            || profile.resource() == (&plural, each.group())
    };
    let kinds: BTreeSet<_> =
        manifests.iter().filter(|each| !is_protected(each)).map(|each| clipped(each.kind_name())).collect();
    (!kinds.is_empty()).then(|| {
        format!("the protect label does nothing on these kinds: {}", Vec::from_iter(kinds).join(", "))
    })
}

/// A warning for each selector that would stop matching an object once its label `key` is set to `value`.
pub fn broken_selectors(manifests: &[Manifest], (key, value): (&str, &str)) -> Vec<String> {
    let mut relabelled = BTreeMap::new();
    for each in manifests.iter().rev() {
        if let Some(old) = each.label(key).filter(|old| *old != value) {
            relabelled.insert((old, each.kind() == Some(Kind::Pod)), each);
        }
    }
    let mut warnings = Vec::new();
    for manifest in manifests {
        let mut wanted = BTreeSet::new();
        selected_values(&manifest.value, key, POD_SELECTORS.contains(&manifest.kind_name()), &mut wanted);
        warnings.extend(wanted.into_iter().filter_map(|selected @ (old, _)| {
            Some(format!(
                "{manifest} selects by {key}={old}, which this changes on {}",
                relabelled.get(&selected)?
            ))
        }));
    }
    warnings
}

/// The values of `key` that the selectors anywhere in `node` name, and whether each picks Pods.
fn selected_values<'a>(node: &'a Value, key: &str, picks_pods: bool, found: &mut BTreeSet<(&'a str, bool)>) {
    for item in node.as_array().into_iter().flatten() {
        selected_values(item, key, picks_pods, found);
    }
    for (field, child) in node.as_object().into_iter().flatten() {
        if !field.to_ascii_lowercase().contains("selector") {
            selected_values(child, key, picks_pods, found);
            continue;
        }
        for selector in child.as_array().map_or(std::slice::from_ref(child), Vec::as_slice) {
            let expressions = selector["matchExpressions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|each| each["key"] == key);
            let listed = expressions.flat_map(|each| each["values"].as_array().into_iter().flatten());
            let values =
                listed.chain([&selector[key], &selector["matchLabels"][key]]).filter_map(Value::as_str);
            found.extend(values.map(|value| (value, picks_pods || field == "podSelector")));
        }
    }
}
