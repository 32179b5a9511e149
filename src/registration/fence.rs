//! The entries for what a running controller does. All fail open.

use std::collections::BTreeMap;

use super::{
    Guarded, Registration,
    cel::{self, LABELS_CHANGED, all, any, literal, not},
    entry::{Entry, filled},
};
use crate::{
    object::{KUBELETS, Kind},
    policy::{KUBECTL, Record, fence::Gate, rules::identity::NOT_READY},
};

impl Guarded<'_> {
    fn by_stranger(self) -> String {
        let known = match self.record {
            Some(record) if record.fences_by_identity() => record.controller_identities(self.controllers),
            Some(record) => record.identities(self.controllers),
            None => Vec::new(),
        };
        not(&cel::is_among_first(&known))
    }

    /// The guard has to be shown one of the controller's own writes, which confirms the gate.
    fn is_sent_at(self, gate: &Gate) -> String {
        let is_unconfirmed =
            self.record.is_some_and(Record::fences_by_identity) && !self.settled_gates.contains(gate);
        if is_unconfirmed { "true".to_owned() } else { self.by_stranger() }
    }
}

impl Registration<'_> {
    pub(super) fn fence(&self) -> impl Iterator<Item = Entry> {
        [self.lease(), self.status(), self.taints()].into_iter().flatten().map(Entry::in_a_hurry)
    }

    fn fenced_by_identity(&self) -> impl Iterator<Item = &Guarded<'_>> {
        self.guarded.iter().filter(|each| each.record.is_some_and(Record::fences_by_identity))
    }

    fn lease(&self) -> Option<Entry> {
        let mut fenced = Vec::new();
        for each in &self.guarded {
            let mut by_condition = BTreeMap::<_, Vec<_>>::new();
            for name in each.profile.leases() {
                by_condition.entry(each.is_sent_at(&Gate::of_lease(name))).or_default().push(name);
            }
            let term =
                |(is_sent, names)| all([format!("object.metadata.name in {}", literal(names)), is_sent]);
            fenced.extend(by_condition.into_iter().map(term));
        }
        let entry = Entry::new("lease", any(filled(fenced)?)).on(&["CREATE", "UPDATE"], &[Kind::Lease]);
        Some(entry.namespaces("NotIn", vec!["kube-node-lease".to_owned()]))
    }

    fn status(&self) -> Option<Entry> {
        let fenced = filled(self.fenced_by_identity().filter(|each| each.profile.owns_status).collect())?;
        let resource = r#"request.resource.resource + "." + request.resource.group"#;
        let terms = fenced.iter().map(|each| {
            all([
                format!("{resource} == {}", literal(&each.profile.crd)),
                each.is_sent_at(&Gate::of_work(each.profile)),
            ])
        });
        Some(fenced.iter().fold(Entry::new("status", any(terms)), |entry, each| {
            let (plural, group) = each.profile.resource();
            entry.rule(&["UPDATE"], (group, "*"), vec![format!("{plural}/status")])
        }))
    }

    fn taints(&self) -> Option<Entry> {
        let fenced = self.fenced_by_identity().filter(|each| !each.profile.taints.is_empty()).map(|each| {
            let is_ours = format!("{}.exists(p, t.key.startsWith(p))", literal(&each.profile.taints));
            let differ = |which: &str| {
                let [new, old] = ["object", "oldObject"].map(|node| {
                    format!(r#"{node}.?spec.?taints.orValue([]).map(t, {which}, t.key + "=" + t.?value.orValue("") + ":" + t.effect)"#)
                });
                format!("{new} != {old}")
            };
            all([each.by_stranger(), differ(&is_ours), not(&differ(&format!("!{is_ours} && t.key != {}", literal(NOT_READY))))])
        });
        let condition = all([
            any(filled(fenced.collect())?),
            not(LABELS_CHANGED),
            not(&format!("{} in request.userInfo.?groups.orValue([])", literal(KUBELETS))),
            not(&format!("{}.startsWith({})", cel::FIELD_MANAGER, literal(KUBECTL))),
        ]);
        Some(Entry::new("taints", condition).on(&["UPDATE"], &[Kind::Node]))
    }
}
