//! An object that may be the owner's, and what it says about that by itself.

use crate::{
    config::Profile,
    k8s::object::{Binding, Kind, Meta, Workload},
    rules::{Provenance, edit::BOOTSTRAPPING},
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
    /// An object of a kind that [`Kind`] does not list. `resource` is `PLURAL.GROUP`, as a CRD is named.
    Custom {
        resource: &'a str,
        kind: &'a str,
    },
}

/// True for the Namespaces that everyone uses.
pub fn is_everyones_namespace(name: &str) -> bool {
    name == "default" || name.starts_with("kube-")
}

impl<'a> Candidate<'a> {
    /// A candidate of which only the metadata counts.
    pub fn plain(kind: Kind, metadata: &'a Meta) -> Self {
        Self { kind, metadata, detail: Detail::None }
    }

    /// A candidate that is an object of the profile's CRD, and whose kind is not known by name.
    pub fn rule(profile: &'a Profile, metadata: &'a Meta) -> Self {
        Self {
            kind: Kind::CustomResource,
            metadata,
            detail: Detail::Custom { resource: &profile.crd, kind: "" },
        }
    }

    pub fn kind_name(self) -> &'a str {
        if let Detail::Custom { kind, .. } = self.detail { kind } else { self.kind.name() }
    }

    /// True for what is never the owner's. That includes anything terminating, as finalizers must be able to finish.
    pub fn is_never_protected(self) -> bool {
        self.metadata.is_terminating()
            || (self.kind == Kind::Namespace && is_everyones_namespace(&self.metadata.name))
            || matches!(self.detail, Detail::Workload(pod) if pod.is_managed_pod())
    }

    /// True if Kubernetes, or the controller that made it, looks after this role or binding.
    pub fn is_managed(self) -> bool {
        !self.metadata.owner_references.is_empty() || self.metadata.label(BOOTSTRAPPING).is_some()
    }

    /// True for the operator's CRDs and APIServices, which need no label.
    pub fn is_of_the_api(self, profile: &Profile) -> bool {
        let name = &self.metadata.name;
        match self.kind {
            Kind::CustomResourceDefinition => *name == profile.crd || profile.covers_group_of(name),
            Kind::ApiService => {
                !matches!(self.detail, Detail::AutomaticApiService) && profile.covers_group_of(name)
            }
            _ => false,
        }
    }

    /// True for an object of the profile's CRD, such as a NodeReadinessRule.
    pub fn is_rule_of(self, profile: &Profile) -> bool {
        matches!(self.detail, Detail::Custom { resource, .. } if resource == profile.crd)
    }

    /// True for a rule that a writer has given away.
    pub fn is_given_away(self, profile: &Profile) -> bool {
        self.is_rule_of(profile) && Provenance::of(profile, self.metadata).declines_protection
    }

    /// True if the protect label works on this kind of object.
    pub fn takes_the_label(self, profile: &Profile) -> bool {
        JUDGED_KINDS.contains(&self.kind) || Kind::WEBHOOKS.contains(&self.kind) || self.is_rule_of(profile)
    }
}
