//! The objects of one kind, narrowed by namespace, name or label. This is what a list or a watch asks for.

use std::fmt;

use kube::core::Request;

use crate::k8s::object::{Kind, Release};

#[derive(Debug, Clone)]
pub struct Collection {
    api_version: String,
    plural: String,
    namespace: String,
    pub(super) field_selector: Option<String>,
    pub(super) label_selector: Option<String>,
    pub(super) is_metadata_only: bool,
}

/// A kind that the API server serves, as its discovery describes it.
pub struct ServedKind {
    pub name: String,
    pub group: String,
    pub api_version: String,
    pub plural: String,
    pub is_namespaced: bool,
}

impl ServedKind {
    pub fn collection(&self, namespace: &str) -> Collection {
        Collection::new(&self.api_version, &self.plural, namespace)
    }
}

impl Collection {
    /// All objects of the kind in one namespace, or in every namespace if that is empty.
    pub fn of(kind: Kind, namespace: &str) -> Self {
        Self::new(&kind.api_version(), kind.plural(), namespace)
    }

    pub fn new(api_version: &str, plural: &str, namespace: &str) -> Self {
        let [api_version, plural, namespace] = [api_version, plural, namespace].map(str::to_owned);
        Self {
            api_version,
            plural,
            namespace,
            field_selector: None,
            label_selector: None,
            is_metadata_only: false,
        }
    }

    /// The Secrets in which Helm keeps a release, one for each revision.
    pub fn revisions_of(Release { name, namespace }: &Release) -> Self {
        Self::of(Kind::Secret, namespace).labelled(&format!("owner=helm,name={name}"))
    }

    /// Asks the API server to send only each object's metadata.
    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// Narrows it to one name. RBAC can then limit the list or watch to that name.
    pub fn named(self, name: &str) -> Self {
        Self { field_selector: Some(format!("metadata.name={name}")), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { label_selector: Some(selector.to_owned()), ..self }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    pub(super) fn requests(&self) -> Request {
        let Self { api_version, plural, namespace, .. } = self;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        Request::new(format!("/{root}/{api_version}/{scope}{plural}"))
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.plural)?;
        if let Some(selector) = &self.field_selector {
            write!(formatter, " with {selector}")?;
        }
        if !self.namespace.is_empty() {
            write!(formatter, " in namespace {}", self.namespace)?;
        }
        Ok(())
    }
}
