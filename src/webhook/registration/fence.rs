//! The conditions for what a running controller does: it leads, writes status and changes taints.
//!
//! A stranger's write of a Lease or a status fails closed, once the fence is confirmed or strict.

use super::{
    GuardedProfile,
    cel::{self, Cel, FALSE, TRUE, any, is_by_the_control_plane, literal, text},
    table::Table,
};
use crate::{
    config::{Identity, Record},
    k8s::object::KUBELETS,
    rules::{KUBECTL, decision::fence_by_identity::NOT_READY, fence::Gate},
};

/// `Lease::renews`, in CEL. It is false for a release, and for an edit of anything but the Lease's term.
const TAKES_OR_RENEWS: &str = r#"object.?spec.?holderIdentity.orValue("") != "" && (oldObject == null || ["holderIdentity", "leaseDurationSeconds", "acquireTime", "renewTime"].exists(f, object.?spec[?f].orValue(null) != oldObject.?spec[?f].orValue(null)))"#;

/// `Lease::was_created_expired`, in CEL. It compares text, as `timestamp()` fails on some times that a Lease may hold.
const IS_CREATED_EXPIRED: &str = r#"oldObject == null && type(object.spec.?renewTime.orValue(0)) == string && object.spec.renewTime < string(timestamp(object.metadata.creationTimestamp) - duration(string(object.spec.?leaseDurationSeconds.orValue(0)) + "s"))"#;

const IS_FIRST_STATUS: &str = "oldObject.?status.orValue(null) == null || oldObject.status == {}";

fn is_by_kubectl() -> Cel {
    cel::starts_with(cel::FIELD_MANAGER, KUBECTL)
}

impl GuardedProfile<'_> {
    fn fences_by_identity(self) -> bool {
        self.record.is_some_and(Record::fences_by_identity)
    }

    /// True if the write has to be sent to the guard. Until the gate is confirmed, that includes the controller's
    /// own writes.
    fn is_sent_at(self, gate: &Gate) -> Cel {
        if !self.fences_by_identity() {
            !(self.is_by_the_controller() | self.is_by_a_writer())
        } else if self.settled_gates.contains(gate) {
            !self.is_by_the_controller()
        } else {
            TRUE
        }
    }

    /// True if this gate refuses the request while the guard is away. `is_restore` is true for what any writer may do.
    fn is_stranger_at(self, gate: &Gate, is_restore: Cel) -> Cel {
        let is_closed = self.profile.has_strict_fence() || self.settled_gates.contains(gate);
        let Some(record) = self.record.filter(|record| record.fences_by_identity() && is_closed) else {
            return FALSE;
        };
        // An upgrade may rename the controller's service account, and the guard is not there to see it. But the
        // account of a known copy is no such account.
        let homes = self.owners_namespaces();
        let accounts: Vec<_> =
            homes.iter().map(|name| Identity::User(format!("system:serviceaccount:{name}:*"))).collect();
        let copies = self.controllers().iter().filter(|each| record.is_foreign(each));
        let copies = copies.filter(|each| homes.contains(&each.workload.namespace));
        let may_be_renamed =
            cel::is_by(&accounts) & !cel::is_in(cel::USER_NAME, copies.map(|each| &each.user_name));

        !(self.is_by_the_controller()
            | may_be_renamed
            | (self.is_by_a_writer() & (is_by_kubectl() | is_restore)))
    }
}

impl<'a> Table<'a> {
    pub fn fenced_by_identity(&self) -> impl Iterator<Item = GuardedProfile<'a>> {
        self.guarded.iter().copied().filter(|each| each.fences_by_identity())
    }

    /// Applies to each guarded Lease its own condition. The name is tested first, so no other Lease gets further.
    fn per_lease(&self, condition: impl Fn(GuardedProfile<'a>, &Gate) -> Cel) -> Cel {
        let leases =
            self.guarded.iter().flat_map(|each| each.profile.leases().iter().map(move |name| (each, name)));
        any(leases.map(|(each, name)| {
            cel::equals("object.metadata.name", name) & condition(*each, &Gate::of_lease(name))
        }))
    }

    /// Applies to the status of each profile's objects its own condition.
    fn per_status(&self, condition: impl Fn(GuardedProfile<'a>, &Gate) -> Cel) -> Cel {
        let fenced = self.fenced_by_identity().filter(|each| each.profile.owns_status);
        any(fenced.map(|it| cel::is_resource_of(&it.profile.crd) & condition(it, &Gate::of_work(it.profile))))
    }

    pub fn writes_a_leader_lease(&self) -> Cel {
        self.per_lease(GuardedProfile::is_sent_at)
    }

    pub fn leads_as_a_stranger(&self) -> Cel {
        self.per_lease(|each, gate| each.is_stranger_at(gate, text(IS_CREATED_EXPIRED)))
            & text(TAKES_OR_RENEWS)
            & !is_by_the_control_plane()
    }

    pub fn writes_a_fenced_status(&self) -> Cel {
        self.per_status(GuardedProfile::is_sent_at)
    }

    pub fn writes_status_as_a_stranger(&self) -> Cel {
        self.per_status(|each, gate| each.is_stranger_at(gate, text(IS_FIRST_STATUS)))
            & !is_by_the_control_plane()
    }

    /// `is_the_controllers_kind_of_write`, from anyone who might be a rival.
    pub fn changes_taints_like_a_controller(&self) -> Cel {
        let fenced = self.fenced_by_identity().filter(|each| !each.profile.taints.is_empty());
        let per_profile = fenced.map(|each| {
            let is_ours = format!("{}.exists(p, t.key.startsWith(p))", literal(&each.profile.taints));
            let is_anothers = format!("!{is_ours} && t.key != {}", literal(NOT_READY));
            let change = |which: &str| {
                let [new, old] = ["object", "oldObject"].map(|node| {
                    format!(r#"{node}.?spec.?taints.orValue([]).map(t, {which}, t.key + "=" + t.?value.orValue("") + ":" + t.effect)"#)
                });
                text(format!("{new} != {old}"))
            };
            !each.is_by_the_controller() & change(&is_ours) & !change(&is_anothers)
        });
        any(per_profile)
            & !cel::labels_change()
            & !text(format!("{} in {}", literal(KUBELETS), cel::GROUPS))
            & !is_by_kubectl()
    }
}
