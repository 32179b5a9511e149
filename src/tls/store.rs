//! The two objects that self-managed certificates live in: the Secret and the registration.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{ValidatingWebhookConfiguration, WebhookClientConfig},
        core::v1,
    },
};
use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Pair,
    authority::Identity,
    pem::{self, Certificate},
};
use crate::{
    client::Api,
    object::{Kind, ObjectRef},
};

/// The stored format: `ca.crt`, `tls.crt` and `tls.key`, all PEM.
pub struct Secret<'a> {
    name: &'a ObjectRef,
    stored: v1::Secret,
}

impl<'a> Secret<'a> {
    pub async fn read(api: &Api, name: &'a ObjectRef) -> Result<Self> {
        loop {
            if let Some(stored) = api.get(name).await? {
                return Ok(Self { name, stored });
            }
            api.ensure_exists(name).await?;
        }
    }

    /// `None` if it is empty or damaged.
    pub fn identity(&self) -> Option<Identity> {
        let field = |key| Some(&self.stored.data.as_ref()?.get(key)?.0);
        let key_pem = field("tls.key")?.clone();
        let pair = Pair::new(pem::certificates(field("tls.crt")?).ok()?, &key_pem).ok()?;
        Some(Identity { authorities: pem::certificates(field("ca.crt")?).ok()?, pair, key_pem })
    }

    /// Does nothing if another replica has written since the read. Returns whether it wrote.
    pub async fn replace(&self, api: &Api, identity: &Identity) -> Result<bool> {
        let data = json!({
            "ca.crt": pem::encode(&identity.authorities),
            "tls.crt": pem::encode(identity.pair.chain()),
            "tls.key": ByteString(identity.key_pem.clone()),
        });
        let version = self.stored.metadata.resource_version.as_deref().unwrap_or_default();
        Ok(api.swap(self.name, version, json!({"data": data})).await?)
    }
}

/// Empty while there is none.
pub struct StoredWebhooks {
    name: ObjectRef,
    stored: ValidatingWebhookConfiguration,
}

impl StoredWebhooks {
    pub async fn read(api: &Api, name: Option<&str>) -> Result<Self> {
        let object =
            ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, name.unwrap_or_default());
        let stored = if name.is_some() { api.get(&object).await? } else { None };
        Ok(Self { stored: stored.unwrap_or_default(), name: object })
    }

    fn clients(&self) -> impl Iterator<Item = &WebhookClientConfig> {
        self.stored.webhooks.iter().flatten().map(|webhook| &webhook.client_config)
    }

    /// The names that the API server will ask for.
    pub fn hosts(&self) -> BTreeSet<String> {
        let host = |client: &WebhookClientConfig| match (&client.url, &client.service) {
            (Some(url), _) => super::host(url.parse::<hyper::Uri>().ok()?.host()?.trim_matches(['[', ']'])),
            (None, service) => {
                super::host(&service.as_ref().map(|it| format!("{}.{}.svc", it.name, it.namespace))?)
            }
        };
        self.clients().filter_map(host).collect()
    }

    pub fn authorities(&self) -> Vec<Certificate> {
        let bundles = self.clients().filter_map(|client| client.ca_bundle.as_ref());
        bundles.flat_map(|bundle| pem::certificates(&bundle.0).unwrap_or_default()).collect()
    }

    /// True too while it has no webhooks.
    pub fn trusts(&self, authority: &Certificate) -> bool {
        self.clients().next().is_none() || self.authorities().contains(authority)
    }

    /// Sets `caBundle` and nothing else, unless the registration has changed since the read.
    pub async fn publish(&self, api: &Api, authorities: &[Certificate]) -> Result<()> {
        let bundle = Some(pem::encode(authorities));
        let stale = self.clients().enumerate().filter(|(_, client)| client.ca_bundle != bundle);
        let add = |(at, _)| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": bundle});
        let mut operations: Vec<_> = stale.map(add).collect();
        if operations.is_empty() {
            return Ok(());
        }
        // Not a `test`: this way a lost race is a 409, which tells it from a real fault.
        let version = &self.stored.metadata.resource_version;
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        api.patch::<IgnoredAny>(&self.name, &Patch::Json(serde_json::from_value(operations.into())?)).await?;
        tracing::info!(registration = self.name.name, "set the caBundle");
        Ok(())
    }
}
