//! The conditions for writes of the owner's objects: who may make them, as `rules/decision/protected.rs` says.
//!
//! *Damage* is a write that the rules refuse, and that would stop the controller or take something away. It fails
//! closed. Whatever else the rules may refuse is sent too, but passes while the guard is down.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    GuardedProfile,
    cel::{self, Cel, FALSE, TRUE, all, any, entry, equals, is_by_the_control_plane},
    protected::{RULES, is_by_a_hook, is_kind, is_named, is_never_protected, may_be_named},
    table::Table,
};
use crate::{
    k8s::object::{ARGO_CD_TRACKING, FLUX_KUSTOMIZATION, Kind},
    rules::inventory::{Ground, Inventory},
};

/// The requests that one profile's rules may refuse, or warn about.
struct Interest {
    requests: Cel,
    /// Those of them that are sent even if they come from one of the profile's writers.
    even_from_writers: Cel,
}

impl GuardedProfile<'_> {
    /// On the route for rules, true for those of this profile. On any other route, always true.
    fn is_its_kind(self, kinds: &[Kind]) -> Cel {
        if kinds == RULES { cel::is_resource_of(&self.profile.crd) } else { TRUE }
    }

    /// True for the controller's write of one of its own rules, which no ground forbids.
    fn is_the_controllers_own_write(self, kinds: &[Kind]) -> Cel {
        Cel::from(kinds == RULES) & self.is_by_the_controller()
    }

    /// True if the user may not write an object that is the owner's on this ground, unless it is a writer.
    fn counts_against_the_user(self, ground: Ground<'_>) -> Cel {
        match ground {
            Ground::Marked | Ground::Contains(_) => TRUE,
            Ground::Needed | Ground::CreatedByAWriter => !self.is_by_the_controller(),
            Ground::CameWith(bundle) => !is_by_a_hook(bundle) & !self.is_by_the_controller(),
        }
    }

    fn may_list_writers(self) -> bool {
        self.record.is_none_or(|record| !record.writers.is_empty())
    }

    /// True for what `rules/decision/shared_account.rs` may refuse even to a writer.
    fn may_be_harm_by_a_copy(self, kinds: &[Kind]) -> Cel {
        let marks = [("annotations", ARGO_CD_TRACKING), ("labels", FLUX_KUSTOMIZATION)];
        let is_tracked = any(marks.map(|(map, key)| !equals(&entry("oldObject", map, key), "")));
        let prunes = is_kind(&[Kind::Namespace], kinds) & cel::is_deletion() & is_tracked;
        (is_kind(&Kind::BINDINGS, kinds) & !cel::is_deletion() & cel::changes("subjects"))
            | (Cel::from(self.protecting().is_some()) & prunes)
    }
}

impl Table<'_> {
    /// The profiles for which anything fails closed as damage: the guard knows their inventory, and they list writers.
    fn with_writers(&self) -> impl Iterator<Item = (GuardedProfile<'_>, &Inventory)> {
        let known = self.guarded.iter().filter_map(|each| Some((*each, each.inventory?)));
        known.filter(|(_, inventory)| !inventory.record.writers.is_empty())
    }

    /// True if the rules refuse this user any write of the object that `does_harm`.
    pub fn is_damage(&self, kinds: &[Kind], does_harm: Cel) -> Cel {
        let per_profile = self.with_writers().map(|(each, inventory)| {
            let controllers = inventory.protected_controllers().map(|controller| &controller.workload);
            let is_for_writers_only = each.is_marked(kinds)
                | each.is_a_controllers_namespace(kinds)
                | (is_named(controllers, kinds) & self.recognition.was_controller(each));
            let is_for_the_controller_too = each.is_needed(kinds)
                | each.is_created_by_a_writer(kinds)
                | each.is_in_a_bundle_and_not_by_its_hook(kinds);
            let is_forbidden = if kinds == RULES {
                (is_for_writers_only | is_for_the_controller_too) & !each.is_by_the_controller()
            } else {
                is_for_writers_only | (is_for_the_controller_too & !each.is_by_the_controller())
            };
            each.is_its_kind(kinds) & is_forbidden & !each.is_by_a_writer()
        });
        any(per_profile) & !is_never_protected(kinds) & does_harm & !is_by_the_control_plane()
    }

    /// Like [`Self::is_damage`], for a Scale. That shows only the workload's name.
    pub fn scales_a_protected_workload(&self) -> Cel {
        let per_profile = self.with_writers().map(|(each, inventory)| {
            let controllers = inventory.protected_controllers().map(|controller| &controller.workload);
            let mut by_condition = BTreeMap::<_, Vec<_>>::new();
            for workload in controllers.chain(inventory.workloads.keys()) {
                let grounds = inventory.grounds_of_workload(workload).into_iter();
                let is_forbidden = any(grounds.map(|ground| each.counts_against_the_user(ground)));
                by_condition.entry(is_forbidden).or_default().push(workload);
            }
            let terms = by_condition.into_iter();
            let terms =
                terms.map(|(is_forbidden, workloads)| is_named(workloads, &Kind::SCALABLE) & is_forbidden);
            any(terms) & !each.is_by_a_writer()
        });
        any(per_profile) & !is_by_the_control_plane()
    }

    pub fn may_scale_a_protected_workload(&self) -> Cel {
        let per_profile = self.guarded.iter().filter(|each| each.may_list_writers()).map(|each| {
            let may_be_protected = each.inventory.map_or(TRUE, |inventory| {
                let controllers = inventory.protected_controllers().map(|controller| &controller.workload);
                may_be_named(controllers.chain(inventory.workloads.keys()), &Kind::SCALABLE)
            });
            may_be_protected & !each.is_by_a_writer()
        });
        any(per_profile) & !is_by_the_control_plane()
    }

    fn interest_in_protecting(&self, guarded: GuardedProfile<'_>, kinds: &[Kind]) -> Interest {
        let protects_controllers = guarded.record.is_some_and(|it| guarded.profile.protects_controllers(it));
        let workloads = [&Kind::APPS[..], &[Kind::Pod]].concat();
        let may_be_a_workload = kinds.iter().any(|kind| workloads.contains(kind));
        let may_be_marked = guarded.may_be_marked(kinds)
            | (Cel::from(protects_controllers && may_be_a_workload)
                & self.recognition.was_controller(guarded));
        let may_be_protected = any([
            may_be_marked.clone(),
            Cel::from(guarded.may_list_writers()) & guarded.may_be_a_controllers_namespace(kinds),
            guarded.may_be_needed(kinds),
            guarded.may_be_created_by_a_writer(kinds),
            guarded.may_be_in_a_bundle(kinds),
        ]);
        Interest {
            requests: guarded.is_its_kind(kinds)
                & may_be_protected
                & !is_never_protected(kinds)
                & !guarded.is_the_controllers_own_write(kinds),
            // A record that is only on the CRD may have other writers by now, and its objects depend on their labels.
            even_from_writers: if guarded.profile.is_declared() { FALSE } else { may_be_marked }
                | guarded.may_be_harm_by_a_copy(kinds),
        }
    }

    /// True for an update or deletion that the rules for protected objects may refuse, or warn about.
    pub fn may_be_refused(&self, kinds: &[Kind]) -> Cel {
        self.sent(|guarded| self.interest_in_protecting(guarded, kinds)) & !is_by_the_control_plane()
    }

    /// Like [`Self::may_be_refused`], but also true for the write of any controller, unless that is routine.
    pub fn may_be_refused_or_is_a_controller(&self, kinds: &[Kind]) -> Cel {
        let sent = self.sent(|guarded| {
            let Interest { requests, even_from_writers } = self.interest_in_protecting(guarded, kinds);
            let is_controller = (self.recognition.was_controller(guarded)
                | self.recognition.is_controller(guarded))
                & !cel::is_deletion();
            let is_routine = self.keeps_a_controller_the_owners(guarded, kinds);
            Interest {
                requests: is_controller.clone() | (!cel::is_creation() & requests),
                even_from_writers: (is_controller | (!cel::is_creation() & even_from_writers)) & !is_routine,
            }
        });
        // The control plane's own updates, such as a Deployment's revision, must not wait for a guard that hangs.
        sent & (cel::is_creation() | !is_by_the_control_plane())
    }

    /// True for the creation of a rule that the guard is to remember, or that may have one of the owner's taints.
    pub fn creates_a_rule_of_interest(&self) -> Cel {
        const KEY: &str = "object.spec.taint.key";
        let has_a_taint = all([("object", "spec"), ("object.spec", "taint"), ("object.spec.taint", "key")]
            .map(|(parent, field)| cel::text(format!("type({parent}) == map && has({parent}.{field})"))));
        any(self.guarded.iter().map(|each| {
            let has_an_owners_key = each.inventory.map_or(TRUE, |inventory| {
                let taints = inventory.rules.iter().filter_map(|rule| rule.taint.as_ref());
                cel::is_in(KEY, taints.map(|taint| &taint.key).collect::<BTreeSet<_>>())
            });
            let may_conflict = Cel::from(!each.profile.taints.is_empty() && each.may_list_writers())
                & has_a_taint.clone()
                & has_an_owners_key
                & !each.is_by_a_writer();
            let is_to_be_remembered = Cel::from(each.profile.remembers_rules()) & each.is_by_a_writer();
            each.is_its_kind(RULES) & (is_to_be_remembered | may_conflict)
        }))
    }

    /// Combines the profiles' interests. Profiles with the same writers list those once.
    fn sent(&self, interest: impl Fn(GuardedProfile<'_>) -> Interest) -> Cel {
        let mut by_writers = BTreeMap::<_, Vec<_>>::new();
        for guarded in self.guarded {
            by_writers.entry(guarded.is_by_a_writer()).or_default().push(interest(*guarded));
        }
        any(by_writers.into_iter().map(|(is_by_a_writer, interests)| {
            let (requests, even_from_writers): (Vec<_>, Vec<_>) =
                interests.into_iter().map(|each| (each.requests, each.even_from_writers)).unzip();
            any(requests) & (!is_by_a_writer | any(even_from_writers))
        }))
    }

    /// The namespaces in which something may have come with a controller. `None` stands for any.
    pub fn bundle_namespaces(&self) -> Option<BTreeSet<String>> {
        let sets: Option<Vec<_>> = self.guarded.iter().map(|each| each.bundle_namespaces()).collect();
        Some(sets?.into_iter().flatten().collect())
    }
}
