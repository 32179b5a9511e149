//! Who is asking.

use serde::Deserialize;

use super::null_as_default;

pub const API_SERVER: &str = "system:apiserver";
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

    /// Its namespace and name.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        self.name.strip_prefix("system:serviceaccount:")?.split_once(':')
    }
}
