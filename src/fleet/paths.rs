//! The paths that name tenants. A tenant can read its own, so each ends in a token that says nothing of another's.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use aws_lc_rs::{constant_time, hmac, rand};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    client::{Api, Collection, watch::Event},
    object::{Object, ObjectRef},
    tasks::Tasks,
};

/// The stored format: 32 random bytes under this key.
const FIELD: &str = "paths.key";
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);
const SHORTEST_REST: Duration = Duration::from_millis(200);

type Key = [u8; 32];

/// The key that the replicas share, and the one before it, which registrations may still use.
#[derive(Clone, Copy, Default)]
pub struct Keys {
    present: Option<Key>,
    previous: Option<Key>,
}

fn token(key: &Key, tenant: &str) -> String {
    hex::encode(&hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), tenant.as_bytes()).as_ref()[..16])
}

impl Keys {
    pub fn is_loaded(&self) -> bool {
        self.present.is_some()
    }

    pub fn path(&self, tenant: &str) -> Option<String> {
        Some(format!("{tenant}/{}", token(&self.present?, tenant)))
    }

    /// The tenant that the path names, if its token is true.
    pub fn tenant<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (tenant, given) = path.rsplit_once('/')?;
        let is_true = |key: &Key| {
            constant_time::verify_slices_are_equal(token(key, tenant).as_bytes(), given.as_bytes()).is_ok()
        };
        self.present.iter().chain(&self.previous).any(is_true).then_some(tenant)
    }
}

pub fn start(api: &Api, secret: ObjectRef, tasks: &mut Tasks) -> watch::Receiver<Keys> {
    let (keys, receiver) = watch::channel(Keys::default());
    let changed = Arc::new(Notify::new());
    let waker = Arc::clone(&changed);
    let wake = move |event| {
        if !matches!(event, Event::Alive | Event::Interrupted(_)) {
            waker.notify_one();
        }
    };
    let watch = api.watch(Collection::of(secret.kind, &secret.namespace).named(&secret.name));
    tasks.spawn("path key watch", watch.run(|_: Object| (), |()| true, wake));
    tasks.spawn("path key", keep(api.clone(), secret, keys, changed));
    receiver
}

async fn keep(api: Api, secret: ObjectRef, keys: watch::Sender<Keys>, changed: Arc<Notify>) -> Infallible {
    loop {
        let known = keys.borrow().present;
        match agree(&api, &secret, known).await {
            Ok(key) => {
                if known != Some(key) {
                    keys.send_replace(Keys { present: Some(key), previous: known });
                }
                sleep(SHORTEST_REST).await;
                changed.notified().await;
            }
            Err(error) => {
                tracing::warn!(cause = format!("{error:#}"), "cannot keep the key behind the tenants' paths");
                sleep(AFTER_AN_ERROR).await;
            }
        }
    }
}

/// The stored key. One that is lost is put back if this replica knows it, and otherwise made anew.
async fn agree(api: &Api, secret: &ObjectRef, known: Option<Key>) -> Result<Key> {
    loop {
        let Some(Secret { metadata, data, .. }) = api.get(secret).await? else {
            api.ensure_exists(secret).await?;
            continue;
        };
        if let Some(stored) = data.and_then(|mut data| data.remove(FIELD)?.0.try_into().ok()) {
            return Ok(stored);
        }
        let key =
            known.map_or_else(|| rand::generate(&rand::SystemRandom::new()).map(rand::Random::expose), Ok)?;
        let change = json!({"data": {FIELD: ByteString(key.to_vec())}});
        if api.swap(secret, &metadata.resource_version.unwrap_or_default(), change).await? {
            tracing::info!(is_new = known.is_none(), "stored the key behind the tenants' paths");
        }
    }
}
