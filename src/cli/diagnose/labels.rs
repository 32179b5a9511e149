//! Advice on labels.

use super::{Code, Finding};
use crate::{
    cli::manifest::Manifest,
    config::{Owner, Profile},
    k8s::object::Kind,
    rules::SCAFFOLD_INSTANCES,
};

const RECOMMENDED: [&str; 5] = ["name", "instance", "version", "component", "part-of"];

/// The label values that project generators put in, and that are then the same for every operator.
const SCAFFOLD_VALUES: [(&str, &[&str]); 3] = [
    (
        "name",
        &[
            "deployment",
            "namespace",
            "service",
            "serviceaccount",
            "role",
            "rolebinding",
            "clusterrole",
            "clusterrolebinding",
            "project",
        ],
    ),
    ("instance", &SCAFFOLD_INSTANCES),
    ("part-of", &["project"]),
];

fn owner_of(profile: &Profile, manifest: &Manifest) -> Option<Owner> {
    manifest
        .label(&profile.owner_label)
        .map(Owner::new)
        .filter(|owner| !profile.placeholder_owners.contains(owner))
}

/// The owner that the manifests should agree on: the recorded one if they name it, else the first they name.
pub fn common_owner(profile: &Profile, manifests: &[Manifest], recorded: Option<&Owner>) -> Option<Owner> {
    let named = || manifests.iter().filter_map(|manifest| owner_of(profile, manifest));
    named().find(|owner| Some(owner) == recorded).or_else(|| named().next())
}

pub fn owner_advice(profile: &Profile, manifest: &Manifest, common: Option<&Owner>) -> Option<Finding> {
    match (owner_of(profile, manifest), common) {
        (None, _) => Some(missing_owner_label(profile, &manifest.to_string())),
        (Some(own), Some(common)) if own != *common => Some(Finding::new(
            Code::OwnerLabelMismatch,
            &format!("{manifest} is managed by \"{own}\", but other objects here by \"{common}\""),
        )),
        _ => None,
    }
}

pub fn missing_owner_label(profile: &Profile, object: &str) -> Finding {
    Finding::new(
        Code::MissingOwnerLabel,
        &format!("{object} does not name its owner in {}; `stamp` adds it", profile.owner_label),
    )
}

pub fn general_advice(manifest: &Manifest) -> Vec<Finding> {
    let label = |name: &str| manifest.label(&format!("app.kubernetes.io/{name}"));
    let mut findings = selector_advice(manifest);
    for (name, values) in SCAFFOLD_VALUES {
        if let Some(value) = label(name).filter(|value| values.contains(value)) {
            let message = format!("{manifest} keeps the scaffold's app.kubernetes.io/{name}: {value}");
            findings.push(Finding::new(Code::ScaffoldLabel, &message));
        }
    }
    let missing: Vec<_> = RECOMMENDED.into_iter().filter(|name| label(name).is_none()).collect();
    if !missing.is_empty() {
        let message = format!("{manifest} lacks app.kubernetes.io/{{{}}}", missing.join(","));
        findings.push(Finding::new(Code::MissingRecommendedLabels, &message));
    }
    findings
}

fn selector_advice(manifest: &Manifest) -> Vec<Finding> {
    let selector = &manifest.value["spec"]["selector"];
    let labels = selector.get("matchLabels").unwrap_or(selector);
    let expressions =
        selector["matchExpressions"].as_array().into_iter().flatten().filter_map(|each| each["key"].as_str());
    let plain = labels
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| value.is_string())
        .map(|(key, _)| key.as_str());
    let keys: Vec<_> = plain.chain(expressions).collect();
    let among = |names: [&'static str; 2], is_there: bool| {
        let names = names
            .into_iter()
            .filter(|name| keys.contains(&&*format!("app.kubernetes.io/{name}")) == is_there);
        Some(names.map(|name| format!("app.kubernetes.io/{name}")).collect::<Vec<_>>().join(" and "))
            .filter(|text| !text.is_empty())
    };
    let picks_pods =
        !keys.is_empty() && manifest.kind().is_some_and(|kind| kind.is_workload() || kind == Kind::Service);
    let mut findings = Vec::new();
    if keys == ["control-plane"] && labels["control-plane"] == "controller-manager" {
        let message = format!(
            "{manifest} selects by control-plane=controller-manager alone, as many other operators do"
        );
        findings.push(Finding::new(Code::GenericSelector, &message));
    } else if let Some(missing) = among(["name", "instance"], false).filter(|_| picks_pods) {
        let message =
            format!("{manifest} selects without {missing}, so it may catch another installation's pods");
        findings.push(Finding::new(Code::IncompleteSelector, &message));
    }
    if let Some(unstable) = among(["managed-by", "version"], true).filter(|_| picks_pods) {
        let message = format!("{manifest} selects by {unstable}, which will change, and a selector cannot");
        findings.push(Finding::new(Code::UnstableSelector, &message));
    }
    findings
}
