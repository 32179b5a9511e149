//! The difference between an object and its update.

use serde::Deserialize;
use serde_json::Value;

use super::raw::{Fields, RawObject};
use crate::{
    object::Kind,
    policy::edit::{Content, Edit, Field, KeyChange},
};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The API server raises this whenever a DaemonSet's Pods change.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const ACCOUNTS_SECRETS: [&str; 2] = ["secrets", "imagePullSecrets"];

pub fn between(kind: Kind, old: &RawObject<'_>, new: &RawObject<'_>, is_injection: bool) -> Edit {
    let (old_meta, new_meta) = (&old.raw_metadata, &new.raw_metadata);
    let of_field = |key| match key {
        "spec" if is_injection => Content::Same,
        "spec" if Kind::APPS.contains(&kind) && is_restart(old, new) => Content::Incidental,
        _ if kind == Kind::ServiceAccount && ACCOUNTS_SECRETS.contains(&key) => Content::Incidental,
        _ => Content::Substantial,
    };
    let of_metadata = |key| match key {
        "managedFields" | "generation" | "resourceVersion" => Content::Same,
        "finalizers" => Content::Incidental,
        _ => Content::Substantial,
    };
    let changes = old.fields.changed(&new.fields).map(of_field);
    let content =
        changes.chain(old_meta.others.changed(&new_meta.others).map(of_metadata)).max().unwrap_or_default();
    let mut annotations = keys(&old_meta.annotations, &new_meta.annotations);
    annotations.retain(|each| content != Content::Incidental || each.key != TEMPLATE_GENERATION);
    let managers = [old_meta, new_meta].map(|each| each.others.text("managedFields").unwrap_or_default());
    let managed_fields = managers[0] != managers[1];
    let may_be_an_apply =
        managed_fields && content < Content::Substantial && managers[1].contains("\"Apply\"");
    Edit {
        labels: keys(&old_meta.labels, &new_meta.labels),
        annotations,
        managed_fields,
        ca_bundle: is_injection,
        content,
        applied: if may_be_an_apply { newly_applied(managers) } else { Vec::new() },
    }
}

fn keys<'a>(old: &Fields<'a>, new: &Fields<'a>) -> Vec<KeyChange> {
    old.changed(new).map(|key| KeyChange { key: key.to_owned(), is_new: !old.has(key) }).collect()
}

fn is_restart(old: &RawObject<'_>, new: &RawObject<'_>) -> bool {
    let without_the_mark = |workload: &RawObject<'_>| {
        let mut spec: Value = workload.fields.parse("spec").ok()??;
        let metadata = spec.pointer_mut("/template/metadata").and_then(Value::as_object_mut);
        let mut annotations =
            metadata.and_then(|metadata| metadata.remove("annotations")).unwrap_or_default();
        let mut annotations = annotations.as_object_mut().map(std::mem::take).unwrap_or_default();
        let is_marked = annotations.remove(RESTARTED_AT).is_some();
        Some(((spec, annotations), is_marked))
    };
    new.fields.text("spec").is_some_and(|spec| spec.contains(RESTARTED_AT))
        && matches!([old, new].map(without_the_mark), [Some((old, _)), Some((new, true))] if old == new)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    manager: String,
    operation: String,
    subresource: String,
    fields_v1: Value,
}

/// Only an apply can come to own a field without changing it.
fn newly_applied(managers: [&str; 2]) -> Vec<Field> {
    let [old, new] = managers.map(|text| {
        let mut all: Vec<Entry> = serde_json::from_str(text).unwrap_or_default();
        all.retain(|each| each.operation == "Apply");
        all
    });
    let mut gained = Vec::new();
    for Entry { manager, subresource, fields_v1, .. } in &new {
        let before = old.iter().find(|each| each.manager == *manager && each.subresource == *subresource);
        gains(before.map(|each| &each.fields_v1), fields_v1, &[], &mut gained);
    }
    gained
}

fn gains(old: Option<&Value>, new: &Value, path: &[&str], gained: &mut Vec<Field>) {
    for (step, below) in new.as_object().into_iter().flatten().filter(|(step, _)| *step != ".") {
        let (before, path) =
            (old.and_then(|old| old.get(step)), [path, &[step.trim_start_matches("f:")]].concat());
        if below.as_object().is_some_and(|below| !below.is_empty()) {
            gains(before, below, &path, gained);
        } else if before.is_none() {
            gained.push(match path[..] {
                ["metadata", "labels" | "annotations", key] => Field::Key(key.to_owned()),
                ["metadata", "labels" | "annotations" | "finalizers", ..]
                | ["spec", "template", "metadata", "annotations", RESTARTED_AT] => Field::Incidental,
                [field, ..] if ACCOUNTS_SECRETS.contains(&field) => Field::Incidental,
                _ => Field::Other,
            });
        }
    }
}
