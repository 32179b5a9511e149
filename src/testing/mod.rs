//! Builders and assertions for the unit tests.

pub mod memory_api;
pub mod router;

use std::{cell::OnceCell, sync::Arc};

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{
    config::{self, Profile, Record},
    k8s::object::{Kind, Lease, Meta, Object, User, Workload},
    rules::{
        Change, Controller, Reason, Request, Verdict,
        decision::{self, Facts, Learnt},
        inventory::{Inventory, Observed},
    },
    webhook::review::write::{CustomKind, Target, request_from_values},
};

pub const IMAGE: &str = "example.com/node-readiness-controller:v1";

/// A test that fails shows the seed. `PROPTEST_RNG_SEED` gives another.
pub fn seeded() -> Config {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().expect("a seed is a number"));
    println!("PROPTEST_RNG_SEED={seed}");
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

pub fn profile() -> Profile {
    config::parse(config::BUILT_IN.as_bytes()).unwrap().remove(0)
}

/// The guarded CRD at `resourceVersion` 7. Annotations are given without their prefix.
pub fn crd(owner: &str, annotations: &[(&str, &str)]) -> Value {
    let annotations: serde_json::Map<_, _> = annotations
        .iter()
        .map(|(key, value)| (format!("node-readiness-guard/{key}"), json!(value)))
        .collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "nodereadinessrules.readiness.node.x-k8s.io",
            "resourceVersion": "7",
            "labels": {"app.kubernetes.io/managed-by": owner},
            "annotations": annotations,
        },
        "spec": {"scope": "Cluster", "versions": [{"name": "v1alpha1", "served": true, "storage": true}]},
    })
}

pub fn deployment(namespace: &str, owner: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "nrc", "namespace": namespace, "labels": {"app.kubernetes.io/managed-by": owner}},
        "spec": {"template": {"spec": {"containers": [{"image": IMAGE}]}}},
    })
}

pub fn pod(namespace: &str) -> Value {
    json!({
        "kind": "Pod",
        "metadata": {"name": "nrc", "namespace": namespace},
        "spec": {"containers": [{"image": IMAGE}]},
    })
}

pub const RULE: &str = "NodeReadinessRule";

/// A rule that manages the taint `readiness.k8s.io/KEY` on every Node.
pub fn rule(name: &str, key: &str) -> Value {
    let taint = json!({"key": format!("readiness.k8s.io/{key}"), "effect": "NoSchedule"});
    json!({"kind": RULE, "metadata": {"name": name, "uid": format!("uid-of-{name}")}, "spec": {"taint": taint}})
}

pub const LEASE: &str = "ba65f13e.readiness.node.x-k8s.io";
pub const LEASE_SECONDS: u32 = 15;

/// A held Lease. The times are seconds on its holder's clock.
pub fn lease(namespace: &str, acquired: i64, renewed: i64) -> Lease {
    let mut lease = Lease {
        name: LEASE.to_owned(),
        namespace: namespace.to_owned(),
        created: None,
        spec: serde_json::from_str("{}").unwrap(),
    };
    lease.spec.holder_identity = format!("pod-in-{namespace}");
    lease.spec.lease_duration_seconds = LEASE_SECONDS;
    lease.spec.acquire_time = jiff::Timestamp::from_second(acquired).ok();
    lease.spec.renew_time = jiff::Timestamp::from_second(renewed).ok();
    lease
}

pub fn meta(object: &Value) -> Meta {
    serde_json::from_value(object["metadata"].clone()).unwrap()
}

pub fn record(crd: &Value) -> Record {
    Record::read(&profile(), Some(&meta(crd)))
}

fn kind(object: &Value) -> Kind {
    serde_json::from_value(object["kind"].clone()).unwrap()
}

pub fn workload(object: &Value) -> Workload {
    Workload::new(kind(object), serde_json::from_value(object.clone()).unwrap())
}

pub fn controller(object: &Value) -> Controller {
    Controller::of(&profile(), &workload(object))
}

pub fn user(name: &str) -> User {
    User { name: name.to_owned(), groups: vec![] }
}

#[expect(clippy::needless_pass_by_value, reason = "tests build the change in place")]
pub fn request(by: &str, change: Change<Value>) -> Request {
    request_from_values(target(change.latest()), user(by), &change).unwrap()
}

pub fn target(object: &Value) -> Target<'static> {
    if object["kind"] != RULE {
        return kind(object).into();
    }
    let custom = CustomKind { crd: profile().crd, name: RULE.to_owned() };
    Target { custom: Some(custom), ..Kind::CustomResource.into() }
}

/// A cluster as the rules see it.
#[derive(Clone)]
pub struct Scene {
    profile: Profile,
    record: Record,
    observed: Observed,
    inventory: OnceCell<Inventory>,
    pub leaders: Vec<Lease>,
    pub learnt: Learnt,
}

impl Scene {
    pub fn new(crd: &Value) -> Self {
        Self {
            profile: profile(),
            record: record(crd),
            observed: Observed::default(),
            inventory: OnceCell::new(),
            leaders: vec![],
            learnt: Learnt::default(),
        }
    }

    /// With that CRD's record in the configuration.
    pub fn declaring(crd: &Value) -> Self {
        let mut scene = Self::new(crd);
        scene.profile.owner = Some(scene.record.clone().into());
        scene
    }

    pub fn observing(mut self, change: impl FnOnce(&mut Observed)) -> Self {
        change(&mut self.observed);
        Self { inventory: OnceCell::new(), ..self }
    }

    pub fn running(self, workload: &Value) -> Self {
        self.observing(|observed| observed.controllers.push(controller(workload)))
    }

    pub fn with_rule(self, rule: &Value) -> Self {
        let rule: Object<Value> = serde_json::from_value(rule.clone()).unwrap();
        self.observing(|observed| observed.rules.push(Arc::new(rule.into())))
    }

    pub fn facts(&self) -> Facts<'_> {
        let inventory = self.inventory.get_or_init(|| {
            Inventory::new(
                Arc::new(self.profile.clone()),
                Arc::new(self.record.clone()),
                self.observed.clone(),
            )
        });
        Facts::new(inventory, &self.leaders).remembering(&self.learnt)
    }

    pub fn decide(&self, request: &Request) -> Verdict {
        decision::decide_at_once(self.facts(), request)
    }

    pub fn judge(&self, user: &str, change: Change<Value>) -> Verdict {
        self.decide(&request(user, change))
    }
}

impl Verdict {
    #[track_caller]
    pub fn assert_denied(&self, reason: Reason, words: &str) {
        let denial = self.denial().unwrap_or_else(|| panic!("expected {reason:?}, got {self:?}"));
        assert!(denial.reason == reason && denial.explanation.contains(words), "{denial}");
    }

    #[track_caller]
    pub fn assert_warns(&self, words: &str) {
        assert!(matches!(self, Self::Allow { warnings } if warnings.concat().contains(words)), "{self:?}");
    }
}
