//! The `owner:` block that would match what runs.

use serde::Serialize;

use crate::{
    config::{Identity, Owner, Record},
    k8s::object::User,
    rules::{Controller, installations},
};

/// An `owner` block, with the keys that the configuration has.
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
    runs_as: Vec<String>,
    protect: bool,
}

/// The name to suggest if nothing else gives one. With `runsAs`, any name will do.
const ANY_NAME: &str = "platform";

/// Suggests a declaration. `None` unless exactly one installation could be the owner's.
pub fn suggest(record: &Record, controllers: &[Controller], caller: &User) -> Option<SuggestedOwner> {
    let mut candidates = installations(controllers);
    if candidates.len() > 1 {
        candidates.retain(|each| !record.is_foreign(each));
    }
    let [Controller { installation, .. }] = candidates.as_slice() else { return None };
    let instance = installation.distinctive_instance().map(str::to_owned);
    let labelled = || installation.managed_by.clone().or_else(|| instance.as_deref().map(Owner::new));
    let name = record.owner.clone().or_else(labelled).unwrap_or_else(|| Owner::new(ANY_NAME));
    let its_parts = controllers.iter().filter(|each| each.installation == *installation);
    let mut runs_as = record.runs_as.clone();
    runs_as.extend(
        its_parts
            .filter(|each| !each.runs_as_recorded(record))
            .map(|each| Identity::User(each.user_name.clone())),
    );
    let mut writers: Vec<_> = record.writers.iter().map(Identity::to_string).collect();
    if writers.is_empty() {
        writers.push(Identity::User(caller.name.clone()).to_string());
    }
    Some(SuggestedOwner {
        name,
        writers,
        namespace: installation.namespace.clone(),
        instance,
        contact: record.contact.clone(),
        runs_as: runs_as.iter().map(Identity::to_string).collect(),
        protect: true,
    })
}
