//! A RoleBinding or ClusterRoleBinding.

use serde::Deserialize;

use super::{Kind, Meta, ObjectRef, User, null_as_default};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    pub metadata: Meta,
    pub role_ref: Reference,
    #[serde(deserialize_with = "null_as_default")]
    pub subjects: Vec<Reference>,
}

/// One of a binding's subjects, or its role.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,
}

impl Binding {
    pub fn role(&self) -> ObjectRef {
        let role = ObjectRef::cluster_scoped(Kind::ClusterRole, &self.role_ref.name);
        if self.role_ref.kind == Kind::Role.name() {
            ObjectRef { kind: Kind::Role, namespace: self.metadata.namespace.clone(), ..role }
        } else {
            role
        }
    }

    /// The user that a request from this subject would show.
    pub fn user(&self, subject: &Reference) -> User {
        match self.account(subject) {
            Some((namespace, name)) => User::of_account(namespace, name),
            None if subject.kind == "Group" => User { groups: vec![subject.name.clone()], ..User::default() },
            None => User { name: subject.name.clone(), ..User::default() },
        }
    }

    /// The namespace and name of each service account that it binds.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.subjects.iter().filter_map(|subject| self.account(subject))
    }

    /// Gives a subject's namespace and name if it is a service account. A RoleBinding may leave out its own namespace.
    pub fn account<'a>(&'a self, subject: &'a Reference) -> Option<(&'a str, &'a str)> {
        let namespace =
            if subject.namespace.is_empty() { &self.metadata.namespace } else { &subject.namespace };
        (subject.kind == Kind::ServiceAccount.name()).then_some((namespace, &subject.name))
    }
}
