//! Which Secrets are tenants, and what each asks for.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::{
    config::{Mode, RequestedMode, TenantEntry, record::PREFIX},
    k8s::{
        client::{self, Api, ApiError, Collection},
        object::{Kind, Secret},
    },
    text::{clipped, fingerprint},
};

const MODE: &str = "node-readiness-guard/mode";

#[derive(Clone)]
pub struct Selection {
    pub selector: String,
    pub kubeconfig_key: String,
    pub name_suffix: String,
    /// The namespaces to look in. Empty for all.
    pub namespaces: Vec<String>,
    pub entries: Arc<[TenantEntry]>,
}

/// A tenant's Secret. It has no `Debug`, as it holds credentials.
#[derive(PartialEq, Eq)]
pub struct TenantSecret {
    /// `NAMESPACE/NAME`
    pub name: String,
    key: String,
    kubeconfig: Option<Vec<u8>>,
    mode: Option<String>,
    /// The position of the first entry of `tenants` that matches.
    pub entry: Option<usize>,
    entrys_mode: Option<RequestedMode>,
    unknown_annotations: Vec<String>,
}

impl Selection {
    /// The collections to watch, each with its namespace. An empty namespace stands for all.
    pub fn collections(&self) -> Vec<(String, Collection)> {
        let namespaces =
            if self.namespaces.is_empty() { vec![String::new()] } else { self.namespaces.clone() };
        let secrets = |namespace: String| {
            (namespace.clone(), Collection::of(Kind::Secret, &namespace).labelled(&self.selector))
        };
        namespaces.into_iter().map(secrets).collect()
    }

    pub fn read(&self, Secret { metadata, mut data }: Secret) -> Option<TenantSecret> {
        let name = format!("{}/{}", metadata.namespace, metadata.name);
        let entry = self.entries.iter().position(|entry| entry.matches(&name, &metadata.labels));
        let unknown = metadata.annotations.keys().filter(|key| key.starts_with(PREFIX) && *key != MODE);
        metadata.name.ends_with(&self.name_suffix).then(|| TenantSecret {
            name,
            key: self.kubeconfig_key.clone(),
            kubeconfig: data.remove(&self.kubeconfig_key).map(|bytes| bytes.0),
            mode: metadata.annotation(MODE).map(|mode| clipped(mode.trim()).into_owned()),
            entry,
            entrys_mode: entry.and_then(|position| self.entries[position].mode),
            unknown_annotations: unknown.cloned().collect(),
        })
    }

    /// Says what in `tenants` applies to none of these Secrets, which is probably a mistake.
    pub fn unused_entries(&self, secrets: &[Arc<TenantSecret>]) -> Vec<String> {
        let mut unused = Vec::new();
        for (position, entry) in self.entries.iter().enumerate() {
            let matched: Vec<_> =
                secrets.iter().filter(|each| each.entry == Some(position)).map(|each| &each.name).collect();
            if entry.names.is_empty() && matched.is_empty() {
                unused.push(format!("tenants[{position}] matches no tenant"));
            }
            let missing = entry.names.iter().filter(|name| !matched.contains(name));
            unused.extend(missing.map(|name| format!("tenants[{position}] matches no tenant {name}")));
        }
        unused
    }

    pub async fn list(&self, api: &Api) -> Result<Vec<TenantSecret>, ApiError> {
        let mut all = Vec::new();
        for (_, secrets) in self.collections() {
            all.extend(api.list(&secrets, |secret| self.read(secret)).await?);
        }
        Ok(all)
    }

    /// Asks the API server whether the Secret `NAMESPACE/NAME` is a tenant. It needs only the right to list.
    pub async fn has_tenant(&self, api: &Api, tenant: &str) -> Result<bool, ApiError> {
        let (namespace, name) = tenant.split_once('/').unwrap_or_default();
        if !self.namespaces.is_empty() && !self.namespaces.iter().any(|each| each == namespace) {
            return Ok(false);
        }
        let secrets = Collection::of(Kind::Secret, namespace).labelled(&self.selector).named(name);
        Ok(!api.list(&secrets, |secret| self.read(secret)).await?.is_empty())
    }

    /// The name of this selection's election. Releases that share a namespace each elect their own leader.
    pub fn shard(&self) -> String {
        let parts = [&self.selector, &self.name_suffix, &self.namespaces.join(",")];
        format!("fleet-{}", &fingerprint(parts.map(String::as_str).join(" ").as_bytes())[..10])
    }
}

impl TenantSecret {
    /// The mode that is named for this tenant. The annotation wins over the entry, for breaking glass.
    pub fn requested_mode(&self) -> Result<Option<RequestedMode>> {
        Ok(self.mode.as_deref().map(str::parse).transpose().context(MODE)?.or(self.entrys_mode))
    }

    /// Like [`Self::requested_mode`], but `None` if the tenant is off or the annotation is invalid.
    pub fn named_mode(&self) -> Option<Mode> {
        if let Ok(Some(RequestedMode::On(mode))) = self.requested_mode() { Some(mode) } else { None }
    }

    pub fn is_off(&self) -> bool {
        matches!(self.requested_mode(), Ok(Some(RequestedMode::Off)))
    }

    pub fn warning(&self) -> Option<String> {
        let unknown = self.unknown_annotations.join(", ");
        (!unknown.is_empty()).then(|| {
            format!("the Secret's {} means nothing; the only annotation is {MODE}", clipped(&unknown))
        })
    }

    pub async fn connect(&self) -> Result<Api> {
        let kubeconfig =
            self.kubeconfig.as_ref().with_context(|| format!("the Secret has no key \"{}\"", self.key))?;
        client::tenant::connect(kubeconfig).await.with_context(|| format!("the Secret's \"{}\"", self.key))
    }
}
