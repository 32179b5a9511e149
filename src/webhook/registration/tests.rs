//! Generated requests, each of which is given both to the rules and to the registration's CEL.
//!
//! 1. What the guard refuses is sent to it.
//! 2. What fails closed because of the inventory is refused by the guard. And a refused deletion fails closed.
//! 3. No request is sent twice, and no condition ends in an error. The [`Router`] checks that.

#[path = "../../../tests/harness/generated.rs"]
mod generated;

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use self::generated::{Verb, Write};
use super::*;
use crate::{
    config::{self, Declaration, Profile, Record},
    k8s::object::{Binding, Kind, Object, User, service_account},
    rules::{
        Controller, Denial, NamespaceState, Reason,
        decision::{self, Facts},
        fence::Gate,
        inventory::{
            Inventory, Observed,
            bindings::{BindingDigest, Bindings},
        },
    },
    testing::{
        meta,
        router::{Router, is_evaluated},
        seeded, workload,
    },
    webhook::review,
};

const CLUSTERS: u32 = 24;
const WRITES_IN_EACH: usize = 400;

struct Cluster {
    stored: Vec<Value>,
    inventories: Vec<Inventory>,
    settled_gates: BTreeSet<Gate>,
}

fn profiles(owner: Option<&Value>, has_widgets: bool) -> Vec<Profile> {
    let mut config: Value = serde_saphyr::from_str(config::BUILT_IN).unwrap();
    config["profiles"][0]["owner"] = json!(owner);
    config["profiles"].as_array_mut().unwrap().extend(has_widgets.then(generated::widgets_profile));
    config::parse(config.to_string().as_bytes()).unwrap()
}

impl Cluster {
    fn generate(rng: &mut Rng) -> Self {
        let is_usual = rng.u8(..3) == 0;
        let owner = generated::owner(rng, is_usual);
        let is_declared = rng.u8(..4) > 0;
        let profiles = profiles(is_declared.then_some(&owner), rng.bool());

        let mut record = Record::clone(&Declaration::deserialize(&owner).unwrap().record);
        if !is_declared && rng.bool() {
            record = Record { writers: BTreeSet::new(), protects: false, ..record };
        }
        let mut crd = generated::guarded_crd();
        for (map, key, value) in record.entries(&profiles[0], &meta(&crd)) {
            json_patch::merge(&mut crd, &json!({"metadata": {map: {key: value}}}));
        }

        let mut stored = generated::population(rng);
        stored.extend([crd.clone(), api_service(rng)]);
        for (number, object) in stored.iter_mut().enumerate() {
            object["metadata"]["uid"] = json!(number.to_string());
        }
        let mut inventory_of = |profile: Profile| {
            let record = profile.record(Some(&meta(&crd)));
            let observed = observe(rng, &profile, &record, &stored);
            Inventory::new(Arc::new(profile), record, observed)
        };
        let inventories: Vec<_> = profiles.into_iter().map(&mut inventory_of).collect();
        let settled_gates = if rng.bool() { Gate::all(&inventories[0].profile) } else { BTreeSet::new() };
        Self { stored, inventories, settled_gates }
    }

    fn kept(&self) -> Value {
        registration(
            self.inventories.iter().map(|each| GuardedProfile::kept(each, &self.settled_gates)).collect(),
        )
    }

    fn printed(&self) -> Value {
        registration(self.inventories.iter().map(|each| GuardedProfile::printed(&each.profile)).collect())
    }

    fn denial(&self, request: &Value) -> Option<Denial> {
        let body =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let request = review::parse(body.to_string().as_bytes()).unwrap().request?;
        let mut verdicts =
            self.inventories.iter().map(|it| decision::decide_at_once(Facts::new(it, &[]), &request));
        verdicts.find_map(|verdict| verdict.denial().cloned())
    }
}

/// A real API server would try to call the Service, so the end-to-end sample has no APIService.
fn api_service(rng: &mut Rng) -> Value {
    let group = if rng.bool() { "readiness.node.x-k8s.io" } else { "example.org" };
    let metadata = generated::metadata(rng, &format!("v1.{group}"), None);
    let mut object =
        json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata});
    let service = rng.bool().then(|| json!({"namespace": "a", "name": "api"}));
    json_patch::merge(&mut object, &json!({"spec": {"group": group, "version": "v1", "service": service}}));
    object
}

/// What a guard's watches would show of these objects.
fn observe(rng: &mut Rng, profile: &Profile, record: &Record, stored: &[Value]) -> Observed {
    let mut observed = Observed::default();
    let mut bindings = Bindings::default();
    for object in stored {
        match Kind::deserialize(&object["kind"]) {
            Ok(kind) if Kind::APPS.contains(&kind) => {
                let controller = Controller::run_by(profile, &workload(object));
                observed.controllers.extend(controller.filter(|it| it.exists(NamespaceState::Active)));
                observed.workloads.insert(meta(object).to_ref(kind), meta(object));
            }
            Ok(kind) if Kind::BINDINGS.contains(&kind) => {
                let binding = Binding::deserialize(object).unwrap();
                bindings.put(kind, BindingDigest::of(kind, &binding, [(profile, record)]));
            }
            _ if object["kind"] == "NodeReadinessRule"
                && profile.crd == meta(&generated::guarded_crd()).name =>
            {
                observed.memory.rules.extend(rng.bool().then(|| (meta(object).uid, meta(object).name)));
                observed.rules.push(Arc::new(Object::<Value>::deserialize(object).unwrap().into()));
            }
            _ => {}
        }
    }
    observed.grants = bindings.grants(profile);
    observed.memory.is_hosted = rng.bool();
    observed.memory.lease_namespaces = ["b".to_owned()].into();
    observed
}

fn registration(guarded: Vec<GuardedProfile<'_>>) -> Value {
    let registration = Registration {
        name: DEFAULT_NAME,
        release: DEFAULT_NAME,
        endpoint: &Endpoint::under("https://guard.example.com"),
        ca_bundle: None,
        mode: Mode::Deny,
        failure_policy: FailurePolicy::Fail,
        guarded,
        exemptions: &Exemptions::default(),
        is_kept: true,
        own_user: Some("guard"),
    };
    json!(registration.configuration())
}

/// The request of the AdmissionReview that an API server would make of the write.
fn admission_request(Write { user, verb, object }: &Write) -> Value {
    let group = object["apiVersion"].as_str().unwrap().split_once('/').map_or("", |(group, _)| group);
    let groups = service_account(user).map(|(namespace, name)| User::of_account(namespace, name).groups);
    let mut request = json!({
        "uid": "1", "kind": {"group": group, "kind": object["kind"]},
        "resource": {"group": group, "resource": object["kind"].as_str().unwrap().to_lowercase() + "s"},
        "userInfo": {"username": user, "groups": groups.unwrap_or_default()},
        "object": null, "oldObject": null,
    });
    let mut stored = object.clone();
    let change = match verb {
        Verb::Create => {
            stored["metadata"]["creationTimestamp"] = json!("2026-01-01T00:00:00Z");
            json!({"operation": "CREATE", "object": stored})
        }
        Verb::Delete => json!({"operation": "DELETE", "oldObject": stored}),
        Verb::Patch(subresource, patch) => {
            if *subresource == "scale" {
                request["kind"] = json!({"group": "autoscaling", "kind": "Scale"});
                let metadata =
                    json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
                stored = json!({"metadata": metadata, "spec": {"replicas": object["spec"]["replicas"]}});
            }
            let mut new = stored.clone();
            json_patch::merge(&mut new, patch);
            json!({"operation": "UPDATE", "subResource": subresource, "object": new, "oldObject": stored})
        }
    };
    json_patch::merge(&mut request, &change);
    json_patch::merge(&mut request, &json!({"namespace": object["metadata"]["namespace"]}));
    request
}

fn fails_closed(webhook: Option<&Value>) -> bool {
    webhook.is_some_and(|webhook| webhook["failurePolicy"] == "Fail")
}

/// True for a deletion that has to fail closed if the guard refuses it to a non-writer.
fn is_examined_deletion(Write { verb, object, .. }: &Write) -> bool {
    matches!(verb, Verb::Delete) && object["kind"] != "Pod"
}

proptest! {
    #![proptest_config(ProptestConfig { cases: CLUSTERS, max_shrink_iters: 0, ..seeded() })]

    #[test]
    fn the_registration_and_the_rules_agree(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let cluster = Cluster::generate(&mut rng);
        let kept = cluster.kept();
        let printed = cluster.printed();
        let owner = &cluster.inventories[0];
        let mut router = Router::default();
        let mut refusals = 0;
        for _ in 0..WRITES_IN_EACH {
            let write = generated::write(&mut rng, &cluster.stored);
            let request = admission_request(&write);
            let denial = cluster.denial(&request);
            let by_kept = router.route(&kept, &request);
            let by_printed = router.route(&printed, &request);
            let case = format!("{write}\nunder {}, declared: {}", owner.record, owner.profile.is_declared());

            if let Some(denial) = &denial {
                refusals += 1;
                prop_assert!(by_kept.is_some(), "not sent: {denial}\n{case}");
                // A printed registration knows only what is declared.
                prop_assert!(by_printed.is_some() || !owner.profile.is_declared(), "not sent if printed: {denial}\n{case}");
                if denial.reason == Reason::NotAWriter && is_examined_deletion(&write) {
                    prop_assert!(fails_closed(by_kept), "fails open: {denial}\n{case}");
                }
            } else if fails_closed(by_kept) && !fails_closed(by_printed) && !write.may_repoint_a_binding() {
                prop_assert!(false, "admitted, but {} fails closed\n{case}", by_kept.unwrap()["name"]);
            }
        }
        prop_assert!((1..WRITES_IN_EACH / 2).contains(&refusals), "a lopsided sample: {refusals} refusals");
    }

    #[test]
    fn no_webhook_that_takes_deletions_depends_on_a_namespace(seed: u64) {
        let cluster = Cluster::generate(&mut Rng::with_seed(seed));
        for webhook in [cluster.kept(), cluster.printed()].iter().flat_map(|it| it["webhooks"].as_array().unwrap()) {
            let takes_deletions = webhook["rules"].to_string().contains("DELETE");
            prop_assert!(!takes_deletions || webhook["namespaceSelector"] == json!({}), "{}", webhook["name"]);
        }
    }
}

#[test]
fn common_unrelated_requests_cost_one_evaluation_or_none() {
    let profile = profiles(Some(&generated::owner(&mut Rng::new(), true)), false).remove(0);
    let mut ours = crate::testing::deployment("a", "acme");
    ours["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "nrc"});
    let controllers = vec![crate::testing::controller(&ours)];
    let inventory = Inventory::of_controllers(&profile, &profile.record(None), controllers);
    let registration = registration(vec![GuardedProfile::kept(&inventory, &Gate::all(&profile))]);

    let update = || Verb::Patch("", json!({}));
    for (api_version, kind, verb, expected) in [
        ("apps/v1", "Deployment", Verb::Create, 1),
        ("apps/v1", "Deployment", update(), 1),
        ("apps/v1", "DaemonSet", Verb::Patch("status", json!({})), 0),
        ("v1", "Pod", Verb::Create, 0),
        ("v1", "Pod", Verb::Patch("status", json!({})), 0),
        ("v1", "Pod", Verb::Delete, 0),
        ("v1", "Service", update(), 0),
    ] {
        let metadata = json!({"name": "shop", "namespace": "b", "labels": {"pod-template-hash": "1"}});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        let write = Write { user: "tenant", verb, object };
        let request = admission_request(&write);
        let webhooks = registration["webhooks"].as_array().unwrap().iter();
        assert_eq!(webhooks.filter(|webhook| is_evaluated(webhook, &request)).count(), expected, "{write}");
    }
}
