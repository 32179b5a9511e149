//! What has been established about `runsAs`. It holds no times, and replicas can merge it in any order.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Gate, MOST_IDENTITIES};
use crate::text::clipped;

/// Stored as JSON, which later releases read, so fields may only be added.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    /// A fingerprint of the `runsAs` that the other fields are about.
    runs_as: String,
    confirmed: BTreeSet<Gate>,
    /// Each gate that has failed open admits these identities.
    failed_open: BTreeMap<Gate, BTreeSet<String>>,
    /// How often open gates have been closed again. A replica with a lower count has missed that, and its open
    /// gates are ignored.
    generation: u32,
    /// The fewest ready replicas that the owner's workloads have had since a gate failed open.
    ready_replicas: u32,
    /// The controller has been seen to renew a Lease in these namespaces. A Lease in any other is a copy's leftover.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    lease_namespaces: BTreeSet<String>,
}

impl Evidence {
    pub fn about(runs_as: String) -> Self {
        Self { runs_as, ..Self::default() }
    }

    pub fn has_same_runs_as(&self, other: &Self) -> bool {
        self.runs_as == other.runs_as
    }

    pub fn is_blank(&self) -> bool {
        self.confirmed.is_empty() && self.failed_open.is_empty() && self.generation == 0
    }

    pub fn confirmed(&self) -> &BTreeSet<Gate> {
        &self.confirmed
    }

    pub fn lease_namespaces(&self) -> &BTreeSet<String> {
        &self.lease_namespaces
    }

    pub(super) fn add_lease_namespaces<'a>(&mut self, namespaces: impl IntoIterator<Item = &'a String>) {
        self.lease_namespaces.extend(namespaces.into_iter().cloned());
        // Every replica drops the same ones, so they come to agree.
        while self.lease_namespaces.len() > MOST_IDENTITIES {
            self.lease_namespaces.pop_last();
        }
    }

    pub fn has_failed_open(&self) -> bool {
        !self.failed_open.is_empty()
    }

    /// True if a gate has failed open for this user. A user who may lead may also write status and taints.
    pub fn admits(&self, gate: &Gate, user_name: &str) -> bool {
        let mut open = self.failed_open.iter().filter(|(each, _)| *each == gate || *gate == Gate::WORK);
        !self.confirmed.contains(gate) && open.any(|(_, names)| names.contains(&*clipped(user_name)))
    }

    pub fn admitted(&self) -> BTreeSet<&String> {
        self.failed_open.values().flatten().collect()
    }

    pub(super) fn confirm(&mut self, gate: Gate) {
        self.failed_open.remove(&gate);
        self.confirmed.insert(gate);
    }

    pub(super) fn fail_open(&mut self, gate: Gate, names: &BTreeSet<String>, ready_replicas: u32) {
        if self.confirmed.contains(&gate) {
            return;
        }
        self.ready_replicas =
            if self.has_failed_open() { self.ready_replicas.min(ready_replicas) } else { ready_replicas };
        let admitted = self.failed_open.entry(gate).or_default();
        *admitted = admitted.union(names).take(MOST_IDENTITIES).cloned().collect();
    }

    pub(super) fn close(&mut self) {
        if self.has_failed_open() {
            self.failed_open.clear();
            self.generation = self.generation.saturating_add(1);
        }
    }

    /// Closes the open gates when the owner gains a ready replica. It may be waiting for the Lease behind a copy,
    /// and a controller that waits never writes, so it could never confirm the fence.
    pub(super) fn observe_ready_replicas(&mut self, count: u32) {
        if count > self.ready_replicas {
            self.close();
        } else if self.has_failed_open() {
            self.ready_replicas = count;
        }
    }

    pub(super) fn merge(&mut self, theirs: &Self) {
        if !self.has_same_runs_as(theirs) {
            return;
        }
        if self.generation < theirs.generation {
            (self.generation, self.failed_open) = (theirs.generation, BTreeMap::new());
        }
        if self.generation == theirs.generation {
            for (gate, names) in &theirs.failed_open {
                self.fail_open(gate.clone(), names, theirs.ready_replicas);
            }
        }
        self.add_lease_namespaces(&theirs.lease_namespaces);
        for gate in &theirs.confirmed {
            self.confirm(gate.clone());
        }
        if !self.has_failed_open() {
            self.ready_replicas = theirs.ready_replicas;
        }
    }
}
