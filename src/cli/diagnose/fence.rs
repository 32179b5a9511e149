//! What weakens the fence, as far as the record shows it.

use super::{Code, Finding};
use crate::{
    config::{Identity, Profile, Record},
    rules::fence::Gate,
};

/// Distributions and GitOps tools hand these to whoever sets a cluster up, or to everyone.
const SHARED_USERS: [&str; 11] = [
    "admin",
    "kube:admin",
    "kubernetes-admin",
    "kubernetes-super-admin",
    "masterclient",
    "minikube-user",
    "system:admin",
    "system:kube-controller-manager",
    "system:serviceaccount:argocd:argocd-application-controller",
    "system:serviceaccount:flux-system:helm-controller",
    "system:serviceaccount:flux-system:kustomize-controller",
];
const SHARED_GROUPS: [&str; 7] = [
    "kubeadm:cluster-admins",
    "system:authenticated",
    "system:cluster-admins",
    "system:masters",
    "system:nodes",
    "system:serviceaccounts",
    "system:serviceaccounts:kube-system",
];

fn is_shared(identity: &Identity) -> bool {
    match identity {
        Identity::User(name) => SHARED_USERS.contains(&name.as_str()),
        Identity::Group(name) => SHARED_GROUPS.contains(&name.as_str()),
    }
}

pub fn find(profile: &Profile, record: &Record) -> Vec<Finding> {
    if !record.fences_by_identity() || Gate::all(profile).is_empty() {
        return Vec::new();
    }
    let shared = record.runs_as.iter().filter(|each| is_shared(each)).map(|identity| {
        let message = format!(
            "runsAs has {identity}, which a copy is likely to have too; give the controller an identity of its own"
        );
        Finding::new(Code::SharedIdentity, &message)
    });
    shared.collect()
}
