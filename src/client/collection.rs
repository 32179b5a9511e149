//! Where the API server keeps the objects of one kind, and which of them are meant.

use std::fmt;

use kube::core::Request;

use crate::object::Kind;

#[derive(Debug, Clone)]
pub struct Collection {
    api_version: String,
    plural: String,
    namespace: String,
    pub(super) field_selector: Option<String>,
    pub(super) label_selector: Option<String>,
}

impl Collection {
    /// In one namespace or, given `""`, in all.
    pub fn of(kind: Kind, namespace: &str) -> Self {
        Self::new(&kind.api_version(), kind.plural(), namespace)
    }

    pub fn new(api_version: &str, plural: &str, namespace: &str) -> Self {
        let [api_version, plural, namespace] = [api_version, plural, namespace].map(str::to_owned);
        Self { api_version, plural, namespace, field_selector: None, label_selector: None }
    }

    /// RBAC can limit a list or a watch to this name.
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
