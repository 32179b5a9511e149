//! What one replica knows of the fence.
//!
//! The fence holds for good once the owner's controller has been seen to run as `runsAs` says. Until
//! then `runsAs` may be mistyped, which must not stop a lone controller for good, so it can fail open.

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

/// This bounds each list of identities that requests can make longer.
const MOST_IDENTITIES: usize = 64;

/// A part of the fence that is confirmed, or fails open, on its own. It has the name of its Lease.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Gate(String);

impl Gate {
    /// Status and taints have this one where no single Lease says which program writes them.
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

    /// These are the gates that a write of the controller's can confirm.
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
    /// This much of the evidence is known to be where the other replicas look.
    stored: Evidence,
    /// False until the stored state has been read once.
    has_merged: bool,
    rivals: Rivals,
    refusals: Refusals,
    /// This is `None` while the watches cannot tell.
    ready_replicas: Option<u32>,
}

/// What a replica knows and the stored state lacks.
#[derive(Default)]
pub struct UnstoredChanges {
    pub evidence: Option<Evidence>,
    pub rivals: Option<Rivals>,
}

impl Fence {
    /// Forgets what was about other identities than the record's.
    pub fn follow(&mut self, record: &Record) {
        let digest = |identities: Vec<Identity>| {
            fingerprint(identities.iter().map(Identity::to_string).collect::<Vec<_>>().join(",").as_bytes())
        };
        let evidence = Evidence::about(digest(record.controller_identities(&[])));
        if !evidence.has_same_runs_as(&self.evidence) {
            (self.evidence, self.refusals) = (evidence, Refusals::default());
        }
        let identities = digest(record.identities(&[]));
        if identities != self.rivals.identities {
            self.rivals = Rivals { identities, ..Rivals::default() };
        }
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// These gates are confirmed for every replica, so the controller's writes need no longer be sent.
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

    /// Returns whether that is new.
    pub fn confirm(&mut self, profile: &Profile, gate: Gate) -> bool {
        let is_new = !self.evidence.confirmed().contains(&gate);
        self.evidence.confirm(gate);
        self.update_derived_state(profile);
        is_new
    }

    /// Takes the only live Lease of its name. Behind a confirmed gate, that is the controller's.
    pub fn observe_leader(&mut self, lease: &Lease) {
        if self.evidence.confirmed().contains(&Gate::of_lease(&lease.name)) {
            self.evidence.add_lease_namespaces([&lease.namespace]);
        }
    }

    pub fn is_refusing(&self, uptime: Duration) -> bool {
        self.refusals.are_running(uptime)
    }

    /// `leases` comes from a live read, as a watch that shows no renewal may just be broken.
    pub fn fail_open_if_overdue(&mut self, leases: Vec<Lease>, uptime: Duration) {
        for (gate, names) in self.refusals.overdue(leases, uptime) {
            self.fail_open(gate, &names);
        }
    }

    /// Has the gate admit these users, until it is confirmed.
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
