//! The two objects that self-managed certificates live in: the Secret and the registration.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    api::{GetParams, Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};

use super::{
    Pair,
    authority::Identity,
    pem::{self, Certificate},
};
use crate::{
    client::{Api, FIELD_MANAGER},
    object::{Object, ObjectRef},
};

fn decode(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap_or_default()
}

/// The stored format: `ca.crt`, `tls.crt` and `tls.key`, all PEM.
pub struct Secret<'a> {
    name: &'a ObjectRef,
    stored: Value,
}

impl<'a> Secret<'a> {
    pub async fn read(api: &Api, name: &'a ObjectRef) -> Result<Self> {
        loop {
            if let Some(stored) = api.get(name).await.with_context(|| api.reading(name))? {
                return Ok(Self { name, stored });
            }
            api.ensure_exists(name).await.with_context(|| format!("cannot create {name}"))?;
        }
    }

    /// `None` if it is empty or damaged.
    pub fn identity(&self) -> Option<Identity> {
        let [authorities, chain, key_pem] =
            ["ca.crt", "tls.crt", "tls.key"].map(|key| decode(&self.stored["data"][key]));
        let pair = Pair::new(pem::certificates(&chain).ok()?, &key_pem).ok()?;
        Some(Identity { authorities: pem::certificates(&authorities).ok()?, pair, key_pem })
    }

    /// Does nothing if another replica has written since the read. Returns whether it wrote.
    pub async fn replace(&self, api: &Api, identity: &Identity) -> Result<bool> {
        let data = json!({
            "ca.crt": pem::encode_base64(&identity.authorities),
            "tls.crt": pem::encode_base64(identity.pair.chain()),
            "tls.key": BASE64_STANDARD.encode(&identity.key_pem),
        });
        let version = self.stored["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        let written = api.swap(self.name, version, json!({"data": data})).await;
        written.with_context(|| format!("cannot write {}", self.name))
    }
}

pub fn registrations() -> Request {
    Request::new("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations")
}

/// Holds null while there is none.
pub struct Registered<'a> {
    name: &'a str,
    stored: Value,
}

impl<'a> Registered<'a> {
    pub async fn read(api: &Api, name: &'a str) -> Result<Self> {
        let stored = api.find(registrations().get(name, &GetParams::default())?).await;
        Ok(Self {
            name,
            stored: stored
                .with_context(|| format!("cannot read the registration {name}"))?
                .unwrap_or_default(),
        })
    }

    fn clients(&self) -> impl Iterator<Item = &Value> {
        self.stored["webhooks"].as_array().into_iter().flatten().map(|webhook| &webhook["clientConfig"])
    }

    /// The names that the API server will ask for.
    pub fn hosts(&self) -> BTreeSet<String> {
        let host = |client: &Value| {
            if let Some(url) = client["url"].as_str() {
                return Some(url.parse::<hyper::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned());
            }
            Some(format!(
                "{}.{}.svc",
                client["service"]["name"].as_str()?,
                client["service"]["namespace"].as_str()?
            ))
        };
        self.clients().filter_map(host).filter(|host| super::is_host(host)).collect()
    }

    pub fn authorities(&self) -> Vec<Certificate> {
        self.clients()
            .flat_map(|client| pem::certificates(&decode(&client["caBundle"])).unwrap_or_default())
            .collect()
    }

    /// Sets `caBundle` and nothing else, unless the registration has changed since the read.
    pub async fn publish(&self, api: &Api, authorities: &[Certificate]) -> Result<()> {
        let bundle = pem::encode_base64(authorities);
        let stale = self.clients().enumerate().filter(|(_, client)| client["caBundle"] != bundle);
        let add = |(at, _)| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": bundle});
        let mut operations: Vec<_> = stale.map(add).collect();
        if operations.is_empty() {
            return Ok(());
        }
        // Not a `test`: this way a lost race is a 409, which tells it from a real fault.
        let version = &self.stored["metadata"]["resourceVersion"];
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let patch = Patch::<()>::Json(serde_json::from_value(operations.into())?);
        let written = api.send::<Object>(registrations().patch(self.name, &params, &patch)?).await;
        written.with_context(|| format!("cannot set the caBundle of {}", self.name))?;
        tracing::info!(registration = self.name, "set the caBundle");
        Ok(())
    }
}
