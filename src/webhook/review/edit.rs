//! Works out the [`Edit`] between an object and its update, by comparing their fields as JSON text.

use serde_json::Value;

use super::raw::{Fields, RawObject};
use crate::{
    k8s::object::Kind,
    rules::edit::{Edit, Field, KeyChange, open_fields},
};

type Path<'a> = &'a [&'a str];

/// `field_manager` is the name that the request gives itself, which a server-side apply always does.
pub fn between(kind: Kind, old: &RawObject<'_>, new: &RawObject<'_>, field_manager: &str) -> Edit {
    let old_meta = &old.raw_metadata;
    let new_meta = &new.raw_metadata;
    let open = open_fields(kind);
    let is_scaled_to_zero =
        || matches!(kind, Kind::Deployment | Kind::StatefulSet) && old.has_replicas() && !new.has_replicas();
    let changes_content = differ_outside(&old.fields, &new.fields, &open)
        || differ_outside(&old_meta.others, &new_meta.others, &below(&open, "metadata"))
        || is_scaled_to_zero();

    let labels = changed_keys(&old_meta.labels, &new_meta.labels);
    let annotations = changed_keys(&old_meta.annotations, &new_meta.annotations);
    let changes_managers = old.managed_fields() != new.managed_fields();
    let is_no_op = !changes_content
        && !changes_managers
        && labels.is_empty()
        && annotations.is_empty()
        && old_meta.others.text("finalizers") == new_meta.others.text("finalizers")
        && old.fields.changed(&new.fields).next().is_none();

    let mut newly_applied = Vec::new();
    // Other managers' entries do not count. A request changes those only by writing `managedFields` itself, as a
    // backup tool does after a restore.
    if changes_managers
        && !changes_content
        && let Some(after) = new.fields_applied_by(field_manager)
    {
        let before = old.fields_applied_by(field_manager).unwrap_or_default();
        find_new_fields(&before, &after, &[], &open, &mut newly_applied);
    }
    let changes_owner_references =
        old_meta.others.text("ownerReferences") != new_meta.others.text("ownerReferences");
    Edit { is_no_op, labels, annotations, changes_content, changes_owner_references, newly_applied }
}

fn changed_keys<'a>(old: &Fields<'a>, new: &Fields<'a>) -> Vec<KeyChange> {
    old.changed(new).map(|(key, is_new)| KeyChange { key: key.to_owned(), is_new }).collect()
}

/// The rest of each path that starts with `key`.
fn below<'a>(paths: &[Path<'a>], key: &str) -> Vec<Path<'a>> {
    paths.iter().filter(|path| path.first() == Some(&key)).map(|path| &path[1..]).collect()
}

/// True if two JSON objects differ anywhere but at these paths.
fn differ_outside<'a>(old: &Fields<'a>, new: &Fields<'a>, open: &[Path<'_>]) -> bool {
    old.changed(new).any(|(key, _)| {
        let open = below(open, key);
        let is_open = open.iter().any(|rest| rest.is_empty());
        !is_open && (open.is_empty() || differ_outside(&old.nested(key), &new.nested(key), &open))
    })
}

/// Adds to `found` each leaf that the tree `new` has and `old` lacks, unless it is an open field.
fn find_new_fields(old: &Value, new: &Value, path: Path<'_>, open: &[Path<'_>], found: &mut Vec<Field>) {
    for (step, subtree) in new.as_object().into_iter().flatten().filter(|(step, _)| *step != ".") {
        let path = [path, &[step.strip_prefix("f:").unwrap_or(step)]].concat();
        if subtree.as_object().is_some_and(|children| !children.is_empty()) {
            find_new_fields(&old[step], subtree, &path, open, found);
            continue;
        }
        // A leaf above an open field is an empty mapping, such as the `spec` that Helm 4 gives a Namespace.
        let is_open = open.iter().any(|field| path.starts_with(field) || field.starts_with(&path));
        match path[..] {
            _ if is_open || old.get(step).is_some() => {}
            ["metadata", "labels" | "annotations"] => {}
            ["metadata", "labels" | "annotations", key] => {
                found.push(Field::LabelOrAnnotation(key.to_owned()));
            }
            _ => found.push(Field::Content),
        }
    }
}
