//! What is wrong with the service accounts of the owner's controller.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Code, Finding, Survey};
use crate::{
    config::{Identity, Profile},
    k8s::{
        client::{ApiError, Collection},
        object::{Lease, SERVICE_ACCOUNTS, Scope, service_account},
    },
    rules::inventory::Inventory,
};

/// Advises on each controller that is the owner's only because the guard remembers its first account.
pub fn renamed(inventory: &Inventory) -> Vec<Finding> {
    let record = &inventory.record;
    let renamed = inventory.own_controllers().filter(|each| !each.runs_as_recorded(record));
    let advice = renamed.filter_map(|controller| {
        let first = controller.first_user_name.as_ref().filter(|first| record.is_run_as_account(first))?;
        let message = format!(
            "{} no longer runs as {first}. Add user:{} to owner.runsAs, so that its bindings are protected and a \
             reinstall is still the owner's",
            controller.workload, controller.user_name
        );
        Some(Finding::new(Code::RenamedAccount, &message))
    });
    advice.collect()
}

/// Reports a controller that leads, but may not list the profile's CRD. It has lost its role, and looks healthy.
pub async fn without_rights(
    survey: &mut Survey<'_>,
    inventory: &Inventory,
    leaders: &[Lease],
) -> Result<Option<Finding>, ApiError> {
    let accounts = leading_accounts(inventory, leaders);
    // Not every part of an operator reads its CRD, so one account that may is enough.
    for account in &accounts {
        let is_allowed = may_list(survey, &inventory.profile, account).await;
        if survey.permitted("whether the controller has its rights", is_allowed)? != Some(false) {
            return Ok(None);
        }
    }
    Ok(accounts.first().map(|account| {
        let message = format!(
            "the owner's {} leads as {account}, which may not list {}, so it does no work. Apply the owner's roles \
             and bindings again",
            inventory.profile.name, inventory.profile.crd
        );
        Finding::new(Code::MissingRights, &message)
    }))
}

/// The user names under which the owner's controller may be leading. It is empty if it does not lead, or if one of
/// them is no service account, whose groups would be unknown.
fn leading_accounts<'a>(inventory: &'a Inventory, leaders: &[Lease]) -> BTreeSet<&'a str> {
    let is_its_namespace = |namespace: &String| {
        inventory.lease_namespaces.contains(namespace)
            || inventory.own_controllers().any(|each| each.workload.namespace == *namespace)
    };
    if !leaders.iter().any(|lease| is_its_namespace(&lease.namespace)) {
        return BTreeSet::new();
    }
    if !inventory.is_hosted {
        return inventory.own_controllers().map(|each| each.user_name.as_str()).collect();
    }
    let account = |identity: &'a Identity| {
        identity.user_name().filter(|name| identity.prefix().is_none() && service_account(name).is_some())
    };
    inventory.record.runs_as.iter().map(account).collect::<Option<_>>().unwrap_or_default()
}

async fn may_list(survey: &Survey<'_>, profile: &Profile, user_name: &str) -> Result<bool, ApiError> {
    let (resource, group) = profile.resource();
    let (home, _) = service_account(user_name).unwrap_or_default();
    let review = json!({"spec": {
        "user": user_name,
        "groups": [SERVICE_ACCOUNTS, format!("{SERVICE_ACCOUNTS}:{home}"), "system:authenticated"],
        "resourceAttributes": {
            "verb": "list", "group": group, "resource": resource,
            // A controller of namespaced objects may be confined to its own namespace.
            "namespace": if profile.scope == Some(Scope::Cluster) { "" } else { home },
        },
    }});
    let reviews = Collection::new("authorization.k8s.io/v1", "subjectaccessreviews", "");
    Ok(survey.api.create::<Value>(&reviews, &review).await?["status"]["allowed"] == true)
}
