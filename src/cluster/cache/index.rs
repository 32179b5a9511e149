//! What the watches have shown of one profile. It has no async code, so it is tested without a cluster.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    config::{Profile, Record},
    k8s::{
        client::watch::Event,
        object::{Binding, Kind, Lease, Meta, ObjectRef, Workload},
    },
    rules::{
        Adopters, Controller, Leaders, NamespaceState, Standing,
        decision::{Facts, Learnt},
        fence::{Fence, Gate},
        inventory::{self, Sightings},
    },
    runtime::Clock,
};

pub struct Index {
    profile: Arc<Profile>,
    clock: Clock,
    crd: Option<Meta>,
    record: Arc<Record>,
    controllers: BTreeMap<ObjectRef, Controller>,
    /// The controllers' namespaces, as last read. One that has not been read counts as active.
    namespaces: BTreeMap<String, NamespaceState>,
    /// The controllers that count as installed. Computed once after each change, and not for each request.
    existing: OnceCell<Arc<[Controller]>>,
    /// The Leases, by their name.
    leaders: BTreeMap<String, Leaders>,
    ready_replicas: BTreeMap<ObjectRef, u32>,
    /// The uptime at which the owner last had a workload in the cluster.
    last_visible: Option<Duration>,
    /// Each of the controller's bindings, with its role.
    bindings: BTreeMap<ObjectRef, ObjectRef>,
    /// The roles in `bindings`, in a form that each snapshot can share.
    bound_roles: Arc<BTreeSet<ObjectRef>>,
    pub fence: Fence,
    pub adopters: Adopters,
}

/// The index at one moment.
pub struct Snapshot {
    pub record: Arc<Record>,
    pub existing: Arc<[Controller]>,
    pub leaders: Vec<Lease>,
    pub learnt: Learnt,
    pub settled_gates: BTreeSet<Gate>,
}

impl Snapshot {
    pub fn facts<'a>(&'a self, profile: &'a Profile) -> Facts<'a> {
        Facts::new(profile, &self.record, &self.existing, &self.leaders).remembering(&self.learnt)
    }
}

impl Index {
    pub fn new(profile: Arc<Profile>, clock: Clock) -> Self {
        let record = profile.record(None);
        let mut fence = Fence::default();
        fence.follow(&record);
        Self {
            fence,
            last_visible: None,
            bindings: BTreeMap::new(),
            bound_roles: Arc::default(),
            ready_replicas: BTreeMap::new(),
            adopters: Adopters::default(),
            leaders: profile.leases().iter().map(|name| (name.clone(), Leaders::default())).collect(),
            record,
            profile,
            clock,
            crd: None,
            controllers: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            existing: OnceCell::new(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let exists = |each: &&Controller| {
            each.exists(self.namespaces.get(&each.workload.namespace).copied().unwrap_or_default())
        };
        let existing =
            self.existing.get_or_init(|| self.controllers.values().filter(exists).cloned().collect());
        let uptime = self.clock.uptime();
        let now = self.clock.steady_at(uptime);
        Snapshot {
            record: Arc::clone(&self.record),
            existing: Arc::clone(existing),
            leaders: self.leaders.values().flat_map(|each| each.live(uptime)).collect(),
            settled_gates: self.fence.settled(),
            learnt: Learnt {
                fence: self.fence.evidence().clone(),
                rivals: self.fence.rivals(now),
                adopters: self.adopters.names(now).cloned().collect(),
                sightings: self.sightings(uptime),
            },
        }
    }

    fn sightings(&self, uptime: Duration) -> Sightings {
        let known = self.fence.evidence().lease_namespaces();
        let homes = self.leaders.values().filter_map(|each| each.last_renewed_among(known, uptime));
        Sightings {
            is_hosted: self.is_owner_hosted(uptime),
            lease_namespaces: homes.cloned().collect(),
            bound_roles: Arc::clone(&self.bound_roles),
        }
    }

    fn is_owner_hosted(&self, uptime: Duration) -> bool {
        let is_at_work = |(name, leaders): (&String, &Leaders)| {
            leaders.was_renewed_after(self.last_visible, uptime)
                && self.fence.evidence().confirmed().contains(&Gate::of_lease(name))
        };
        self.leaders.iter().any(is_at_work) && !self.is_owner_visible()
    }

    fn is_owner_visible(&self) -> bool {
        self.controllers
            .values()
            .any(|each| self.record.standing(each) == Standing::Owner || each.runs_as_recorded(&self.record))
    }

    /// Tells the fence how many ready replicas the owner has. Returns whether that closed it.
    pub fn count_ready_replicas(&mut self, is_current: bool) -> bool {
        let is_owners = |workload| {
            self.controllers.get(workload).is_some_and(|each| self.record.standing(each) == Standing::Owner)
        };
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
        if is_change {
            self.existing.take();
        }
        is_change
    }

    /// Takes in an event of the CRD's watch. Returns false if it said nothing about the CRD.
    pub fn on_crd(&mut self, event: &Event<Meta>) -> bool {
        self.crd = match event {
            Event::Listed(crds) => crds.last().cloned(),
            Event::Written(crd) => Some(crd.clone()),
            Event::Deleted(_) => None,
            Event::Alive | Event::Interrupted(_) => return false,
        };
        self.record = self.profile.record(self.crd.as_ref());
        self.fence.follow(&self.record);
        true
    }

    /// Returns whether the owner's bindings have changed.
    pub fn on_binding(&mut self, kind: Kind, event: &Event<Binding>) -> bool {
        let before = self.bindings.clone();
        let shown = match event {
            Event::Listed(all) => {
                self.bindings.retain(|known, _| known.kind != kind);
                &all[..]
            }
            Event::Written(binding) | Event::Deleted(binding) => {
                self.bindings.remove(&binding.metadata.to_ref(kind));
                if matches!(event, Event::Written(_)) { std::slice::from_ref(binding) } else { &[] }
            }
            Event::Alive | Event::Interrupted(_) => &[],
        };
        let own =
            shown.iter().filter(|each| inventory::grants_the_controller(&self.profile, &self.record, each));
        self.bindings.extend(own.map(|each| (each.metadata.to_ref(kind), each.role())));
        let has_changed = before != self.bindings;
        if has_changed {
            self.bound_roles = Arc::new(self.bindings.values().cloned().collect());
        }
        has_changed
    }

    /// Returns whether there are now more leaders, or the owner's controller was seen somewhere else.
    pub fn on_lease(&mut self, name: &str, event: &Event<Lease>) -> bool {
        let uptime = self.clock.uptime();
        let sightings = self.sightings(uptime);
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
        live.len() > before || self.sightings(uptime) != sightings
    }

    /// Takes in an event of a workload's watch. Returns the controllers that are new, or `None` if nothing changed.
    pub fn on_workload(&mut self, kind: Kind, event: &Event<Workload>) -> Option<Vec<Controller>> {
        if self.is_owner_visible() {
            self.last_visible = Some(self.clock.uptime());
        }
        let (replaced, shown): (BTreeMap<_, _>, _) = match event {
            Event::Listed(all) => {
                (self.controllers.extract_if(.., |known, _| known.kind == kind).collect(), &all[..])
            }
            Event::Written(workload) => (
                self.controllers.remove_entry(&workload.to_ref()).into_iter().collect(),
                std::slice::from_ref(workload),
            ),
            Event::Deleted(workload) => {
                (self.controllers.remove_entry(&workload.to_ref()).into_iter().collect(), &[])
            }
            Event::Alive | Event::Interrupted(_) => return None,
        };
        self.ready_replicas.retain(|workload, _| !replaced.contains_key(workload));
        let shown = shown.iter().filter(|each| self.profile.runs_controller(each));
        self.ready_replicas.extend(shown.clone().map(|each| (each.to_ref(), each.ready_replicas)));
        let shown: Vec<_> = shown.map(|each| Controller::of(&self.profile, each)).collect();
        let new: Vec<_> =
            shown.iter().filter(|each| replaced.get(&each.workload) != Some(each)).cloned().collect();
        let is_unchanged = new.is_empty() && shown.len() == replaced.len();
        self.controllers.extend(shown.into_iter().map(|each| (each.workload.clone(), each)));
        if is_unchanged {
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
        self.existing.take();
        Some(new)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{deployment, profile, workload};

    fn namespaces(index: &Index) -> Vec<String> {
        index.snapshot().existing.iter().map(|each| each.workload.namespace.clone()).collect()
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
        let (mut terminating, mut repurposed) = (running.clone(), running.clone());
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
