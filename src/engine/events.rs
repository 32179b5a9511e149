//! Events on the guarded CRD, rate-limited and written off the request path.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::{api::PostParams, core::Request};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::ProfileCache;
use crate::client::{Api, ApiError};
use crate::sync::lock;

/// Where Kubernetes keeps the Events of cluster-scoped objects.
const EVENTS: &str = "/api/v1/namespaces/default/events";
const QUEUE: usize = 64;
/// For each CRD and reason: this many Events in a window, and none of them twice.
const PER_WINDOW: usize = 10;
const WINDOW: Duration = Duration::from_mins(1);

pub struct Events {
    queue: mpsc::Sender<Value>,
    limiter: Mutex<Limiter>,
}

impl Events {
    pub fn start(api: Api) -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some(event) = queued.recv().await {
                if let Err(error) = write(&api, &event).await {
                    tracing::warn!(cause = error.to_string(), "cannot write an Event");
                }
            }
        });
        Self { queue, limiter: Mutex::default() }
    }

    pub fn warn(&self, cache: &ProfileCache, reason: &'static str, message: &str) {
        let (crd, uid) = (&cache.profile.crd, cache.crd_uid());
        if !lock(&self.limiter).admits(
            (uid.clone().unwrap_or_else(|| crd.clone()), reason),
            message,
            Instant::now(),
        ) {
            return;
        }
        let now = Timestamp::now();
        drop(self.queue.try_send(json!({
            "metadata": {"generateName": "node-readiness-guard-"},
            // `kubectl describe` finds Events by the uid.
            "involvedObject": {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "name": crd, "uid": uid},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "node-readiness-guard"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        })));
    }
}

async fn write(api: &Api, event: &Value) -> Result<IgnoredAny, ApiError> {
    api.send(Request::new(EVENTS).create(&PostParams::default(), serde_json::to_vec(event)?)?).await
}

#[derive(Default)]
struct Limiter(HashMap<(String, &'static str), (Instant, Vec<String>)>);

impl Limiter {
    fn admits(&mut self, topic: (String, &'static str), message: &str, now: Instant) -> bool {
        self.0.retain(|_, (opened, _)| now < *opened + WINDOW);
        let (_, sent) = self.0.entry(topic).or_insert_with(|| (now, Vec::new()));
        let admitted = sent.len() < PER_WINDOW && sent.iter().all(|earlier| earlier != message);
        if admitted {
            sent.push(message.to_owned());
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_without_hiding_other_reasons() {
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        let mut admits = |reason, message: &str, now| limiter.admits((String::new(), reason), message, now);
        assert_eq!((0..50).filter(|_| admits("A", "same", start)).count(), 1);
        assert_eq!((0..50).filter(|number| admits("A", &number.to_string(), start)).count(), PER_WINDOW - 1);
        assert!(admits("B", "same", start));
        assert!(admits("A", "same", start + WINDOW));
    }
}
