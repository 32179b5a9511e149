//! What the watches have shown of one profile. Synchronous, so it is tested without a cluster.

use std::{collections::BTreeMap, time::Duration};

use crate::client::watch::Event;
use crate::{
    object::{Kind, Lease, Meta, ObjectRef, Workload},
    policy::{Controller, Leaders, Profile, Record, rules::Facts},
};

pub struct Index {
    profile: Profile,
    crd: Option<Meta>,
    controllers: BTreeMap<ObjectRef, Controller>,
    leaders: Leaders,
}

/// The index at one moment.
pub struct Snapshot {
    pub record: Record,
    pub existing: Vec<Controller>,
    pub leaders: Vec<Lease>,
}

impl Snapshot {
    pub fn facts<'a>(&'a self, profile: &'a Profile) -> Facts<'a> {
        Facts { profile, record: &self.record, existing: &self.existing, leaders: &self.leaders }
    }
}

impl Index {
    pub fn new(profile: Profile) -> Self {
        Self { profile, crd: None, controllers: BTreeMap::new(), leaders: Leaders::default() }
    }

    pub fn snapshot(&self, now: Duration) -> Snapshot {
        Snapshot {
            record: Record::read(&self.profile, self.crd.as_ref()),
            existing: self.controllers.values().cloned().collect(),
            leaders: self.leaders.live(now),
        }
    }

    pub fn crd_uid(&self) -> Option<String> {
        self.crd.as_ref().map(|crd| crd.uid.clone())
    }

    pub fn on_crd(&mut self, event: Event<Meta>) {
        match event {
            Event::Listed(mut crds) => self.crd = crds.pop(),
            Event::Written(crd) => self.crd = Some(crd),
            Event::Deleted(_) => self.crd = None,
            Event::Alive | Event::Lost => {}
        }
    }

    pub fn on_lease(&mut self, event: Event<Lease>, now: Duration) {
        match event {
            Event::Listed(leases) => self.leaders.listed(leases),
            Event::Written(lease) => self.leaders.written(lease, now),
            Event::Deleted(lease) => self.leaders.deleted(&lease.namespace),
            Event::Alive | Event::Lost => {}
        }
    }

    /// Returns the controllers that the event showed.
    pub fn on_workload(&mut self, kind: Kind, event: &Event<Workload>) -> Vec<Controller> {
        let shown = match event {
            Event::Listed(workloads) => {
                self.controllers.retain(|known, _| known.kind != kind);
                workloads.as_slice()
            }
            Event::Written(workload) => {
                self.controllers.remove(&workload.to_ref());
                std::slice::from_ref(workload)
            }
            Event::Deleted(workload) => {
                self.controllers.remove(&workload.to_ref());
                &[]
            }
            Event::Alive | Event::Lost => &[],
        };
        let controllers: Vec<_> =
            shown.iter().filter_map(|each| Controller::existing(&self.profile, each)).collect();
        self.controllers.extend(controllers.iter().map(|each| (each.workload.clone(), each.clone())));
        controllers
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::testing::{deployment, profile, workload};

    fn namespaces(index: &Index) -> Vec<String> {
        index.snapshot(Duration::ZERO).existing.into_iter().map(|each| each.workload.namespace).collect()
    }

    #[test]
    fn a_list_replaces_its_own_kind_only() {
        let mut index = Index::new(profile());
        let mut daemon_set = deployment("b", "");
        daemon_set["kind"] = json!("DaemonSet");
        index.on_workload(Kind::Deployment, &Event::Written(workload(&deployment("a", ""))));
        index.on_workload(Kind::DaemonSet, &Event::Written(workload(&daemon_set)));
        index.on_workload(Kind::Deployment, &Event::Lost);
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
            let mut index = Index::new(profile());
            assert_eq!(index.on_workload(Kind::Deployment, &Event::Written(workload(&running))).len(), 1);
            index.on_workload(Kind::Deployment, &end);
            assert!(namespaces(&index).is_empty());
        }
    }
}
