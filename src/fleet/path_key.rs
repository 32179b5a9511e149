//! Keeps the key that signs the tenants' paths in a Secret. If that is lost, a replica that knows the key puts it
//! back.

use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::paths::PathKeys;
use crate::{
    cluster::Host,
    k8s::{
        client::{Api, CALL_DEADLINE},
        object::{Object, ObjectRef, Secret},
    },
    runtime::{
        self, Action, CompareAndSwap, Content, Context, Duty, Outcome, Overwrite, Reconciler, Runner, Tasks,
    },
};

/// The Secret's key, which holds 32 random bytes.
const FIELD: &str = "paths.key";

struct PathKeyReconciler {
    api: Api,
    secret: ObjectRef,
    keys: watch::Sender<PathKeys>,
}

pub fn start(host: &Host, secret: ObjectRef, tasks: &mut Tasks) -> watch::Receiver<PathKeys> {
    let (keys, receiver) = watch::channel(PathKeys::default());
    let runner = Runner::reporting(host.conditions.of(Duty::PathKey, ""))
        .on(runtime::cache::<Object>(&host.api, &secret, tasks));
    tasks.spawn("path key", runner.run(PathKeyReconciler { api: host.api.clone(), secret, keys }));
    receiver
}

impl Reconciler for PathKeyReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let known = self.keys.borrow().present;
        let mut swap =
            CompareAndSwap::new(self.api.clone(), self.secret.clone(), Instant::now() + 2 * CALL_DEADLINE);
        let stored =
            swap.read().await?.and_then(|mut secret: Secret| secret.data.remove(FIELD)?.0.try_into().ok());
        if stored.is_some() {
            context.contest.mark_in_sync(Content::of(&swap.version));
            if known != stored {
                self.keys.send_replace(PathKeys { present: stored, previous: known });
            }
            return Ok(Action::AwaitChange);
        }
        let key = known.unwrap_or_else(crate::tls::random_key);
        // This is urgent: a replica that started meanwhile would make another key, and give every tenant a new
        // path.
        let overwrite = Overwrite {
            is_urgent: true,
            ..Overwrite::of(&self.api, &self.secret, Content::of(&swap.version))
        };
        if context
            .overwrite(overwrite, swap.write(json!({"data": {FIELD: ByteString(key.to_vec())}})))
            .await?
        {
            tracing::info!(is_new = known.is_none(), "stored the key behind the tenants' paths");
        }
        Ok(Action::Requeue(Duration::ZERO))
    }
}
