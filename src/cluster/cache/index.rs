//! What the watches have shown of one profile. It has no async code, so it is tested without a cluster.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use crate::{
    config::{Profile, Record, record::MEMORY},
    k8s::{
        client::watch::Event,
        object::{Crd, Kind, Lease, Meta, ObjectRef, Rule, Workload},
    },
    rules::{
        Adopters, Controller, Leaders, NamespaceState, Standing,
        decision::{Facts, Learnt},
        fence::{Fence, Gate},
        inventory::{
            Inventory, Observed,
            bindings::Grant,
            memory::Memory,
            recollection::{LeaseSigns, Recollection},
        },
    },
    runtime::Clock,
};

pub struct Index {
    profile: Arc<Profile>,
    clock: Clock,
    crd: Option<Meta>,
    /// The version in which the CRD's objects are served. `None` while there is no CRD.
    pub(super) version_to_read: Option<String>,
    record: Arc<Record>,
    controllers: BTreeMap<ObjectRef, Controller>,
    /// The workloads that the inventory [tracks](Inventory::tracks).
    workloads: BTreeMap<ObjectRef, Meta>,
    /// The controllers' namespaces, as last read. One that has not been read counts as active.
    namespaces: BTreeMap<String, NamespaceState>,
    grants: Vec<Grant>,
    /// Every object of the CRD, by UID.
    rules: BTreeMap<String, Arc<Rule>>,
    recollection: Recollection,
    /// Made from the fields above once after each change, and not for each request.
    inventory: OnceCell<Arc<Inventory>>,
    /// The Leases, by their name.
    leaders: BTreeMap<String, Leaders>,
    ready_replicas: BTreeMap<ObjectRef, u32>,
    pub fence: Fence,
    pub adopters: Adopters,
}

/// The index at one moment.
pub struct Snapshot {
    pub inventory: Arc<Inventory>,
    pub leaders: Vec<Lease>,
    pub learnt: Learnt,
    pub settled_gates: BTreeSet<Gate>,
}

impl Snapshot {
    pub fn facts(&self) -> Facts<'_> {
        Facts::new(&self.inventory, &self.leaders).remembering(&self.learnt)
    }
}

impl Index {
    pub fn new(profile: Arc<Profile>, clock: Clock) -> Self {
        let record = profile.record(None);
        let mut fence = Fence::default();
        fence.follow(&record);
        Self {
            fence,
            grants: Vec::new(),
            rules: BTreeMap::new(),
            recollection: Recollection::new(&record),
            ready_replicas: BTreeMap::new(),
            adopters: Adopters::default(),
            leaders: profile.leases().iter().map(|name| (name.clone(), Leaders::default())).collect(),
            record,
            profile,
            clock,
            crd: None,
            version_to_read: None,
            controllers: BTreeMap::new(),
            workloads: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            inventory: OnceCell::new(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let uptime = self.clock.uptime();
        let now = self.clock.steady_at(uptime);
        Snapshot {
            inventory: Arc::clone(self.inventory()),
            leaders: self.leaders.values().flat_map(|each| each.live(uptime)).collect(),
            settled_gates: self.fence.settled(),
            learnt: Learnt {
                fence: self.fence.evidence().clone(),
                rivals: self.fence.rivals(now),
                adopters: self.adopters.names(now).cloned().collect(),
            },
        }
    }

    pub fn inventory(&self) -> &Arc<Inventory> {
        self.inventory.get_or_init(|| self.take_inventory(self.record()))
    }

    /// The inventory under a record that has just been read, and that the watch may not have shown yet.
    pub fn inventory_under(&self, record: Record) -> Arc<Inventory> {
        if record == *self.record { Arc::clone(self.inventory()) } else { self.take_inventory(record.into()) }
    }

    fn take_inventory(&self, record: Arc<Record>) -> Arc<Inventory> {
        let exists = |each: &&Controller| {
            each.exists(self.namespaces.get(&each.workload.namespace).copied().unwrap_or_default())
        };
        let observed = Observed {
            controllers: self.controllers.values().filter(exists).cloned().collect(),
            workloads: self.workloads.clone(),
            grants: self.grants.clone(),
            rules: self.rules.values().cloned().collect(),
            known_roles: None,
            memory: self.memory().clone(),
        };
        Arc::new(Inventory::new(Arc::clone(&self.profile), record, observed))
    }

    /// Has the inventory made again if something has changed. Returns `has_changed`.
    fn outdate_if(&mut self, has_changed: bool) -> bool {
        if has_changed {
            self.inventory.take();
        }
        has_changed
    }

    pub fn memory(&self) -> &Memory {
        self.recollection.memory()
    }

    /// Brings the memory up to date. Call it only while the watches are. Returns whether it has changed.
    pub fn revise_memory(&mut self) -> bool {
        let now = self.clock.uptime();
        let before = self.memory().clone();
        if self.profile.is_declared() {
            let controllers: Vec<_> = self.controllers.values().cloned().collect();
            self.recollection.revise_controllers(&self.record, &controllers, now);
        }
        self.note_the_owners_workload();
        self.recollection.revise_hosting(self.lease_signs(), now);
        self.outdate_if(before != *self.memory())
    }

    fn lease_signs(&self) -> LeaseSigns {
        let known = self.fence.evidence().lease_namespaces() | &self.memory().lease_namespaces;
        let mut signs = LeaseSigns { namespaces: BTreeSet::new(), last_renewal: None };
        for (name, leaders) in &self.leaders {
            let Some(namespace) = leaders.last_renewed_among(&known, self.clock.uptime()) else { continue };
            // Until its gate is confirmed, it may be a copy that renews the Lease.
            if self.fence.evidence().confirmed().contains(&Gate::of_lease(name)) {
                signs.last_renewal = signs.last_renewal.max(leaders.last_renewal(namespace));
            }
            signs.namespaces.insert(namespace.clone());
        }
        signs
    }

    fn is_owners(&self, controller: &Controller) -> bool {
        self.record.standing(&self.memory().recall(controller.clone())) == Standing::Owner
    }

    fn note_the_owners_workload(&mut self) {
        if self.controllers.values().any(|each| self.is_owners(each) || each.runs_as_recorded(&self.record)) {
            self.recollection.saw_workload(self.clock.uptime());
        }
    }

    /// Tells the fence how many ready replicas the owner has. Returns whether that closed it.
    pub fn count_ready_replicas(&mut self, is_current: bool) -> bool {
        let is_owners = |workload| self.controllers.get(workload).is_some_and(|each| self.is_owners(each));
        let counts = self.ready_replicas.iter().filter(|(workload, _)| is_owners(*workload));
        let count = is_current.then(|| counts.fold(0, |sum, (_, count)| count.saturating_add(sum)));
        let was_open = self.fence.evidence().has_failed_open();
        self.fence.observe_ready_replicas(count);
        was_open && !self.fence.evidence().has_failed_open()
    }

    pub fn record(&self) -> Arc<Record> {
        Arc::clone(&self.record)
    }

    pub fn crd(&self) -> Option<&Meta> {
        self.crd.as_ref()
    }

    /// Each namespace that holds a controller, and whether it has been read.
    pub fn namespaces(&self) -> BTreeMap<String, bool> {
        let names = self.controllers.keys().map(|workload| &workload.namespace);
        names.map(|name| (name.clone(), self.namespaces.contains_key(name))).collect()
    }

    /// Records a namespace's state. Returns whether it has changed.
    pub fn on_namespace(&mut self, name: String, state: NamespaceState) -> bool {
        let is_change = self.namespaces.insert(name, state).unwrap_or_default() != state;
        self.outdate_if(is_change)
    }

    /// Takes in an event of the CRD's watch. Returns false if it said nothing about the CRD.
    pub fn on_crd(&mut self, event: &Event<Crd>) -> bool {
        let crd = match event {
            Event::Listed(crds) => crds.last(),
            Event::Written(crd) => Some(crd),
            Event::Deleted(_) => None,
            Event::Alive | Event::Interrupted(_) => return false,
        };
        self.version_to_read = crd.and_then(Crd::version_to_read).map(str::to_owned);
        let crd = crd.map(|crd| crd.metadata.clone());
        let record = self.profile.record(crd.as_ref());
        if record.owner != self.record.owner || record.runs_as != self.record.runs_as {
            self.recollection = Recollection::new(&record);
        }
        self.recollection.forget_rules(|_| crd.is_none());
        let [old_memory, new_memory] = [&self.crd, &crd].map(|crd| crd.as_ref()?.annotation(MEMORY));
        if old_memory != new_memory
            && let Ok(stored) = Memory::of(&self.profile, crd.as_ref())
        {
            self.recollection.merge(stored, self.clock.uptime());
        }
        self.fence.follow(&record);
        self.record = record;
        self.crd = crd;
        self.outdate_if(true)
    }

    /// Returns whether they have changed.
    pub fn on_grants(&mut self, grants: Vec<Grant>) -> bool {
        let before = mem::replace(&mut self.grants, grants);
        self.outdate_if(before != self.grants)
    }

    /// Notes that a writer is creating a rule with this UID.
    pub fn expect_rule(&mut self, uid: &str) {
        self.recollection.expect_rule(uid);
    }

    pub fn has_rule(&self, uid: &str) -> bool {
        self.rules.contains_key(uid)
    }

    /// Takes in an event of the rules' watch. Returns whether the owner's rules have changed.
    pub fn on_rule(&mut self, event: Event<Arc<Rule>>) -> bool {
        let before = Arc::clone(self.inventory());
        let by_uid = |rule: Arc<Rule>| (rule.metadata.uid.clone(), rule);
        match event {
            Event::Interrupted(_) => return false,
            Event::Written(rule) if self.rules.get(&rule.metadata.uid) == Some(&rule) => return false,
            Event::Written(rule) => self.rules.extend([by_uid(rule)]),
            Event::Listed(all) => self.rules = all.into_iter().map(by_uid).collect(),
            Event::Deleted(rule) => {
                self.rules.remove(&rule.metadata.uid);
                self.recollection.forget_rules(|uid| uid == rule.metadata.uid);
            }
            // A quiet watch says this every minute or two, which lets the memory forget what has long been missing.
            Event::Alive => {}
        }
        self.recollection.revise_rules(&self.profile, &self.rules, self.clock.uptime());
        self.inventory.take();
        let after = self.inventory();
        before.rules != after.rules || before.created_rules().ne(after.created_rules())
    }

    /// Returns whether there are now more leaders.
    pub fn on_lease(&mut self, name: &str, event: &Event<Lease>) -> bool {
        let uptime = self.clock.uptime();
        let Some(leaders) = self.leaders.get_mut(name) else { return false };
        let before = leaders.live(uptime).len();
        match event {
            Event::Listed(leases) => leaders.listed(leases.clone()),
            Event::Written(lease) => {
                leaders.written(lease.clone(), uptime, self.clock.now());
            }
            Event::Deleted(lease) => leaders.deleted(&lease.namespace),
            Event::Alive | Event::Interrupted(_) => {}
        }
        let live = leaders.live(uptime);
        if let ([only], Event::Written(_)) = (&live[..], event) {
            self.fence.observe_leader(only);
        }
        live.len() > before
    }

    /// Takes in an event of a workload's watch. Returns the controllers that are new, or `None` if nothing changed.
    pub fn on_workload(&mut self, kind: Kind, event: &Event<Workload>) -> Option<Vec<Controller>> {
        let present = match event {
            Event::Listed(all) => &all[..],
            Event::Written(workload) => std::slice::from_ref(workload),
            Event::Deleted(_) => &[],
            Event::Alive | Event::Interrupted(_) => return None,
        };
        let new_controllers = self.replace_controllers(kind, event, present);

        let replaced = take_affected(&mut self.workloads, kind, event);
        let tracked = present.iter().filter(|each| self.inventory().tracks(kind, &each.meta));
        let tracked: BTreeMap<_, _> = tracked.map(|each| tracked_entry(kind, each.meta.clone())).collect();
        let has_changed = self.outdate_if(tracked != replaced);
        self.workloads.extend(tracked);
        new_controllers.or_else(|| has_changed.then(Vec::new))
    }

    /// Adds workloads that a list has found. Returns whether any of them is new.
    pub fn on_siblings(&mut self, kind: Kind, siblings: Vec<Meta>) -> bool {
        let before = self.workloads.len();
        for (workload, metadata) in siblings.into_iter().map(|each| tracked_entry(kind, each)) {
            self.workloads.entry(workload).or_insert(metadata);
        }
        self.outdate_if(self.workloads.len() > before)
    }

    fn replace_controllers(
        &mut self,
        kind: Kind,
        event: &Event<Workload>,
        present: &[Workload],
    ) -> Option<Vec<Controller>> {
        if !matches!(event, Event::Written(workload) if !self.controllers.contains_key(&workload.to_ref())) {
            self.note_the_owners_workload();
        }
        let replaced = take_affected(&mut self.controllers, kind, event);
        self.ready_replicas.retain(|workload, _| !replaced.contains_key(workload));
        let shown = present.iter().filter(|each| self.profile.runs_controller(each));
        self.ready_replicas.extend(shown.clone().map(|each| (each.to_ref(), each.ready_replicas)));
        let shown: Vec<_> = shown.map(|each| Controller::of(&self.profile, each)).collect();
        let new: Vec<_> =
            shown.iter().filter(|each| replaced.get(&each.workload) != Some(each)).cloned().collect();
        let has_changed = !new.is_empty() || shown.len() != replaced.len();
        self.controllers.extend(shown.into_iter().map(|each| (each.workload.clone(), each)));
        if !self.outdate_if(has_changed) {
            return None;
        }
        if !replaced.is_empty() {
            let in_use: BTreeSet<_> = self.controllers.keys().map(|workload| &workload.namespace).collect();
            self.namespaces.retain(|name, _| in_use.contains(name));
        }
        // Nothing can be created in a terminating namespace. So this one may be a new namespace of the same name:
        // read it again.
        for controller in &new {
            self.namespaces.remove(&controller.workload.namespace);
        }
        Some(new)
    }
}

/// Takes out the entries that the event replaces: the one that it names, or for a list all of its kind.
fn take_affected<T>(
    known: &mut BTreeMap<ObjectRef, T>,
    kind: Kind,
    event: &Event<Workload>,
) -> BTreeMap<ObjectRef, T> {
    match event {
        Event::Written(workload) | Event::Deleted(workload) => {
            known.remove_entry(&workload.to_ref()).into_iter().collect()
        }
        _ => known.extract_if(.., |workload, _| workload.kind == kind).collect(),
    }
}

/// Leaves out the version, so that a write of the workload's status is no change.
fn tracked_entry(kind: Kind, metadata: Meta) -> (ObjectRef, Meta) {
    (metadata.to_ref(kind), Meta { resource_version: String::new(), ..metadata })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{deployment, profile, workload};

    fn namespaces(index: &Index) -> Vec<String> {
        index.inventory().controllers.iter().map(|each| each.workload.namespace.clone()).collect()
    }

    #[test]
    fn a_list_replaces_its_own_kind_only() {
        let mut index = Index::new(profile().into(), Clock::system());
        let mut daemon_set = deployment("b", "");
        daemon_set["kind"] = json!("DaemonSet");
        index.on_workload(Kind::Deployment, &Event::Written(workload(&deployment("a", ""))));
        index.on_workload(Kind::DaemonSet, &Event::Written(workload(&daemon_set)));
        index.on_workload(Kind::Deployment, &Event::Alive);
        assert_eq!(namespaces(&index), ["a", "b"]);
        index.on_workload(Kind::Deployment, &Event::Listed(vec![workload(&deployment("c", ""))]));
        assert_eq!(namespaces(&index), ["c", "b"]);
    }

    #[test]
    fn a_controller_leaves_when_deleted_terminating_or_no_longer_one() {
        let running = deployment("a", "");
        let mut terminating = running.clone();
        let mut repurposed = running.clone();
        terminating["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        repurposed["spec"]["template"]["spec"]["containers"][0]["image"] = json!("nginx");
        for end in [
            Event::Deleted(workload(&running)),
            Event::Written(workload(&terminating)),
            Event::Written(workload(&repurposed)),
        ] {
            let mut index = Index::new(profile().into(), Clock::system());
            assert_eq!(
                index.on_workload(Kind::Deployment, &Event::Written(workload(&running))).unwrap().len(),
                1
            );
            assert_eq!(index.on_workload(Kind::Deployment, &Event::Written(workload(&running))), None);
            index.on_workload(Kind::Deployment, &end);
            assert!(namespaces(&index).is_empty());
        }
    }
}
