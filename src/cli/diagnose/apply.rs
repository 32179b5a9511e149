//! What `kubectl apply` would make of a stored object, as far as the rules can tell the difference.

use serde_json::Value;

use crate::rules::Denial;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object that a manifest would overwrite.
#[derive(Clone)]
pub struct Counterpart {
    pub stored: Value,
    /// The object that a dry run of the patch returned, or the guard's denial of it.
    pub merged: Option<Result<Value, Denial>>,
}

fn last_applied(stored: &Value) -> Value {
    let text = stored["metadata"]["annotations"][LAST_APPLIED].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The strategic merge patch that kubectl would send.
///
/// `None` if there is nothing to send, or if the patch would remove something from `spec`. Writing such a patch
/// needs the schema, and it is a change in any case.
pub fn patch(stored: &Value, manifest: &Value) -> Option<Value> {
    applied(stored, manifest)?;
    let last = last_applied(stored);
    let mut patch = manifest.clone();
    for map in ["labels", "annotations"] {
        let mut entries: serde_json::Map<_, _> = last["metadata"][map]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| (key.clone(), Value::Null))
            .collect();
        entries.extend(manifest["metadata"][map].as_object().cloned().unwrap_or_default());
        patch["metadata"][map] = entries.into();
    }
    if !contains(&last, manifest) || !contains(manifest, &last) {
        patch["metadata"]["annotations"][LAST_APPLIED] = manifest.to_string().into();
    }
    (!drops(&last["spec"], &manifest["spec"])).then_some(patch)
}

fn drops(earlier: &Value, later: &Value) -> bool {
    match (earlier, later) {
        (Value::Object(fields), _) => fields.iter().any(|(key, value)| drops(value, &later[key])),
        (Value::Array(before), Value::Array(after)) => {
            before.len() > after.len()
                || before
                    .iter()
                    .zip(after)
                    .any(|(one, other)| one["name"] != other["name"] || drops(one, other))
        }
        _ => !earlier.is_null() && later.is_null(),
    }
}

/// The object after the apply, worked out with no API server. `None` if kubectl would send no request.
pub fn applied(stored: &Value, manifest: &Value) -> Option<Value> {
    let last_applied = last_applied(stored);
    let is_unchanged = |pointer| {
        let [stored, manifest, last] =
            [stored, manifest, &last_applied].map(|each| each.pointer(pointer).unwrap_or(&Value::Null));
        contains(stored, manifest) && contains(manifest, last)
    };
    if is_unchanged("") && contains(&last_applied, manifest) {
        return None;
    }

    let mut new = stored.clone();
    for map in ["labels", "annotations"] {
        let entries = |object: &Value| object["metadata"][map].as_object().cloned().unwrap_or_default();
        let mut merged = entries(stored);
        let earlier = entries(&last_applied);
        merged.retain(|key, _| !earlier.contains_key(key));
        merged.extend(entries(manifest));
        merged.retain(|_, value| !value.is_null());
        new["metadata"][map] = merged.into();
    }
    new["metadata"]["annotations"][LAST_APPLIED] = manifest.to_string().into();
    let compared = if stored.pointer("/spec/template").is_some() { "/spec/template" } else { "/spec" };
    if !is_unchanged(compared) {
        new["spec"] = manifest["spec"].clone();
    }
    Some(new)
}

/// True if `whole` has everything that `part` has. The API server adds defaults and drops empty values.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| contains(&whole[key], value)),
        (Value::Array(all), Value::Array(items)) => {
            all.len() == items.len() && all.iter().zip(items).all(|(whole, part)| contains(whole, part))
        }
        (Value::Null, _) => {
            *part == false || *part == 0 || *part == "" || part.as_array().is_some_and(Vec::is_empty)
        }
        _ => whole == part,
    }
}
