//! What one replica knows of the fence, which lets only the owner's controller lead, write status and change
//! taints.
//!
//! The fence is *confirmed* once the controller has been seen to write as `runsAs` says, and then never opens.
//! Until then `runsAs` may be mistyped. So that this cannot stop the only controller for good, an unconfirmed fence
//! can *fail open*.
//!
//! `evidence` and `rivals` are shared between replicas. Each replica counts its own `refusals`.

mod evidence;
mod refusals;
mod rivals;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::refusals::Refusals;
pub use self::{evidence::Evidence, rivals::Rivals};
use crate::{
    config::{Identity, Profile, Record},
    k8s::object::Lease,
    text::fingerprint,
};

/// The limit on each list of identities that requests can make longer.
const MOST_IDENTITIES: usize = 64;

/// A part of the fence that is confirmed, or fails open, on its own. Each Lease has one, under the Lease's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Gate(String);

impl Gate {
    /// The gate for status and taints, in a profile that has no Lease or several.
    const WORK: Self = Self(String::new());

    pub fn of_lease(name: &str) -> Self {
        Self(name.to_owned())
    }

    pub fn of_work(profile: &Profile) -> Self {
        match profile.leases() {
            [only] => Self::of_lease(only),
            _ => Self::WORK,
        }
    }

    /// The gates that the controller's writes can confirm.
    pub fn all(profile: &Profile) -> BTreeSet<Self> {
        let leases = profile.leases().iter().map(|name| Self::of_lease(name));
        leases.chain(profile.owns_status.then(|| Self::of_work(profile))).collect()
    }

    fn depends_on(&self, lease: &str) -> bool {
        *self == Self::WORK || self.0 == lease
    }
}

#[derive(Default)]
pub struct Fence {
    evidence: Evidence,
    /// The evidence as it was last read from, or written to, the shared Lease.
    stored: Evidence,
    /// False until the stored state has been read once.
    has_merged: bool,
    rivals: Rivals,
    refusals: Refusals,
    /// The ready replicas of the owner's workloads. `None` while the watches cannot tell.
    ready_replicas: Option<u32>,
}

/// What a replica knows and the stored state lacks.
#[derive(Default)]
pub struct UnstoredChanges {
    pub evidence: Option<Evidence>,
    pub rivals: Option<Rivals>,
}

impl Fence {
    /// Takes up a new record. Evidence and rivals that were about other identities are forgotten.
    pub fn follow(&mut self, record: &Record) {
        let evidence = Evidence::about(record.runs_as_fingerprint());
        if !evidence.has_same_runs_as(&self.evidence) {
            (self.evidence, self.refusals) = (evidence, Refusals::default());
        }
        let identities: Vec<_> = record.identities(&[]).iter().map(Identity::to_string).collect();
        let identities = fingerprint(identities.join(",").as_bytes());
        if identities != self.rivals.identities {
            self.rivals = Rivals { identities, ..Rivals::default() };
        }
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// The gates whose confirmation is stored, and so known to all replicas. The controller's writes need not be
    /// sent there.
    pub fn settled(&self) -> BTreeSet<Gate> {
        if self.stored.has_same_runs_as(&self.evidence) {
            self.stored.confirmed().clone()
        } else {
            BTreeSet::new()
        }
    }

    pub fn knows_stored_state(&self) -> bool {
        self.has_merged
    }

    pub fn has_unstored_evidence(&self) -> bool {
        self.evidence != self.stored
    }

    pub fn rivals(&self, now: Timestamp) -> Vec<String> {
        let admitted = self.evidence.admitted();
        self.rivals.refused.names(now).filter(|name| !admitted.contains(name)).cloned().collect()
    }

    /// Returns whether the rival is new.
    pub fn add_rival(&mut self, user_name: &str, now: Timestamp) -> bool {
        self.rivals.refused.add(user_name, now)
    }

    pub fn refused(&mut self, gate: Gate, user_name: &str, lease: Option<&Lease>, uptime: Duration) {
        if !self.evidence.confirmed().contains(&gate) {
            self.refusals.add(gate, user_name, lease, uptime);
        }
    }

    /// Marks the gate as confirmed. Returns whether it was not before.
    pub fn confirm(&mut self, profile: &Profile, gate: Gate) -> bool {
        let is_new = !self.evidence.confirmed().contains(&gate);
        self.evidence.confirm(gate);
        self.update_derived_state(profile);
        is_new
    }

    /// Notes the namespace of a Lease that is the only live one of its name. Behind a confirmed gate, it is the
    /// controller's.
    pub fn observe_leader(&mut self, lease: &Lease) {
        if self.evidence.confirmed().contains(&Gate::of_lease(&lease.name)) {
            self.evidence.add_lease_namespaces([&lease.namespace]);
        }
    }

    pub fn is_refusing(&self, uptime: Duration) -> bool {
        self.refusals.are_running(uptime)
    }

    /// Opens each gate that has been refusing for too long while nobody led.
    ///
    /// `leases` has to come from a live read, as a watch that shows no renewal may just be broken.
    pub fn fail_open_if_overdue(&mut self, leases: Vec<Lease>, uptime: Duration) {
        for (gate, names) in self.refusals.overdue(leases, uptime) {
            self.fail_open(gate, &names);
        }
    }

    /// Makes the gate admit these users, until it is confirmed.
    pub fn fail_open(&mut self, gate: Gate, user_names: &BTreeSet<String>) {
        self.refusals.forget(&gate);
        self.evidence.fail_open(gate, user_names, self.ready_replicas.unwrap_or(u32::MAX));
    }

    pub fn observe_ready_replicas(&mut self, count: Option<u32>) {
        if count.zip(self.ready_replicas).is_some_and(|(now, before)| now > before) {
            self.refusals = Refusals::default();
        }
        self.ready_replicas = count;
        if let Some(count) = count {
            self.evidence.observe_ready_replicas(count);
        }
    }

    pub fn merge(
        &mut self,
        profile: &Profile,
        evidence: &Evidence,
        rivals: &Rivals,
        now: Timestamp,
    ) -> UnstoredChanges {
        self.has_merged = true;
        self.evidence.merge(evidence);
        self.update_derived_state(profile);
        let is_stored = self.evidence == *evidence || (self.evidence.is_blank() && evidence.is_blank());
        self.stored = if is_stored { self.evidence.clone() } else { evidence.clone() };
        UnstoredChanges {
            evidence: (!is_stored).then(|| self.evidence.clone()),
            rivals: self.rivals.merge(rivals, now).then(|| self.rivals.clone()),
        }
    }

    pub fn mark_stored(&mut self, evidence: Evidence) {
        self.stored = evidence;
    }

    fn update_derived_state(&mut self, profile: &Profile) {
        let is_confirmed = |name: &String| self.evidence.confirmed().contains(&Gate::of_lease(name));
        if profile.leases().len() > 1 && profile.leases().iter().all(is_confirmed) {
            self.evidence.confirm(Gate::WORK);
        }
        if profile.has_strict_fence() {
            self.evidence.close();
        }
        for gate in self.evidence.confirmed() {
            self.refusals.forget(gate);
        }
        self.observe_ready_replicas(self.ready_replicas);
    }
}
