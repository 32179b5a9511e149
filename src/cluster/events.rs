//! Events on the guarded CRD, rate-limited and written off the request path.

use std::{collections::HashMap, future::pending, sync::Mutex, time::Duration};

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::ProfileCache;
use crate::{
    k8s::{
        client::{Api, Collection},
        object::Kind,
    },
    runtime::{Clock, Tasks},
    sync::lock,
};

/// Where Kubernetes keeps the Events of cluster-scoped objects.
pub const NAMESPACE: &str = "default";
const QUEUE: usize = 64;
/// The most Events in one window, for each CRD and reason. The same message is never sent twice in a window.
const PER_WINDOW: usize = 10;
const WINDOW: Duration = Duration::from_mins(1);

pub struct Events {
    queue: mpsc::Sender<Value>,
    limiter: Mutex<Limiter>,
    clock: Clock,
}

impl Events {
    pub fn start(api: Api, clock: Clock, tasks: &mut Tasks) -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        tasks.spawn("events", async move {
            while let Some(event) = queued.recv().await {
                if let Err(error) =
                    api.create::<IgnoredAny>(&Collection::of(Kind::Event, NAMESPACE), &event).await
                {
                    tracing::warn!(cause = error.to_string(), "cannot write an Event");
                }
            }
            // The engine has gone, and is about to stop this task.
            pending().await
        });
        Self { queue, limiter: Mutex::default(), clock }
    }

    pub fn warn(&self, cache: &ProfileCache, reason: &'static str, message: &str) {
        let (crd, uid) = (&cache.profile.crd, cache.index().crd().map(|crd| crd.uid.clone()));
        let topic = (uid.clone().unwrap_or_else(|| crd.clone()), reason);
        if !lock(&self.limiter).try_record(topic, message, Instant::now()) {
            return;
        }
        let now = self.clock.now();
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

#[derive(Default)]
struct Limiter(HashMap<(String, &'static str), (Instant, Vec<String>)>);

impl Limiter {
    fn try_record(&mut self, topic: (String, &'static str), message: &str, now: Instant) -> bool {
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
        let mut limiter = Limiter::default();
        let start = Instant::now();
        let mut try_record =
            |reason, message: &str, now| limiter.try_record((String::new(), reason), message, now);
        assert_eq!((0..50).filter(|_| try_record("A", "same", start)).count(), 1);
        assert_eq!(
            (0..50).filter(|number| try_record("A", &number.to_string(), start)).count(),
            PER_WINDOW - 1
        );
        assert!(try_record("B", "same", start));
        assert!(try_record("A", "same", start + WINDOW));
    }
}
