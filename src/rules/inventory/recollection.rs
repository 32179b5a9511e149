//! How one replica keeps its [`Memory`] up to date, from the stored one and from its watches.
//!
//! Replicas merge what they know in any order. An entry is dropped only on evidence: a watch that works has not
//! shown its object for a long time. Times are the replica's uptime.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::memory::{KnownController, MOST_CONTROLLERS, MOST_RULES, Memory};
use crate::{
    config::{Profile, Record},
    k8s::object::Rule,
    rules::{Controller, Provenance, Standing},
};

/// A deleted workload's last Pod may go on renewing the Lease. After this long, it is not that Pod.
const LAST_POD_GONE_AFTER: Duration = Duration::from_mins(1);
/// A restore brings the CRD back first. The other objects get this long to follow.
pub const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Recollection {
    memory: Memory,
    /// Since when each remembered UID has been missing from the cluster.
    missing_controllers: BTreeMap<String, Duration>,
    missing_rules: BTreeMap<String, Duration>,
    /// The UIDs of the last rules that writers were seen to create. Admission comes first, so a create may yet fail.
    expected_rules: VecDeque<String>,
    /// When the owner last had a workload in the cluster.
    last_workload: Option<Duration>,
}

/// What the watches show of the controller's Leases.
pub struct LeaseSigns {
    /// For each Lease that exists, the namespace in which the controller last renewed it.
    pub namespaces: BTreeSet<String>,
    /// When the controller was last seen to renew one.
    pub last_renewal: Option<Duration>,
}

impl Recollection {
    pub fn new(record: &Record) -> Self {
        Self {
            memory: Memory { runs_as: record.runs_as_fingerprint(), ..Memory::default() },
            ..Self::default()
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Takes in the memory that the CRD holds. Where the two differ about an object, the stored one counts.
    pub fn merge(&mut self, stored: Memory, now: Duration) {
        let memory = &mut self.memory;
        if !stored.is_hosted && !stored.controllers.is_empty() {
            // The workload may have gone just before this replica started.
            self.last_workload.get_or_insert(now);
        }
        memory.is_hosted |= stored.is_hosted;
        memory.lease_namespaces.extend(stored.lease_namespaces);
        memory.controllers = union(stored.controllers, &memory.controllers, MOST_CONTROLLERS);
        memory.rules = union(stored.rules, &memory.rules, MOST_RULES);
    }

    /// Notes that the owner has a workload at this moment.
    pub fn saw_workload(&mut self, now: Duration) {
        self.last_workload = Some(now);
    }

    /// Works out whether the controller is hosted. Call it only once workloads and Leases have been listed.
    pub fn revise_hosting(&mut self, LeaseSigns { namespaces, last_renewal }: LeaseSigns, now: Duration) {
        let is_long_after_any_workload =
            |time: Duration| self.last_workload.is_none_or(|last| time >= last + LAST_POD_GONE_AFTER);
        self.memory.is_hosted = !namespaces.is_empty()
            && is_long_after_any_workload(now)
            && (self.memory.is_hosted || last_renewal.is_some_and(is_long_after_any_workload));
        self.memory.lease_namespaces = namespaces;
    }

    /// Remembers the owner's controllers. `existing` has every controller in the cluster.
    pub fn revise_controllers(&mut self, record: &Record, existing: &[Controller], now: Duration) {
        let is_missing = |uid: &String| existing.iter().all(|each| each.uid != *uid);
        let known = &mut self.memory.controllers;
        for controller in existing {
            let is_its_original = |uid: &String, it: &mut KnownController| {
                it.workload == controller.workload && is_missing(uid)
            };
            let original = known.extract_if(.., is_its_original).last().map(|(_, original)| original);
            // A restore makes a new object, with another UID.
            if let Some(original) = original.filter(|_| controller.provenance.is_restored) {
                known.insert(controller.uid.clone(), original);
            }

            let entry = KnownController {
                workload: controller.workload.clone(),
                first_user_name: controller.user_name.clone(),
            };
            let is_wanted = match known.get(&controller.uid) {
                Some(known) => {
                    controller.runs_as_recorded(record) && !record.is_run_as_account(&known.first_user_name)
                }
                None => record.standing(controller) == Standing::Owner && known.len() < MOST_CONTROLLERS,
            };
            if is_wanted {
                known.insert(controller.uid.clone(), entry);
            }
        }
        forget_missing(known, &mut self.missing_controllers, is_missing, now);
    }

    /// Notes that a writer is creating a rule with this UID. It is remembered once it exists.
    pub fn expect_rule(&mut self, uid: &str) {
        self.expected_rules.push_front(uid.to_owned());
        self.expected_rules.truncate(MOST_RULES);
    }

    pub fn forget_rules(&mut self, is_deleted: impl Fn(&str) -> bool) {
        self.memory.rules.retain(|uid, _| !is_deleted(uid));
    }

    /// Remembers the rules that writers have created. `existing` has every rule in the cluster, by UID.
    pub fn revise_rules(&mut self, profile: &Profile, existing: &BTreeMap<String, Arc<Rule>>, now: Duration) {
        let is_missing = |uid: &String| !existing.contains_key(uid);
        let provenance = |rule: &Rule| Provenance::of(profile, &rule.metadata);
        let known = &mut self.memory.rules;

        for rule in self.expected_rules.iter().filter_map(|uid| existing.get(uid)) {
            // A backup tool restores everyone's rules. And one with the labels needs no place here.
            let is_labelled = profile.declared().is_some_and(|record| provenance(rule).is_protected(record));
            if !provenance(rule).is_restored && !is_labelled && known.len() < MOST_RULES {
                known.insert(rule.metadata.uid.clone(), rule.metadata.name.clone());
            }
        }
        self.expected_rules.retain(is_missing);

        // A restore makes a new object, with another UID.
        let originals: BTreeMap<_, _> = known
            .iter()
            .filter(|(uid, _)| is_missing(uid))
            .map(|(uid, name)| (name.clone(), uid.clone()))
            .collect();
        for (uid, rule) in existing {
            if let Some(original) =
                originals.get(&rule.metadata.name).filter(|_| provenance(rule).is_restored)
            {
                known.remove(original);
                known.insert(uid.clone(), rule.metadata.name.clone());
            }
        }

        known.retain(|uid, _| !existing.get(uid).is_some_and(|rule| provenance(rule).declines_protection));
        forget_missing(known, &mut self.missing_rules, is_missing, now);
    }
}

/// All of `first`, and as much of `second` as the limit leaves room for.
fn union<T: Clone>(
    first: BTreeMap<String, T>,
    second: &BTreeMap<String, T>,
    most: usize,
) -> BTreeMap<String, T> {
    let mut all: BTreeMap<_, _> = first.into_iter().take(most).collect();
    for (uid, entry) in second {
        if all.len() < most {
            all.entry(uid.clone()).or_insert_with(|| entry.clone());
        }
    }
    all
}

fn forget_missing<T>(
    entries: &mut BTreeMap<String, T>,
    missing_since: &mut BTreeMap<String, Duration>,
    is_missing: impl Fn(&String) -> bool,
    now: Duration,
) {
    entries.retain(|uid, _| {
        !is_missing(uid) || now < *missing_since.entry(uid.clone()).or_insert(now) + FORGOTTEN_AFTER
    });
    missing_since.retain(|uid, _| entries.contains_key(uid) && is_missing(uid));
}
