//! The `owner:` block that would match what runs.

use serde::Serialize;

use crate::policy::{Controller, Owner, Record, User, Writer, installations};

/// The keys are the configuration's.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SuggestedOwner {
    name: Owner,
    writers: Vec<String>,
    namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contact: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    runs_as: Vec<String>,
}

/// `None` unless one installation stands out, and something about it can identify it.
pub fn suggest(record: &Record, controllers: &[Controller], caller: &User) -> Option<SuggestedOwner> {
    let mut candidates = installations(controllers);
    if candidates.len() > 1 {
        candidates.retain(|each| !record.is_foreign(each));
    }
    let [Controller { installation, .. }] = candidates.as_slice() else { return None };
    let instance = installation.distinctive_instance().map(str::to_owned);
    // Beside an instance any name will do. Without one, it has to be the label.
    let name = match &instance {
        Some(instance) => record
            .owner
            .clone()
            .or_else(|| installation.managed_by.clone())
            .or_else(|| Some(Owner::new(instance))),
        None => installation.managed_by.clone(),
    };
    let mut writers: Vec<_> = record.writers.iter().map(Writer::to_string).collect();
    if writers.is_empty() {
        writers.push(Writer::User(caller.name.clone()).to_string());
    }
    Some(SuggestedOwner {
        name: name?,
        writers,
        namespace: installation.namespace.clone(),
        instance,
        contact: record.contact.clone(),
        runs_as: record.runs_as.iter().map(Writer::to_string).collect(),
    })
}
