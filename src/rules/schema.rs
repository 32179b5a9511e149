//! What a change of a CRD's `spec` takes away.

use serde_json::Value;

use crate::text::clipped;

/// The old and the new `spec`, as JSON text. They are parsed only if a warning has to name what is lost.
#[derive(Debug)]
pub struct SchemaChange {
    pub old: String,
    pub new: String,
}

impl SchemaChange {
    /// Names the versions and fields that the change removes, as the end of a sentence. Empty if it removes none.
    pub fn losses(&self) -> String {
        const MOST_NAMED: usize = 12;
        let [old, new] = [&self.old, &self.new].map(|spec| serde_json::from_str(spec).unwrap_or_default());
        let removed = removals(&old, &new);
        let named: Vec<_> = removed.iter().take(MOST_NAMED).map(|each| clipped(each)).collect();
        match removed.len() {
            0 => String::new(),
            1..=MOST_NAMED => format!(", and removes {}", named.join(", ")),
            count => format!(", and removes {} and {} more", named.join(", "), count - MOST_NAMED),
        }
    }
}

/// Versions that are no longer served, and the outermost fields that have gone from the others.
fn removals(old: &Value, new: &Value) -> Vec<String> {
    let mut removed = Vec::new();
    for version in served(old) {
        let name = version["name"].as_str().unwrap_or_default();
        match served(new).find(|each| each["name"] == name) {
            Some(kept) => {
                let [old, new] = [version, kept].map(|each| &each["schema"]["openAPIV3Schema"]);
                lost_fields(old, new, &format!("{name} "), &mut removed);
            }
            None => removed.push(format!("version {name}")),
        }
    }
    removed.sort_by_key(|each| !each.starts_with("version "));
    removed
}

fn served(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] != false)
}

fn lost_fields(old: &Value, new: &Value, path: &str, removed: &mut Vec<String>) {
    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        match new["properties"].get(name) {
            Some(kept) => lost_fields(field, kept, &format!("{path}.{name}"), removed),
            None => removed.push(format!("{path}.{name}")),
        }
    }
    for inner in ["items", "additionalProperties"].into_iter().filter(|inner| old[inner].is_object()) {
        lost_fields(&old[inner], &new[inner], &format!("{path}[]"), removed);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn it_names_lost_versions_and_the_outermost_lost_fields() {
        let version = |name, served, spec| json!({"name": name, "served": served, "schema": {"openAPIV3Schema": {"properties": {"spec": {"properties": spec}}}}});
        let before = json!({"gone": {"properties": {"inner": {}}}, "list": {"items": {"properties": {"a": {}, "b": {}}}}});
        let after = json!({"added": {}, "list": {"items": {"properties": {"a": {}}}}});
        let old = json!({"versions": [version("v1", true, before), version("v2", true, json!({})), version("v3", true, json!({}))]});
        let new = json!({"versions": [version("v1", true, after), version("v3", false, json!({}))]});
        assert_eq!(
            super::removals(&old, &new),
            ["version v2", "version v3", "v1 .spec.gone", "v1 .spec.list[].b"]
        );
    }
}
