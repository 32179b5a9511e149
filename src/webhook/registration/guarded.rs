//! One profile as the registration sees it, and the tests of who sends a request for it.

use std::collections::BTreeSet;

use super::cel::{self, Cel};
use crate::{
    config::{Profile, Record},
    rules::{Controller, fence::Gate, inventory::Inventory},
};

static NO_GATES: BTreeSet<Gate> = BTreeSet::new();

/// A profile, and what is known of its owner. The more is known, the fewer requests reach the guard.
#[derive(Clone, Copy)]
pub struct GuardedProfile<'a> {
    pub(super) profile: &'a Profile,
    pub(super) record: Option<&'a Record>,
    pub(super) inventory: Option<&'a Inventory>,
    /// The gates that are confirmed for all replicas. The controller's own writes need not be sent there.
    pub(super) settled_gates: &'a BTreeSet<Gate>,
}

impl<'a> GuardedProfile<'a> {
    /// For a registration that the guard keeps up to date.
    pub fn kept(inventory: &'a Inventory, settled_gates: &'a BTreeSet<Gate>) -> Self {
        let Inventory { profile, record, .. } = inventory;
        Self { profile, record: Some(record), inventory: Some(inventory), settled_gates }
    }

    /// For a printed registration, which knows nothing of what is in the cluster.
    pub fn printed(profile: &'a Profile) -> Self {
        Self {
            profile,
            record: profile.declared().map(AsRef::as_ref),
            inventory: None,
            settled_gates: &NO_GATES,
        }
    }

    pub(super) fn controllers(self) -> &'a [Controller] {
        self.inventory.map_or(&[], |inventory| &inventory.controllers)
    }

    /// The record, if it has `protect` and writers.
    pub(super) fn protecting(self) -> Option<&'a Record> {
        self.record.filter(|record| record.protects && !record.writers.is_empty())
    }

    /// The namespaces that the record yields, and those that have one of the owner's controllers.
    pub(super) fn owners_namespaces(self) -> BTreeSet<String> {
        let Some(record) = self.record else { return BTreeSet::new() };
        let own_controllers = self.controllers().iter().filter(|each| !record.is_foreign(each));
        own_controllers.map(|each| each.workload.namespace.clone()).chain(record.namespaces()).collect()
    }

    /// It is `FALSE` if the writers are not known.
    pub(super) fn is_by_a_writer(self) -> Cel {
        cel::is_by(self.record.into_iter().flat_map(|record| &record.writers))
    }

    pub(super) fn is_by_the_controller(self) -> Cel {
        cel::is_by(
            &self.record.map(|record| record.controller_identities(self.controllers())).unwrap_or_default(),
        )
    }
}
