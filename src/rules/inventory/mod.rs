//! The inventory: which objects make up the owner's installation.
//!
//! It is plain data, made from what has been [`Observed`] in the cluster. The rules and the commands ask
//! [`Inventory::grounds`] about single objects. The registration and the admission policy turn the same data into CEL.
//!
//! `bindings` finds the controller's roles, `bundle` says what came with the controller, and `memory` keeps what
//! no object shows. Where in doubt, an object is not the owner's.

pub mod bindings;
mod bundle;
mod candidate;
pub mod memory;
pub mod recollection;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{bindings::Grant, memory::Memory};
pub use self::{
    bundle::Bundle,
    candidate::{Candidate, Detail, JUDGED_KINDS, is_everyones_namespace},
};
use super::{Controller, Provenance, Standing};
use crate::{
    config::{Identity, Profile, Record},
    k8s::object::{Kind, Meta, ObjectRef, Release, Rule, RuleTaint, Workload, service_account},
};

/// What the guard's watches, or a command's reads, have shown.
#[derive(Clone, Default)]
pub struct Observed {
    /// The controllers that exist, foreign ones included.
    pub controllers: Vec<Controller>,
    /// At least those Deployments, DaemonSets and StatefulSets that the inventory [tracks](Inventory::tracks).
    pub workloads: BTreeMap<ObjectRef, Meta>,
    pub grants: Vec<Grant>,
    /// The objects of the profile's CRD, whoever's they are.
    pub rules: Vec<Arc<Rule>>,
    /// The roles that a running guard protects. A command prefers those, as the guard may have other rights.
    pub known_roles: Option<BTreeSet<ObjectRef>>,
    pub memory: Memory,
}

#[derive(Debug, Clone)]
pub struct Inventory {
    pub profile: Arc<Profile>,
    pub record: Arc<Record>,
    /// The controllers that exist, foreign ones included.
    pub controllers: Vec<Controller>,
    /// The workloads that have the protect label, or came with the controller. A Scale does not show either.
    pub workloads: BTreeMap<ObjectRef, Meta>,
    /// True if the owner's controller is at work, but not as a workload of this cluster.
    pub is_hosted: bool,
    /// Where the controller's Leases are. It is empty while the owner has no controller.
    pub lease_namespaces: BTreeSet<String>,
    /// The Namespaces, ServiceAccounts and Leases that the controller needs.
    pub needed: BTreeSet<ObjectRef>,
    /// The roles that the controller needs, unless one turns out to be [managed](Candidate::is_managed).
    pub roles: BTreeSet<ObjectRef>,
    /// The bindings that the controller needs. A binding also shows that by itself.
    pub bindings: BTreeSet<ObjectRef>,
    /// The namespaces in which a RoleBinding is needed. One elsewhere is a grant that its author may take back.
    pub binding_namespaces: BTreeSet<String>,
    pub bundles: Vec<Bundle>,
    /// The owner's rules, as far as they have been observed. A rule is protected even if it is missing here.
    pub rules: Vec<Arc<Rule>>,
    memory: Memory,
}

/// A reason why an object is the owner's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ground<'a> {
    /// The object shows it by itself: it is a controller, part of the operator's API, or has the protect label.
    Marked,
    /// It is the Namespace of this controller, and deleting it would delete that too.
    Contains(&'a ObjectRef),
    /// The controller cannot run without it.
    Needed,
    /// It is a rule, and a writer has created it.
    CreatedByAWriter,
    /// It came with the controller.
    CameWith(&'a Bundle),
}

impl Inventory {
    pub fn new(profile: Arc<Profile>, record: Arc<Record>, observed: Observed) -> Self {
        let Observed { controllers, mut workloads, grants, mut rules, known_roles, memory } = observed;
        let mut inventory = Self {
            profile,
            record,
            controllers: controllers.into_iter().map(|each| memory.recall(each)).collect(),
            is_hosted: memory.is_hosted,
            lease_namespaces: BTreeSet::new(),
            workloads: BTreeMap::new(),
            needed: BTreeSet::new(),
            roles: BTreeSet::new(),
            bindings: BTreeSet::new(),
            binding_namespaces: BTreeSet::new(),
            bundles: Vec::new(),
            rules: Vec::new(),
            memory,
        };
        let has_workload = inventory.own_controllers().next().is_some();
        inventory.is_hosted &= !has_workload;
        // An uninstalled controller leaves its Lease behind, and that protects nothing.
        if inventory.is_hosted || has_workload {
            inventory.lease_namespaces.clone_from(&inventory.memory.lease_namespaces);
        }
        if inventory.record.protects {
            inventory.needed = inventory.find_needed();
            inventory.bundles = Bundle::of_each(&inventory.profile, inventory.own_controllers());
            inventory.binding_namespaces = inventory.find_binding_namespaces();
            for grant in grants {
                if !inventory.needs_bindings_in(&grant.binding.namespace) {
                    continue;
                }
                inventory.roles.extend(grant.is_role_needed.then_some(grant.role));
                inventory.bindings.extend(grant.is_exclusive.then_some(grant.binding));
            }
            inventory.roles = known_roles.unwrap_or(inventory.roles);
        }
        workloads.retain(|workload, metadata| inventory.tracks(workload.kind, metadata));
        rules.retain(|rule| {
            !inventory.grounds(Candidate::rule(&inventory.profile, &rule.metadata)).is_empty()
        });
        Self { workloads, rules, ..inventory }
    }

    /// The inventory of a cluster of which only the controllers are known.
    pub fn of_controllers(profile: &Profile, record: &Record, controllers: Vec<Controller>) -> Self {
        let observed = Observed { controllers, ..Observed::default() };
        Self::new(Arc::new(profile.clone()), Arc::new(record.clone()), observed)
    }

    fn find_needed(&self) -> BTreeSet<ObjectRef> {
        let in_cluster = self.own_controllers().map(|each| each.user_name.as_str());
        let hosted = self.record.runs_as.iter().filter_map(Identity::user_name).filter(|_| self.is_hosted);
        let mut namespaces: BTreeSet<&str> =
            self.record.namespace.iter().chain(&self.lease_namespaces).map(String::as_str).collect();

        let mut needed = BTreeSet::new();
        for (namespace, name) in in_cluster.chain(hosted).filter_map(service_account) {
            namespaces.insert(namespace);
            if name != "default" {
                needed.insert(ObjectRef::namespaced(Kind::ServiceAccount, namespace, name));
            }
        }
        namespaces.retain(|name| !is_everyones_namespace(name));
        needed.extend(namespaces.into_iter().map(|name| ObjectRef::cluster_scoped(Kind::Namespace, name)));
        needed.extend(self.hosted_leases());
        needed
    }

    fn find_binding_namespaces(&self) -> BTreeSet<String> {
        let mut namespaces = self.record.namespaces();
        namespaces.insert("kube-system".to_owned());
        namespaces.extend(self.own_controllers().map(|each| each.workload.namespace.clone()));
        namespaces.extend(self.lease_namespaces.iter().cloned());
        namespaces
    }

    /// `namespace` is empty for a ClusterRoleBinding.
    fn needs_bindings_in(&self, namespace: &str) -> bool {
        self.record.protects && (namespace.is_empty() || self.binding_namespaces.contains(namespace))
    }

    /// The UIDs of the rules that writers have created.
    pub fn created_rules(&self) -> impl Iterator<Item = &String> {
        self.memory.rules.keys().filter(|_| self.profile.remembers_rules())
    }

    /// One of the owner's rules that this rule would undo.
    pub fn rule_in_conflict_with(&self, rule: &Meta, taint: &RuleTaint) -> Option<&Rule> {
        let mut owners = self.rules.iter().map(AsRef::as_ref).filter(|_| !self.profile.taints.is_empty());
        owners.find(|Rule { metadata, taint: owners_taint }| {
            (&metadata.namespace, &metadata.name) != (&rule.namespace, &rule.name)
                && owners_taint.as_ref().is_some_and(|it| it.conflicts_with(taint))
        })
    }

    /// The Leases of a hosted controller. They are the only sign that it exists.
    pub fn hosted_leases(&self) -> impl Iterator<Item = ObjectRef> {
        self.lease_namespaces.iter().filter(|_| self.is_hosted).flat_map(|namespace| {
            self.profile.leases().iter().map(|name| ObjectRef::namespaced(Kind::Lease, namespace, name))
        })
    }

    /// True for a workload that belongs in [`Self::workloads`].
    pub fn tracks(&self, kind: Kind, metadata: &Meta) -> bool {
        let candidate = Candidate::plain(kind, metadata);
        !metadata.is_terminating()
            && (Provenance::of(&self.profile, metadata).asks_for_protection
                || self.bundles.iter().any(|bundle| bundle.contains(&self.profile, candidate)))
    }

    /// The workload as a controller, with what the guard remembers of it.
    pub fn controller(&self, workload: &Workload) -> Controller {
        self.memory.recall(Controller::of(&self.profile, workload))
    }

    /// Like [`Self::controller`], but `None` for a workload that is no controller.
    pub fn controller_in(&self, workload: &Workload) -> Option<Controller> {
        self.profile.runs_controller(workload).then(|| self.controller(workload))
    }

    pub fn own_controllers(&self) -> impl Iterator<Item = &Controller> {
        self.controllers.iter().filter(|each| self.record.standing(each) == Standing::Owner)
    }

    /// The controllers that only writers may change.
    pub fn protected_controllers(&self) -> impl Iterator<Item = &Controller> {
        self.controllers.iter().filter(|each| each.is_protected(&self.profile, &self.record))
    }

    /// The Helm releases of the owner's controllers, each with a namespace that may hold its Secrets.
    pub fn release_storage(&self) -> BTreeSet<Release> {
        bundle::release_storage(self.own_controllers())
    }

    /// Every reason why the object is the owner's. It is empty if the object is not.
    pub fn grounds(&self, candidate: Candidate<'_>) -> Vec<Ground<'_>> {
        if candidate.is_never_protected() || candidate.is_given_away(&self.profile) {
            return Vec::new();
        }
        let mut grounds = Vec::from_iter(self.is_marked(candidate).then_some(Ground::Marked));
        if candidate.kind == Kind::Namespace {
            let mut workloads = self.protected_controllers().map(|each| &each.workload);
            grounds
                .extend(workloads.find(|it| it.namespace == candidate.metadata.name).map(Ground::Contains));
        }
        grounds.extend(self.is_created_by_a_writer(candidate).then_some(Ground::CreatedByAWriter));
        grounds.extend(self.is_needed(candidate).then_some(Ground::Needed));
        grounds.extend(
            self.bundles
                .iter()
                .filter(|bundle| bundle.contains(&self.profile, candidate))
                .map(Ground::CameWith),
        );
        grounds
    }

    /// Like [`Self::grounds`], for a workload of which only the name is at hand.
    pub fn grounds_of_workload(&self, workload: &ObjectRef) -> Vec<Ground<'_>> {
        if self.protected_controllers().any(|each| each.workload == *workload) {
            return vec![Ground::Marked];
        }
        let metadata = self.workloads.get(workload);
        metadata.map(|metadata| self.grounds(Candidate::plain(workload.kind, metadata))).unwrap_or_default()
    }

    fn is_marked(&self, candidate: Candidate<'_>) -> bool {
        let Self { profile, record, .. } = self;
        if candidate.is_of_the_api(profile) {
            return record.owner.is_some() && !record.is_implicit;
        }
        let is_protected_controller = matches!(candidate.detail, Detail::Workload(workload)
            if self.controller_in(workload).is_some_and(|it| it.is_protected(profile, record)));
        is_protected_controller
            || (candidate.takes_the_label(profile)
                && Provenance::of(profile, candidate.metadata).is_protected(record))
    }

    fn is_created_by_a_writer(&self, candidate: Candidate<'_>) -> bool {
        self.profile.remembers_rules()
            && candidate.is_rule_of(&self.profile)
            && self.memory.rules.contains_key(&candidate.metadata.uid)
    }

    fn is_needed(&self, candidate: Candidate<'_>) -> bool {
        let object = candidate.metadata.to_ref(candidate.kind);
        match candidate.detail {
            Detail::Binding(binding) => {
                self.needs_bindings_in(&object.namespace) && bindings::is_exclusive(&self.record, binding)
            }
            _ => self.needed.contains(&object) || (self.roles.contains(&object) && !candidate.is_managed()),
        }
    }
}
