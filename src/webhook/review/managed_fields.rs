//! Reads from `metadata.managedFields` what one field manager has set by server-side apply.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::raw::RawObject;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFieldsEntry<'a> {
    #[serde(borrow)]
    manager: Cow<'a, str>,
    #[serde(borrow)]
    operation: Cow<'a, str>,
    #[serde(borrow)]
    subresource: Cow<'a, str>,
    /// Left as text, because at most one entry's tree is needed.
    #[serde(borrow)]
    fields_v1: Option<&'a RawValue>,
}

impl RawObject<'_> {
    /// The text of `managedFields`.
    pub fn managed_fields(&self) -> Option<&str> {
        self.raw_metadata.others.text("managedFields")
    }

    /// The tree of fields that `manager` has applied, if it has applied anything.
    pub fn fields_applied_by(&self, manager: &str) -> Option<Value> {
        let entries: Vec<ManagedFieldsEntry<'_>> = serde_json::from_str(self.managed_fields()?).ok()?;
        let is_its_apply = |entry: &ManagedFieldsEntry<'_>| {
            entry.manager == manager && entry.operation == "Apply" && entry.subresource.is_empty()
        };
        serde_json::from_str(entries.into_iter().find(is_its_apply)?.fields_v1?.get()).ok()
    }

    /// The keys of the labels that `manager` has applied, if it has applied anything.
    pub fn labels_applied_by(&self, manager: &str) -> Option<Vec<String>> {
        let applied = self.fields_applied_by(manager)?;
        let labels = applied["f:metadata"]["f:labels"].as_object().into_iter().flatten();
        Some(labels.filter_map(|(field, _)| field.strip_prefix("f:")).map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::webhook::review::raw::Reader;

    #[test]
    fn only_a_managers_own_apply_of_the_main_resource_counts() {
        let entry = |manager: &str, operation: &str, subresource: &str, label: &str| {
            let fields = json!({"f:metadata": {"f:labels": {".": {}, format!("f:{label}"): {}}}});
            json!({"manager": manager, "operation": operation, "subresource": subresource, "fieldsV1": fields})
        };
        let entries = [
            entry("helm", "Update", "", "updated"),
            entry("helm", "Apply", "status", "through-status"),
            entry("say \"hi\"", "Apply", "", "anothers"),
            entry("helm", "Apply", "", "applied"),
        ];
        let text = json!({"metadata": {"managedFields": entries}}).to_string();
        let object = Reader::whole(&text, Reader::object).unwrap().unwrap();

        assert_eq!(object.labels_applied_by("helm").unwrap(), ["applied"]);
        assert_eq!(object.labels_applied_by("say \"hi\"").unwrap(), ["anothers"]);
        assert_eq!(object.labels_applied_by("kubectl"), None);
    }
}
