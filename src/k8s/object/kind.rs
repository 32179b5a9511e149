//! The kinds that the guard judges or stores, and where the API server keeps them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    CustomResourceDefinition,
    Deployment,
    DaemonSet,
    StatefulSet,
    Pod,
    Lease,
    Secret,
    Namespace,
    ServiceAccount,
    Service,
    Role,
    ClusterRole,
    RoleBinding,
    ClusterRoleBinding,
    Event,
    Endpoints,
    EndpointSlice,
    SelfSubjectReview,
    ValidatingWebhookConfiguration,
    MutatingWebhookConfiguration,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
    Node,
    #[serde(rename = "APIService")]
    ApiService,
    /// An object of some CRD, or of any other kind that is not listed here.
    CustomResource,
}

/// Whether a kind's objects belong to a namespace. The names are those of a webhook's rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
pub enum Scope {
    Cluster,
    Namespaced,
}

impl Kind {
    /// The workloads whose presence makes an installation exist.
    pub const APPS: [Self; 3] = [Self::Deployment, Self::DaemonSet, Self::StatefulSet];

    pub const SCALABLE: [Self; 2] = [Self::Deployment, Self::StatefulSet];

    pub const BINDINGS: [Self; 2] = [Self::RoleBinding, Self::ClusterRoleBinding];

    pub const WEBHOOKS: [Self; 2] =
        [Self::ValidatingWebhookConfiguration, Self::MutatingWebhookConfiguration];

    const JUDGED: [Self; 15] = [
        Self::ApiService,
        Self::Node,
        Self::CustomResourceDefinition,
        Self::Deployment,
        Self::DaemonSet,
        Self::StatefulSet,
        Self::Pod,
        Self::Lease,
        Self::Namespace,
        Self::ServiceAccount,
        Self::Service,
        Self::Role,
        Self::ClusterRole,
        Self::RoleBinding,
        Self::ClusterRoleBinding,
    ];

    /// The kind of that name, if any rule covers it.
    pub fn find(group: &str, name: &str) -> Option<Self> {
        Self::find_in_any_case(group, name).filter(|kind| kind.name() == name)
    }

    pub fn find_in_any_case(group: &str, name: &str) -> Option<Self> {
        Self::JUDGED.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name) && kind.group() == group)
    }

    /// The kind's name, API group and plural. All are served as `v1`.
    fn facts(self) -> (&'static str, &'static str, &'static str) {
        const RBAC: &str = "rbac.authorization.k8s.io";
        const ADMISSION: &str = "admissionregistration.k8s.io";
        match self {
            Self::CustomResourceDefinition => {
                ("CustomResourceDefinition", "apiextensions.k8s.io", "customresourcedefinitions")
            }
            Self::Deployment => ("Deployment", "apps", "deployments"),
            Self::DaemonSet => ("DaemonSet", "apps", "daemonsets"),
            Self::StatefulSet => ("StatefulSet", "apps", "statefulsets"),
            Self::Pod => ("Pod", "", "pods"),
            Self::Lease => ("Lease", "coordination.k8s.io", "leases"),
            Self::Namespace => ("Namespace", "", "namespaces"),
            Self::ServiceAccount => ("ServiceAccount", "", "serviceaccounts"),
            Self::Secret => ("Secret", "", "secrets"),
            Self::Service => ("Service", "", "services"),
            Self::Role => ("Role", RBAC, "roles"),
            Self::ClusterRole => ("ClusterRole", RBAC, "clusterroles"),
            Self::RoleBinding => ("RoleBinding", RBAC, "rolebindings"),
            Self::ClusterRoleBinding => ("ClusterRoleBinding", RBAC, "clusterrolebindings"),
            Self::ApiService => ("APIService", "apiregistration.k8s.io", "apiservices"),
            Self::Node => ("Node", "", "nodes"),
            Self::CustomResource => ("CustomResource", "", ""),
            Self::ValidatingAdmissionPolicy => {
                ("ValidatingAdmissionPolicy", ADMISSION, "validatingadmissionpolicies")
            }
            Self::ValidatingAdmissionPolicyBinding => {
                ("ValidatingAdmissionPolicyBinding", ADMISSION, "validatingadmissionpolicybindings")
            }
            Self::Event => ("Event", "", "events"),
            Self::Endpoints => ("Endpoints", "", "endpoints"),
            Self::EndpointSlice => ("EndpointSlice", "discovery.k8s.io", "endpointslices"),
            Self::SelfSubjectReview => ("SelfSubjectReview", "authentication.k8s.io", "selfsubjectreviews"),
            Self::ValidatingWebhookConfiguration => {
                ("ValidatingWebhookConfiguration", ADMISSION, "validatingwebhookconfigurations")
            }
            Self::MutatingWebhookConfiguration => {
                ("MutatingWebhookConfiguration", ADMISSION, "mutatingwebhookconfigurations")
            }
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn group(self) -> &'static str {
        self.facts().1
    }

    pub fn api_version(self) -> String {
        if self.group().is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group()) }
    }

    pub fn plural(self) -> &'static str {
        self.facts().2
    }

    pub fn scope(self) -> Scope {
        if self.is_namespaced() { Scope::Namespaced } else { Scope::Cluster }
    }

    /// Splits a list into runs that share an API group and a scope, and so fit into one admission rule.
    pub fn per_rule(kinds: &[Self]) -> impl Iterator<Item = &[Self]> {
        kinds.chunk_by(|one, next| (one.group(), one.scope()) == (next.group(), next.scope()))
    }

    pub fn is_workload(self) -> bool {
        self == Self::Pod || Self::APPS.contains(&self)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::CustomResourceDefinition
                | Self::Namespace
                | Self::ClusterRole
                | Self::ClusterRoleBinding
                | Self::SelfSubjectReview
                | Self::ValidatingWebhookConfiguration
                | Self::MutatingWebhookConfiguration
                | Self::ValidatingAdmissionPolicy
                | Self::ValidatingAdmissionPolicyBinding
                | Self::Node
                | Self::ApiService
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
