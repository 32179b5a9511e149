//! What not even a writer may do to the owner's objects.
//!
//! On kind everyone is the same admin, and GitOps tools apply everybody's files as one account. So a writer is
//! sometimes a tenant. Its second workload is refused, but the rest of its files would still harm the owner.

use super::{Facts, Need};
use crate::{
    k8s::object::{Binding, Meta},
    rules::{Change, Controller, Reason, Request, Standing, Subject, Verdict},
    text::clipped,
};

/// Judges a write of one of the owner's objects. Returns the denial, if there is one.
pub fn harm_by_a_copy(facts: Facts<'_>, request: &Request) -> Result<Option<Verdict>, Need> {
    match &request.subject {
        Subject::Binding(Change::Update { old, new }) => repointed_binding(facts, request, old, new),
        Subject::Other(Change::Delete(namespace))
            if facts.record.protects && request.deletes_a_namespace() =>
        {
            pruned_namespace(facts, namespace)
        }
        _ => Ok(None),
    }
}

/// Refuses to point a binding at a copy. The same files under another namespace bind the roles to the copy's
/// account.
fn repointed_binding(
    facts: Facts<'_>,
    request: &Request,
    old: &Binding,
    new: &Binding,
) -> Result<Option<Verdict>, Need> {
    let has_controller =
        |namespace| facts.inventory.own_controllers().any(|each| each.workload.namespace == namespace);
    let only_in = |one: &'_ Binding, other: &Binding| -> Vec<(String, String)> {
        let accounts = one.accounts().filter(|account| other.accounts().all(|each| each != *account));
        accounts.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).collect()
    };

    let added = only_in(new, old);
    for (home, name) in only_in(old, new) {
        let Some((elsewhere, _)) =
            added.iter().find(|(namespace, other)| *other == name && !has_controller(namespace.as_str()))
        else {
            continue;
        };
        if let Some(controller) = facts.find_existing(|each| is_owners_in(facts, each, &home))? {
            let conflict = format!(
                "It is already installed as {}, and this would point {} at a copy in namespace {}",
                controller.workload,
                request.object,
                clipped(elsewhere)
            );
            let step = "To move the controller, uninstall it first. Otherwise do not delete what you applied: \
                        some of it is the owner's.";
            return Ok(Some(facts.deny(Reason::SecondInstallation, &conflict, step)));
        }
    }
    Ok(None)
}

/// Refuses the pruning of the controller's Namespace by a duplicate's GitOps application.
///
/// Such an application takes the Namespace over before its workload is refused, and prunes it when it is removed. A
/// Namespace from the operator's own files has the controller's labels. One that the owner keeps in a separate
/// application does not.
fn pruned_namespace(facts: Facts<'_>, namespace: &Meta) -> Result<Option<Verdict>, Need> {
    let Some(application) =
        namespace.application().filter(|_| facts.profile.is_labelled_by(&namespace.labels))
    else {
        return Ok(None);
    };
    let would_go_with_it = |each: &Controller| {
        is_owners_in(facts, each, &namespace.name) && each.application.as_deref() != Some(application)
    };
    Ok(facts.find_existing(would_go_with_it)?.map(|controller| {
        let application = clipped(application);
        let conflict = format!(
            "Namespace {} came with the files of {application:?}, but holds the owner's {}, which did not",
            namespace.name, controller.workload
        );
        let step = format!(
            "Remove {application:?} without pruning. To delete the Namespace, uninstall the controller first."
        );
        facts.deny(Reason::OwnerConflict, &conflict, &step)
    }))
}

fn is_owners_in(facts: Facts<'_>, controller: &Controller, namespace: &str) -> bool {
    controller.workload.namespace == namespace && facts.record.standing(controller) == Standing::Owner
}
