//! Which Secrets are tenants, and what each asks for.

use anyhow::{Context, Result, anyhow};

use crate::{
    client::{self, Api, ApiError, Collection},
    object::{Kind, Secret},
    policy::Mode,
    text::{clipped, fingerprint},
};

const MODE: &str = "node-readiness-guard/mode";

#[derive(Clone)]
pub struct Selection {
    pub selector: String,
    pub kubeconfig_key: String,
    pub name_suffix: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
}

/// Not `Debug`: it holds credentials.
#[derive(PartialEq, Eq)]
pub struct TenantSecret {
    /// `NAMESPACE/NAME`
    pub name: String,
    key: String,
    kubeconfig: Option<Vec<u8>>,
    mode: Option<String>,
}

/// What a Secret's annotation asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestedMode {
    None,
    Mode(Mode),
    Off,
}

impl Selection {
    /// Each with its namespace, which is empty for all.
    pub fn collections(&self) -> Vec<(String, Collection)> {
        let namespaces =
            if self.namespaces.is_empty() { vec![String::new()] } else { self.namespaces.clone() };
        let secrets = |namespace: String| {
            (namespace.clone(), Collection::of(Kind::Secret, &namespace).labelled(&self.selector))
        };
        namespaces.into_iter().map(secrets).collect()
    }

    pub fn read(&self, Secret { metadata, mut data }: Secret) -> Option<TenantSecret> {
        metadata.name.ends_with(&self.name_suffix).then(|| TenantSecret {
            name: format!("{}/{}", metadata.namespace, metadata.name),
            key: self.kubeconfig_key.clone(),
            kubeconfig: data.remove(&self.kubeconfig_key).map(|bytes| bytes.0),
            mode: metadata.annotation(MODE).map(|mode| clipped(mode.trim()).into_owned()),
        })
    }

    pub async fn list(&self, api: &Api) -> Result<Vec<TenantSecret>, ApiError> {
        let mut all = Vec::new();
        for (_, secrets) in self.collections() {
            all.extend(api.list(&secrets, |secret| self.read(secret)).await?);
        }
        Ok(all)
    }

    /// Shards that share a namespace each elect a writer of their own.
    pub fn shard(&self) -> String {
        let parts = [&self.selector, &self.name_suffix, &self.namespaces.join(",")];
        format!("fleet-{}", &fingerprint(parts.map(String::as_str).join(" ").as_bytes())[..10])
    }
}

impl TenantSecret {
    pub fn requested_mode(&self) -> Result<RequestedMode> {
        match self.mode.as_deref() {
            None => Ok(RequestedMode::None),
            Some("off") => Ok(RequestedMode::Off),
            Some(name) => name
                .parse()
                .map(RequestedMode::Mode)
                .map_err(|_| anyhow!("{MODE} is \"{name}\", and not deny, warn, audit or off")),
        }
    }

    pub async fn connect(&self) -> Result<Api> {
        let kubeconfig =
            self.kubeconfig.as_ref().with_context(|| format!("the Secret has no key \"{}\"", self.key))?;
        client::tenant::connect(kubeconfig).await.with_context(|| format!("the Secret's \"{}\"", self.key))
    }
}
