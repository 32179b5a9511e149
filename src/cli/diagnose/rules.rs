//! The rules that are not the owner's: which they are, and whether one undoes a rule that is.

use std::{collections::BTreeSet, sync::Arc};

use super::{Code, Finding};
use crate::{
    k8s::object::{Kind, Rule},
    rules::{
        PROTECT,
        inventory::{Candidate, Inventory, memory::MOST_RULES},
    },
    text::clipped,
};

const MOST_NAMED: usize = 10;

/// `kind` is the name of the rules' kind, and `all` has every rule in the cluster.
pub fn find(inventory: &Inventory, kind: &str, all: &[Arc<Rule>]) -> Vec<Finding> {
    let owners: BTreeSet<_> = inventory.rules.iter().map(|rule| &rule.metadata.uid).collect();
    let others =
        all.iter().filter(|rule| !owners.contains(&rule.metadata.uid) && !rule.metadata.is_terminating());
    let name =
        |rule: &Rule| format!("{kind} {}", clipped(&rule.metadata.to_ref(Kind::CustomResource).path()));

    let conflicts = others.clone().filter_map(|rule| {
        let taint = rule.taint.as_ref()?;
        let owners = inventory.rule_in_conflict_with(&rule.metadata, taint)?;
        let message = format!(
            "{} and the owner's {} both manage the taint {}, and undo each other. Delete the first, and create it \
             with another key",
            name(rule),
            name(owners),
            clipped(&taint.key),
        );
        Some(Finding::new(Code::TaintConflict, &message))
    });

    let profile = &inventory.profile;
    let undecided = others.filter(|rule| !Candidate::rule(profile, &rule.metadata).is_given_away(profile));
    let names: Vec<_> = undecided.map(|rule| name(rule)).collect();
    let is_namespaced = all.iter().any(|rule| !rule.metadata.namespace.is_empty());
    conflicts.chain(advice_on_unprotected(inventory, &names, is_namespaced)).collect()
}

/// Nothing says whose these rules are, so the owner has to label its own.
fn advice_on_unprotected(inventory: &Inventory, names: &[String], is_namespaced: bool) -> Option<Finding> {
    let Inventory { profile, record, .. } = inventory;
    let owner = record.owner.as_ref().filter(|_| !names.is_empty() && profile.has_controller())?;
    let first = names[..names.len().min(MOST_NAMED)].join(", ");
    let more = if names.len() > MOST_NAMED {
        format!(" and {} more", names.len() - MOST_NAMED)
    } else {
        String::new()
    };
    let limit = if inventory.created_rules().count() < MOST_RULES {
        String::new()
    } else {
        format!(" The guard remembers no more than {MOST_RULES} that writers have created.")
    };
    let place = if is_namespaced { " -n NAMESPACE" } else { "" };
    let message = format!(
        "anyone may change or delete {first}{more}.{limit} To protect one that is the owner's, put it in the \
         controller's Helm release, or give it two labels: \
         `kubectl label --overwrite {} NAME{place} {PROTECT}={} {}={owner}`",
        profile.resource().0,
        profile.name,
        profile.owner_label,
    );
    Some(Finding::new(Code::Unprotected, &message))
}
