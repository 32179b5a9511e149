//! An engine against the in-memory API, with time paused.

mod fence;
mod installations;
mod lifecycle;
mod memory;
mod reconcilers;
mod rules;
mod simulation;
mod stored;
mod watches;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::*;
use crate::{
    config::{Exemptions, Mode},
    k8s::client::Api,
    rules::{Change, Reason, Verdict},
    runtime::{Clock, Tasks},
    testing::{crd, deployment, memory_api::MemoryApi, profile, target, user},
    webhook::{
        registration::FailurePolicy,
        review::{Review, write::request_from_values},
    },
};

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

fn namespace(name: &str) -> Value {
    json!({"kind": "Namespace", "metadata": {"name": name}})
}

fn named(mut object: Value, name: &str) -> Value {
    object["metadata"]["name"] = json!(name);
    object
}

/// With the namespaces `a`, `b` and `c`.
fn cluster(objects: &[Value]) -> MemoryApi {
    let api = MemoryApi::default();
    ["a", "b", "c"].map(namespace).iter().chain(objects).for_each(|object| api.put(object));
    api
}

fn settings() -> Settings {
    Settings {
        profiles: vec![profile().into()],
        exemptions: Exemptions::default(),
        mode: Mode::Deny,
        failure_policy: FailurePolicy::Fail,
        registration: None,
    }
}

fn configured(config: &str) -> Settings {
    let profiles = crate::config::parse(config.as_bytes()).unwrap().into_iter().map(Arc::new).collect();
    Settings { profiles, ..settings() }
}

async fn start_with(memory: &MemoryApi, settings: Settings) -> Engine {
    let engine = launch(memory, settings);
    pass(1).await;
    engine
}

fn launch(memory: &MemoryApi, settings: Settings) -> Engine {
    launch_from(memory, memory, settings)
}

/// The replicas keep their state in `home`.
fn launch_from(home: &MemoryApi, memory: &MemoryApi, settings: Settings) -> Engine {
    let [home, api] = [home, memory].map(|each| Api::new(each.client(), "memory".to_owned()));
    let mut tasks = Tasks::default();
    let host = Host::new(home, "guard".to_owned(), "guard", Clock::simulated(memory.now()), &mut tasks);
    let mut engine = Engine::start(api, host, settings);
    engine.tasks.spawn("host", async move {
        let _stops_with_the_engine = tasks;
        std::future::pending().await
    });
    engine
}

async fn start(memory: &MemoryApi) -> Engine {
    start_with(memory, settings()).await
}

fn events(api: &MemoryApi, reason: &str) -> usize {
    api.all("events").iter().filter(|event| event["reason"] == reason).count()
}

impl Engine {
    async fn ask(&self, by: &str, change: Change<Value>, dry_run: bool) -> Result<Verdict, String> {
        let request = Some(
            request_from_values(target(change.latest()), user(by), &change)
                .expect("the fixture is malformed"),
        );
        let review = Review {
            uid: "1".to_owned(),
            operation: "CREATE".to_owned(),
            dry_run,
            is_reachability_probe: false,
            request,
        };
        let judged = self.review(&review, Instant::now() + Duration::from_secs(8)).await;
        judged.map(|judgement| judgement.verdict).map_err(|error| error.to_string())
    }

    async fn create(&self, object: &Value) -> Result<Verdict, String> {
        self.ask("tenant", Change::Create(object.clone()), false).await
    }

    async fn admits(&self, object: &Value) {
        assert_eq!(self.create(object).await.unwrap().denial(), None);
    }

    fn installed(&self) -> usize {
        self.caches()[0].inventory().controllers.len()
    }

    fn failure(&self, duty: Duty) -> Option<String> {
        let condition =
            self.conditions().remove(&duty).or_else(|| self.cluster.host.conditions.by_duty().remove(&duty));
        condition.flatten().map(|failure| failure.cause)
    }
}
