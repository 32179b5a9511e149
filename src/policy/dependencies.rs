//! What the owner's controller needs in order to run. Where in doubt, an object is not among these.

use super::{Controller, Record, Standing, User, Writer, edit::BOOTSTRAPPING};
use crate::object::{Binding, Kind, Meta, ObjectRef, Release, service_account, syntax};

/// These are grouped by API group, as the registration lists them.
pub const KINDS: [Kind; 6] = [
    Kind::Namespace,
    Kind::ServiceAccount,
    Kind::Role,
    Kind::ClusterRole,
    Kind::RoleBinding,
    Kind::ClusterRoleBinding,
];

/// Everyone uses the Namespaces and ServiceAccounts of such a name.
pub fn is_everyones(name: &str) -> bool {
    name == "default" || name.starts_with("kube-")
}

/// Kubernetes, or the controller that made it, looks after such a role or binding.
pub fn is_managed(object: &Meta) -> bool {
    !object.owner_references.is_empty() || object.label(BOOTSTRAPPING).is_some()
}

/// Gives the Namespace and the ServiceAccount behind a user name.
pub fn of_account(user_name: &str) -> impl Iterator<Item = ObjectRef> {
    let both = service_account(user_name).map(|(namespace, name)| {
        let account =
            ObjectRef { kind: Kind::ServiceAccount, namespace: namespace.to_owned(), name: name.to_owned() };
        [ObjectRef::cluster_scoped(Kind::Namespace, namespace), account]
    });
    both.into_iter().flatten().filter(|each| !is_everyones(&each.name))
}

impl Record {
    /// Says whether it names the identities in `runs_as` and nobody else.
    pub fn is_sole_subject_of(&self, binding: &Binding) -> bool {
        !binding.subjects.is_empty()
            && binding.subjects.iter().all(|subject| match binding.account(subject) {
                Some((namespace, name)) => self.is_run_as(&User::of_account(namespace, name)),
                None if subject.kind == "Group" => {
                    self.runs_as.contains(&Writer::Group(subject.name.clone()))
                }
                None => self.runs_as.contains(&Writer::User(subject.name.clone())),
            })
    }

    pub fn protects_binding(&self, binding: &Binding) -> bool {
        self.protects && !is_managed(&binding.metadata) && self.is_sole_subject_of(binding)
    }

    /// `bindings` are all that refer to the role.
    pub fn protects_role(&self, role: &Meta, bindings: &[Binding]) -> bool {
        !is_managed(role)
            && !role.name.starts_with("system:")
            && bindings.iter().any(|each| self.protects_binding(each))
            && bindings.iter().all(|each| each.subjects.is_empty() || self.is_sole_subject_of(each))
    }

    /// Gives the Helm releases that the owner's controllers came from.
    pub fn releases<'a>(&self, controllers: &'a [Controller]) -> Vec<&'a Release> {
        let own = controllers.iter().filter(|each| self.standing(each) == Standing::Owner);
        let mut releases: Vec<_> = own.filter_map(|each| each.provenance.release.as_ref()).collect();
        // Anything else would make the policy invalid, and Helm writes no such annotations.
        releases.retain(|each| syntax::is_dns_label(&each.namespace) && syntax::is_label_value(&each.name));
        releases.sort();
        releases.dedup();
        releases
    }
}
