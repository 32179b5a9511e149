//! Which objects make up the owner's installation.
//!
//! [`Inventory::grounds`] is the one answer to that. The rules and `status` ask it about single objects. The
//! registration and the admission policy turn the same names, releases and namespaces into CEL.
//!
//! An accident reaches the owner's objects by name: through the same upstream files, or the same Helm release.
//! Those two say what came with the controller. Where in doubt, an object is not the owner's.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Controller, Provenance, Standing, edit::BOOTSTRAPPING};
use crate::{
    config::{Identity, Profile, Record},
    k8s::object::{Binding, Kind, Meta, ObjectRef, Reference, Release, Workload, service_account, syntax},
};

/// The built-in kinds that the guard's webhooks protect, grouped by API group as the registration lists them.
pub const JUDGED_KINDS: [Kind; 13] = [
    Kind::CustomResourceDefinition,
    Kind::ApiService,
    Kind::Namespace,
    Kind::ServiceAccount,
    Kind::Service,
    Kind::Pod,
    Kind::Role,
    Kind::RoleBinding,
    Kind::ClusterRole,
    Kind::ClusterRoleBinding,
    Kind::Deployment,
    Kind::DaemonSet,
    Kind::StatefulSet,
];

/// An installation has one bundle, or a few. The limit keeps the CEL short whatever is in the cluster.
const MOST_BUNDLES: usize = 8;

#[derive(Clone, Copy)]
pub struct Inventory<'a> {
    pub profile: &'a Profile,
    pub record: &'a Record,
    /// The controllers that exist, foreign ones included.
    pub controllers: &'a [Controller],
    pub sightings: &'a Sightings,
}

/// What the guard has seen of the owner's controller, other than its workloads.
///
/// The registration's summary holds this as JSON, for `status`, so fields may only be added.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sightings {
    /// True if the controller renews its Lease while the owner has no workload in the cluster.
    pub is_hosted: bool,
    /// For each of the profile's Leases, the namespace in which the controller last renewed it.
    pub lease_namespaces: BTreeSet<String>,
    /// The roles of the bindings for which [`grants_the_controller`] holds.
    pub bound_roles: Arc<BTreeSet<ObjectRef>>,
}

/// A stored object that may be the owner's.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub kind: Kind,
    pub metadata: &'a Meta,
    pub detail: Detail<'a>,
}

/// What counts about a [`Candidate`] besides its metadata.
#[derive(Clone, Copy)]
pub enum Detail<'a> {
    None,
    Workload(&'a Workload),
    Binding(&'a Binding),
    /// The API server makes such an APIService for each CRD's group, and it names no Service.
    AutomaticApiService,
    /// An object of the CRD with this name.
    ResourceOf(&'a str),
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
    /// It came with the controller in this namespace.
    CameWith(&'a str),
    /// It is a role of the controller's, unless a list of bindings shows that it [is shared](is_shared_role).
    BoundRole,
}

/// What came with one controller: objects of its Helm release, and those that the profile names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bundle<'a> {
    /// The controller's namespace. Objects in any other are not in the bundle.
    pub namespace: &'a str,
    pub release: Option<&'a Release>,
    /// The name of the controller's chart. In an umbrella chart, other charts share its release.
    pub chart: Option<&'a str>,
    /// The profile's `objects`, if the controller has one of those names itself. Otherwise it is empty.
    pub names: &'a [String],
}

impl Bundle<'_> {
    fn contains(&self, object: &Meta) -> bool {
        let is_of_release = self.release.is_some() && object.release().as_ref() == self.release;
        (is_of_release || self.names.contains(&object.name))
            && (object.namespace.is_empty() || object.namespace == self.namespace)
            && object.owner_references.is_empty()
            && object.chart().is_none_or(|chart| Some(chart) == self.chart)
    }
}

impl<'a> Inventory<'a> {
    /// Every reason why the object is the owner's. It is empty if the object is not.
    pub fn grounds(self, candidate: Candidate<'_>) -> Vec<Ground<'a>> {
        if is_never_protected(candidate) {
            return Vec::new();
        }
        let mut grounds = Vec::from_iter(self.is_marked(candidate).then_some(Ground::Marked));
        let object = candidate.metadata.to_ref(candidate.kind);
        if object.kind == Kind::Namespace {
            let lives_there = |each: &&Controller| {
                each.workload.namespace == object.name && each.is_protected(self.profile, self.record)
            };
            grounds.extend(
                self.controllers.iter().find(lives_there).map(|each| Ground::Contains(&each.workload)),
            );
        }
        if !self.record.protects {
            return grounds;
        }

        let is_bound_role = self.sightings.bound_roles.contains(&object)
            && !is_managed(candidate.metadata)
            && !object.name.starts_with("system:");
        let is_needed = match candidate.detail {
            Detail::Binding(binding) => binds_only_the_controller(self.record, binding),
            // A refused install binds upstream's roles to an account of its own, so sharing one proves nothing.
            _ if is_bound_role => self.profile.objects.contains(&object.name),
            _ => self.namespaces_and_accounts().contains(&object),
        };
        grounds.extend(is_needed.then_some(Ground::Needed));
        let bundles = self.bundles().into_iter().filter(|bundle| bundle.contains(candidate.metadata));
        grounds.extend(bundles.map(|bundle| Ground::CameWith(bundle.namespace)));
        grounds.extend((is_bound_role && !is_needed).then_some(Ground::BoundRole));
        grounds
    }

    fn is_marked(self, candidate: Candidate<'_>) -> bool {
        let Self { profile, record, .. } = self;
        if is_of_the_api(profile, candidate) {
            return record.owner.is_some() && !record.is_implicit;
        }
        let is_owners_controller = matches!(candidate.detail, Detail::Workload(workload)
            if Controller::run_by(profile, workload).is_some_and(|each| each.is_protected(profile, record)));
        is_owners_controller
            || (takes_the_label(profile, candidate)
                && Provenance::of(profile, candidate.metadata).is_protected(record))
    }

    pub fn own_controllers(self) -> impl Iterator<Item = &'a Controller> {
        self.controllers.iter().filter(move |each| self.record.standing(each) == Standing::Owner)
    }

    /// The Namespaces and ServiceAccounts that the controller needs.
    pub fn namespaces_and_accounts(self) -> BTreeSet<ObjectRef> {
        let runs_as = self.record.runs_as.iter().filter_map(|identity| identity.user_name());
        let in_cluster = self.own_controllers().map(|each| each.user_name.as_str());
        let accounts =
            in_cluster.chain(runs_as.filter(|_| self.sightings.is_hosted)).filter_map(service_account);

        let mut needed = BTreeSet::new();
        for (namespace, name) in accounts {
            needed.insert(ObjectRef::cluster_scoped(Kind::Namespace, namespace));
            needed.insert(ObjectRef::namespaced(Kind::ServiceAccount, namespace, name));
        }
        let homes = self.record.namespace.iter().chain(&self.sightings.lease_namespaces);
        needed.extend(homes.map(|name| ObjectRef::cluster_scoped(Kind::Namespace, name)));
        needed.retain(|object| !is_everyones(&object.name));
        needed
    }

    pub fn bundles(self) -> Vec<Bundle<'a>> {
        let bundle_of = |controller: &'a Controller| {
            let names = &self.profile.objects[..];
            Bundle {
                namespace: &controller.workload.namespace,
                release: release_of(controller),
                chart: controller.provenance.chart.as_deref(),
                names: if names.contains(&controller.workload.name) { names } else { &[] },
            }
        };
        let bundles: BTreeSet<_> =
            self.own_controllers().filter(|_| self.record.protects).map(bundle_of).collect();
        let is_filled = |bundle: &Bundle<'_>| bundle.release.is_some() || !bundle.names.is_empty();
        bundles.into_iter().filter(is_filled).take(MOST_BUNDLES).collect()
    }

    /// The Helm releases of the owner's controllers, each with a namespace that may hold its Secrets.
    pub fn release_storage(self) -> BTreeSet<Release> {
        let mut storage = BTreeSet::new();
        for controller in self.own_controllers().take(MOST_BUNDLES) {
            let Some(release) = release_of(controller) else { continue };
            let by_flux =
                controller.provenance.flux_namespace.clone().filter(|name| syntax::is_dns_label(name));
            storage.insert(release.clone());
            storage.extend(by_flux.map(|namespace| Release { namespace, name: release.name.clone() }));
        }
        storage
    }
}

/// The controller's Helm release. An invalid name is ignored: Helm never writes one, and it would make the policy
/// invalid.
fn release_of(controller: &Controller) -> Option<&Release> {
    let release = controller.provenance.release.as_ref();
    release.filter(|it| syntax::is_dns_label(&it.namespace) && syntax::is_label_value(&it.name))
}

/// True for what is never the owner's. That includes anything terminating, as finalizers must be able to finish.
fn is_never_protected(Candidate { kind, metadata, detail }: Candidate<'_>) -> bool {
    metadata.is_terminating()
        || (kind == Kind::Namespace && is_everyones(&metadata.name))
        || matches!(detail, Detail::Workload(pod) if pod.is_managed_pod())
}

/// True for the names of Namespaces and ServiceAccounts that everyone uses.
fn is_everyones(name: &str) -> bool {
    name == "default" || name.starts_with("kube-")
}

/// True if Kubernetes, or the controller that made it, looks after this role or binding.
fn is_managed(object: &Meta) -> bool {
    !object.owner_references.is_empty() || object.label(BOOTSTRAPPING).is_some()
}

/// True for the operator's CRDs and APIServices, which need no label.
pub fn is_of_the_api(profile: &Profile, Candidate { kind, metadata, detail }: Candidate<'_>) -> bool {
    match kind {
        Kind::CustomResourceDefinition => {
            metadata.name == profile.crd || profile.covers_group_of(&metadata.name)
        }
        Kind::ApiService => {
            !matches!(detail, Detail::AutomaticApiService) && profile.covers_group_of(&metadata.name)
        }
        _ => false,
    }
}

/// True if the protect label works on this kind of object.
fn takes_the_label(profile: &Profile, Candidate { kind, detail, .. }: Candidate<'_>) -> bool {
    JUDGED_KINDS.contains(&kind)
        || Kind::WEBHOOKS.contains(&kind)
        || matches!(detail, Detail::ResourceOf(crd) if crd == profile.crd)
}

/// For each subject of the binding, whether `runsAs` names it.
fn subjects_in_runs_as(record: &Record, binding: &Binding) -> Vec<bool> {
    binding.subjects.iter().map(|subject| record.is_run_as(&binding.user(subject))).collect()
}

/// True if the binding gives rights to an identity in `runsAs`, by name or through its namespace's group.
pub fn binds_the_controller(record: &Record, binding: &Binding) -> bool {
    let names_its_namespace = |subject: &Reference| {
        let group = Identity::Group(subject.name.clone());
        let namespace = group.namespace().filter(|_| subject.kind == "Group");
        namespace.is_some() && record.runs_as.iter().any(|identity| identity.namespace() == namespace)
    };
    subjects_in_runs_as(record, binding).contains(&true) || binding.subjects.iter().any(names_its_namespace)
}

fn binds_only_the_controller(record: &Record, binding: &Binding) -> bool {
    let subjects = subjects_in_runs_as(record, binding);
    !is_managed(&binding.metadata) && !subjects.is_empty() && !subjects.contains(&false)
}

/// True if this binding makes its role one of the [`Sightings::bound_roles`].
pub fn grants_the_controller(profile: &Profile, record: &Record, binding: &Binding) -> bool {
    let is_listed_and_bound = || {
        profile.objects.contains(&binding.role_ref.name)
            && subjects_in_runs_as(record, binding).contains(&true)
    };
    record.protects && (binds_only_the_controller(record, binding) || is_listed_and_bound())
}

/// Given every binding of a role, true unless they name the controller and nobody else.
pub fn is_shared_role(record: &Record, bindings: &[Binding]) -> bool {
    !bindings.iter().any(|each| binds_only_the_controller(record, each))
        || bindings.iter().any(|each| subjects_in_runs_as(record, each).contains(&false))
}

#[cfg(test)]
mod tests;
