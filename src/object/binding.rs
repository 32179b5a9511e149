//! A RoleBinding or ClusterRoleBinding.

use serde::Deserialize;

use super::{Kind, Meta, ObjectRef, null_as_default};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    pub metadata: Meta,
    pub role_ref: Reference,
    #[serde(deserialize_with = "null_as_default")]
    pub subjects: Vec<Reference>,
}

/// This is a subject, or the role.
#[derive(Debug, Default, Deserialize)]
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

    /// Gives a subject's namespace and name if it is a service account. A RoleBinding may leave out its own namespace.
    pub fn account<'a>(&'a self, subject: &'a Reference) -> Option<(&'a str, &'a str)> {
        let namespace =
            if subject.namespace.is_empty() { &self.metadata.namespace } else { &subject.namespace };
        (subject.kind == Kind::ServiceAccount.name()).then_some((namespace, &subject.name))
    }
}
