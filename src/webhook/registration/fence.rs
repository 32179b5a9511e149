//! The entries for what a running controller does: it leads, writes status and changes taints.
//!
//! Leases and status have two entries each. One fails closed, and takes a stranger's writes once the fence is
//! confirmed or strict. The other fails open, and takes whatever else the guard has to see.

use std::collections::BTreeMap;

use super::{
    GuardedProfile, Registration,
    cel::{self, LABELS_CHANGED, all, any, literal, not},
    entry::{Entry, non_empty},
};
use crate::{
    config::{CONTROL_PLANE, Identity, Record},
    k8s::object::{KUBELETS, Kind},
    rules::{KUBECTL, decision::fence_by_identity::NOT_READY, fence::Gate},
};

/// A list of those who pass cannot be cut short. So if it makes a condition longer than this, nothing fails closed.
const LONGEST_CLOSED_CONDITION: usize = 40_000;

/// `Lease::renews`, in CEL. It is false for a release, and for an edit of anything but the Lease's term.
const TAKES_OR_RENEWS: &str = r#"object.?spec.?holderIdentity.orValue("") != "" && (oldObject == null || ["holderIdentity", "leaseDurationSeconds", "acquireTime", "renewTime"].exists(f, object.?spec[?f].orValue(null) != oldObject.?spec[?f].orValue(null)))"#;

/// `Lease::was_created_expired`, in CEL. It compares text, as `timestamp()` fails on some times that a Lease may hold.
const IS_CREATED_EXPIRED: &str = r#"oldObject == null && type(object.spec.?renewTime.orValue(0)) == string && object.spec.renewTime < string(timestamp(object.metadata.creationTimestamp) - duration(string(object.spec.?leaseDurationSeconds.orValue(0)) + "s"))"#;

fn by_kubectl() -> String {
    format!("{}.startsWith({})", cel::FIELD_MANAGER, literal(KUBECTL))
}

impl GuardedProfile<'_> {
    /// True unless the request comes from the owner's controller.
    fn by_someone_else(self) -> String {
        let known = match self.record {
            Some(record) if record.fences_by_identity() => record.controller_identities(self.controllers),
            Some(record) => record.identities(self.controllers),
            None => Vec::new(),
        };
        not(&cel::is_among_first(&known))
    }

    /// True if the write has to be sent to the guard. Until the gate is confirmed, that includes the controller's
    /// own writes.
    fn is_sent_at(self, gate: &Gate) -> String {
        let is_unconfirmed =
            self.record.is_some_and(Record::fences_by_identity) && !self.settled_gates.contains(gate);
        if is_unconfirmed { "true".to_owned() } else { self.by_someone_else() }
    }

    /// True if this gate refuses the request while the guard is away. `is_restore` is true for what any writer may do.
    fn is_stranger_at(self, gate: &Gate, is_restore: &str) -> String {
        let is_closed = self.profile.has_strict_fence() || self.settled_gates.contains(gate);
        let Some(record) = self.record.filter(|record| record.fences_by_identity() && is_closed) else {
            return "false".to_owned();
        };
        // An upgrade may rename the controller's service account, and the guard is not there to see it.
        let namespaces = self.owners_namespaces();
        let mut passing = record.controller_identities(self.controllers);
        passing
            .extend(namespaces.iter().map(|name| Identity::User(format!("system:serviceaccount:{name}:*"))));

        let by_writer = all([cel::is_any_of(&record.writers), any([by_kubectl(), is_restore.to_owned()])]);
        not(&any([cel::is_any_of(&passing), by_writer]))
    }
}

/// Shares the writes of one kind between an entry that fails closed and one that fails open.
fn split(names: [&'static str; 2], by_stranger: String, is_sent: String) -> [Entry; 2] {
    let closed = all([by_stranger, not(&cel::is_any_of(&*CONTROL_PLANE))]);
    let closed = if closed.len() > LONGEST_CLOSED_CONDITION { "false".to_owned() } else { closed };
    let open = all([is_sent, not(&closed)]);
    [Entry::new(names[0], closed).failing_closed(), Entry::new(names[1], open)]
}

impl<'a> Registration<'a> {
    pub(super) fn fence(&self) -> impl Iterator<Item = Entry> {
        let entries = self.leases().into_iter().chain(self.status()).chain(self.taints());
        entries.filter(Entry::can_match).map(Entry::with_short_timeout)
    }

    fn fenced_by_identity(&self) -> impl Iterator<Item = &GuardedProfile<'a>> {
        self.guarded.iter().filter(|each| each.record.is_some_and(Record::fences_by_identity))
    }

    /// Applies to each guarded Lease its own condition. The name is tested first, so no other Lease gets further.
    fn per_lease(&self, condition: impl Fn(GuardedProfile<'a>, &Gate) -> String) -> String {
        let mut sharing = BTreeMap::<_, Vec<_>>::new();
        for each in &self.guarded {
            for name in each.profile.leases() {
                sharing.entry(condition(*each, &Gate::of_lease(name))).or_default().push(name);
            }
        }
        let term =
            |(condition, names)| all([format!("object.metadata.name in {}", literal(names)), condition]);
        any(sharing.into_iter().map(term))
    }

    fn leases(&self) -> [Entry; 2] {
        let by_stranger = self.per_lease(|each, gate| each.is_stranger_at(gate, IS_CREATED_EXPIRED));
        let is_sent = self.per_lease(GuardedProfile::is_sent_at);
        split(["lease-strangers", "lease"], all([by_stranger, TAKES_OR_RENEWS.to_owned()]), is_sent).map(
            |entry| {
                entry
                    .on(&["CREATE", "UPDATE"], &[Kind::Lease])
                    .namespaces("NotIn", vec!["kube-node-lease".to_owned()])
            },
        )
    }

    fn status(&self) -> [Entry; 2] {
        let fenced = || self.fenced_by_identity().filter(|each| each.profile.owns_status);
        let per_crd = |condition: fn(GuardedProfile<'a>, &Gate) -> String| {
            any(fenced().map(|each| {
                let resource = r#"request.resource.resource + "." + request.resource.group"#;
                let is_its = format!("{resource} == {}", literal(&each.profile.crd));
                all([is_its, condition(*each, &Gate::of_work(each.profile))])
            }))
        };
        let by_stranger = per_crd(|each, gate| each.is_stranger_at(gate, "false"));
        let is_sent = per_crd(GuardedProfile::is_sent_at);
        split(["status-strangers", "status"], by_stranger, is_sent).map(|entry| {
            fenced().fold(entry, |entry, each| entry.on_resources_of(each.profile, "/status", &["UPDATE"]))
        })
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
            all([each.by_someone_else(), differ(&is_ours), not(&differ(&format!("!{is_ours} && t.key != {}", literal(NOT_READY))))])
        });
        let condition = all([
            any(non_empty(fenced.collect())?),
            not(LABELS_CHANGED),
            not(&format!("{} in request.userInfo.?groups.orValue([])", literal(KUBELETS))),
            not(&by_kubectl()),
        ]);
        Some(Entry::new("taints", condition).on(&["UPDATE"], &[Kind::Node]))
    }
}
