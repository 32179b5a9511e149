//! The user who makes a request.

use serde::Deserialize;

use super::null_as_default;

pub const API_SERVER: &str = "system:apiserver";
pub const SERVICE_ACCOUNTS: &str = "system:serviceaccounts";
pub const KUBELETS: &str = "system:nodes";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(rename = "username", deserialize_with = "null_as_default")]
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub groups: Vec<String>,
}

impl User {
    pub fn is_kubelet(&self) -> bool {
        self.name.starts_with("system:node:") || self.groups.iter().any(|group| group == KUBELETS)
    }

    /// The user of a service account. It has its namespace's group, but not the groups that all service accounts
    /// have.
    pub fn of_account(namespace: &str, name: &str) -> Self {
        let groups = vec![format!("{SERVICE_ACCOUNTS}:{namespace}")];
        Self { name: format!("system:serviceaccount:{namespace}:{name}"), groups }
    }

    /// The service account's namespace and name, if this user is one.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        service_account(&self.name)
    }
}

/// Gives the namespace and name of the service account with that user name.
pub fn service_account(user_name: &str) -> Option<(&str, &str)> {
    user_name.strip_prefix("system:serviceaccount:")?.split_once(':')
}
