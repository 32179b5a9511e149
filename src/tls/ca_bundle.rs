//! Sets `caBundle`, and nothing else, in a registration that someone else has applied.

use std::time::Duration;

use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::{Trust, bundle, pem};
use crate::{
    k8s::{client::Api, object::ObjectRef},
    runtime::{
        Action, Cached, Condition, Content, Context, Halt, Outcome, Overwrite, Reconciler, Runner,
        StoredRegistration, Tasks,
    },
};

/// An unknown CA is left in the bundle for this long, as another replica may have only just issued it.
const KEEP_UNKNOWN_FOR: Duration = Duration::from_secs(10);

pub struct CaBundleReconciler {
    pub api: Api,
    pub object: ObjectRef,
    pub stored: Cached<StoredRegistration>,
    pub trust: watch::Receiver<Trust>,
    pub unknown_since: Option<Instant>,
}

impl CaBundleReconciler {
    /// Any replica may write, as all get their CAs from the same Secret.
    pub fn start(self, condition: Condition, tasks: &mut Tasks) {
        tasks.spawn(
            "caBundle",
            Runner::reporting(condition).on(self.stored.clone()).on(self.trust.clone()).run(self),
        );
    }
}

impl Reconciler for CaBundleReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let Trust::Authorities(own) = self.trust.borrow().clone() else {
            return Err(Halt::Unknown(Action::AwaitChange));
        };
        let stored = self.stored.borrow().fresh()?.cloned().unwrap_or_default();
        let bundle = Some(pem::encode(&own));
        let version = stored.metadata.resource_version.as_str();
        let webhooks = &stored.spec.outlines;
        let clients = webhooks.iter().map(|webhook| &webhook.client_config).enumerate();
        let stale: Vec<_> = clients.filter(|(_, client)| client.ca_bundle != bundle).collect();
        if stale.is_empty() {
            context.contest.mark_in_sync(Content::of(version));
            self.unknown_since = None;
            return Ok(Action::AwaitChange);
        }
        let lacks_own = stale
            .iter()
            .any(|(_, client)| own.first().is_some_and(|newest| !bundle::of(client).contains(newest)));
        let since = *self.unknown_since.get_or_insert_with(Instant::now);
        if !lacks_own && let Some(rest) = KEEP_UNKNOWN_FOR.checked_sub(since.elapsed()) {
            return Ok(Action::Requeue(rest));
        }
        let is_urgent = stale.iter().any(|(_, client)| client.ca_bundle.is_none());
        let fields: Vec<_> = stale
            .iter()
            .map(|(at, _)| (format!("/webhooks/{at}/clientConfig/caBundle"), json!(bundle)))
            .collect();
        let overwrite =
            Overwrite { is_urgent, ..Overwrite::of(&self.api, &self.object, Content::of(version)) };
        if context.overwrite(overwrite, self.api.swap_fields(&self.object, version, fields)).await? {
            tracing::info!(registration = self.object.name, "set the caBundle");
        }
        Ok(Action::AwaitChange)
    }
}
