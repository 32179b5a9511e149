//! A fleet whose management cluster is the in-memory API. Its tenants are too, behind plain HTTP on loopback.

mod sweep;

use std::time::Duration;

use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};

use super::*;
use crate::{
    config::{Exemptions, Mode},
    k8s::client::Api,
    rules::{Change, Reason},
    runtime::{Clock, Duty, FailureReason},
    testing::{crd, deployment, memory_api::MemoryApi, profile, record, request},
    tls::Trust,
    webhook::{
        registration::{DEFAULT_NAME, Endpoint, FailurePolicy},
        review::Review,
    },
};

fn start(management: &MemoryApi) -> (Fleet, Tasks) {
    start_selecting(management, "-config", "user:acme-nrc,user:system:serviceaccount:nrr:default")
}

fn start_selecting(management: &MemoryApi, name_suffix: &str, runs_as: &str) -> (Fleet, Tasks) {
    drop(crate::tls::provider().install_default());
    let mut tasks = Tasks::default();
    let mut profile = profile();
    let declared = [("writers", "group:acme:operators"), ("runs-as", runs_as)];
    profile.owner = Some(record(&crd("acme-cloud", &declared)).into());
    let host = Host::new(
        Api::new(management.client(), String::new()),
        "default".to_owned(),
        "fleet",
        Clock::simulated(management.now()),
        &mut tasks,
    );
    let settings = Settings {
        profiles: vec![profile.into()],
        exemptions: Exemptions::default(),
        mode: Mode::Deny,
        failure_policy: FailurePolicy::Fail,
        registration: None,
    };
    let keeping = OwnRegistration {
        name: DEFAULT_NAME.to_owned(),
        release: DEFAULT_NAME.to_owned(),
        endpoint: Endpoint::under("https://guard.example.com"),
        trust: watch::channel(Trust::Injected).1,
        laggards: crate::tls::Laggards::default(),
    };
    let selection = Selection {
        selector: "tenant".to_owned(),
        kubeconfig_key: "kubeconfig".to_owned(),
        name_suffix: name_suffix.to_owned(),
        namespaces: vec![],
        entries: [].into(),
    };
    (Fleet::start(host, settings, keeping, &selection), tasks)
}

/// A cluster, and a Secret for it.
async fn tenant(name: &str) -> (MemoryApi, Value) {
    let api = MemoryApi::default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    api.put(&json!({"kind": "Namespace", "metadata": {"name": "kube-system", "uid": name}}));
    let cluster =
        json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}});
    let kubeconfig = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [cluster]});
    let served = api.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let api = served.clone();
            let service = tower::service_fn(move |request: hyper::Request<_>| {
                api.clone().answer(request.map(axum::body::Body::new))
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)),
            );
        }
    });
    let metadata = json!({"name": format!("{name}-config"), "namespace": "a", "labels": {"tenant": ""}});
    (
        api,
        json!({"kind": "Secret", "metadata": metadata, "data": {"kubeconfig": ByteString(kubeconfig.to_string().into())}}),
    )
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting for {what}");
}

async fn await_state(fleet: &Fleet, name: &str, state: TenantState, cause: &str) {
    let is_it = |each: &TenantReport| {
        each.name == format!("a/{name}-config")
            && each.state == state
            && each.cause.as_deref().unwrap_or_default().contains(cause)
    };
    until(&format!("{name} to be {state:?}"), || fleet.reports().iter().any(is_it)).await;
}

#[tokio::test]
async fn each_kind_of_bad_tenant_fails_with_its_cause_and_touches_no_other() {
    let management = MemoryApi::default();
    let (fleet, _host) = start(&management);
    for (name, cause) in [
        ("keyless", "no key \"kubeconfig\""),
        ("modeless", "\"enforce\""),
        ("old", "Kubernetes 1.29"),
        ("forbidden", "HTTP 403"),
        ("guarded", "a guard of its own"),
        ("endless", "more than 16 MiB"),
    ] {
        let (api, mut secret) = tenant(name).await;
        match name {
            "keyless" => secret["data"] = json!({}),
            "modeless" => secret["metadata"]["annotations"] = json!({"node-readiness-guard/mode": "enforce"}),
            "old" => api.state().minor_version = Some("29+"),
            "forbidden" => drop(api.state().refusals.insert("watch deployments", 403)),
            "guarded" => api.put(&json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": DEFAULT_NAME},
                "webhooks": [{"name": "w", "clientConfig": {"service": {}}}],
            })),
            _ => (0..20).for_each(|number| {
                let mut huge = deployment(&format!("n{number}"), "team");
                huge["metadata"]["labels"]["padding"] = json!("x".repeat(1 << 20));
                api.put(&huge);
            }),
        }
        management.put(&secret);
        await_state(&fleet, name, TenantState::Failing, cause).await;
    }
    let (_api, mut secret) = tenant("healthy").await;
    management.put(&secret);
    await_state(&fleet, "healthy", TenantState::Guarded, "").await;
    secret["metadata"]["name"] = json!("without-the-suffix");
    management.put(&secret);
    management.remove(&json!({"kind": "Secret", "metadata": {"namespace": "a", "name": "old-config"}}));
    until("the tenant to go", || fleet.size() == 6).await;
}

#[tokio::test]
async fn only_what_is_there_at_the_first_enrolment_holds_a_tenant() {
    let management = MemoryApi::default();
    let (claimed, first) = tenant("claimed").await;
    let (later, second) = tenant("later").await;
    claimed.put(&crd("team", &[]));
    for secret in [&first, &second] {
        management.put(secret);
    }
    for _ in 0..2 {
        let (fleet, _host) = start(&management);
        await_state(&fleet, "claimed", TenantState::Held, "\"team\"").await;
        await_state(&fleet, "later", TenantState::Guarded, "").await;
        claimed.put(&crd("", &[]));
        later.put(&deployment("b", "team"));
    }
}

#[tokio::test]
async fn a_key_that_is_lost_is_put_back_and_a_broken_change_keeps_the_engine() {
    let management = MemoryApi::default();
    let (fleet, _host) = start(&management);
    let (_api, mut secret) = tenant("one").await;
    management.put(&secret);
    await_state(&fleet, "one", TenantState::Guarded, "").await;
    let key = || management.get("secrets", "default", "node-readiness-guard-paths");
    let before = key();
    management.remove(&before);
    until("the key", || key()["data"] == before["data"]).await;

    management.change(|state| state.refusals.insert("patch secrets", 403));
    management.remove(&before);
    let failure = || fleet.shared.host.conditions.by_duty().remove(&Duty::PathKey).flatten();
    until("the condition", || failure().is_some_and(|it| it.reason == FailureReason::Forbidden)).await;

    secret["data"] = json!({});
    management.put(&secret);
    await_state(&fleet, "one", TenantState::Failing, "no key").await;
    assert!(fleet.tenants()[0].engine().is_some());
}

/// Starts a fleet on what a release stored about the guarded tenant `one` and the held tenant `own`. Each comes with
/// its cluster's UID and its path's token. Returns the fleet once both are as they were.
async fn resume(stored: &str, runs_as: &str, tenants: [(&str, &str); 2]) -> (Fleet, Tasks) {
    let management = MemoryApi::default();
    for mut object in serde_json::from_str::<Vec<Value>>(stored).unwrap() {
        // Rivals and adopters are forgotten within half an hour, so their times are set to now.
        for (part, pointer) in [("fence", "/rivals"), ("adopters", "")] {
            let Some(text) =
                object.pointer_mut(&format!("/metadata/annotations/node-readiness-guard~1{part}"))
            else {
                continue;
            };
            let mut parsed: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
            for time in parsed.pointer_mut(pointer).unwrap().as_object_mut().unwrap().values_mut() {
                *time = json!(management.now());
            }
            *text = json!(parsed.to_string());
        }
        management.put(&object);
    }

    let (fleet, host) = start_selecting(&management, "", runs_as);
    let states = [("one", TenantState::Guarded), ("own", TenantState::Held)];
    for ((name, state), (cluster, token)) in states.into_iter().zip(tenants) {
        let (api, mut secret) = tenant(cluster).await;
        (secret["metadata"]["namespace"], secret["metadata"]["name"]) = (json!("c"), json!(name));
        management.put(&secret);
        until(name, || fleet.reports().iter().any(|each| each.name.ends_with(name) && each.state == state))
            .await;
        let url = &api.all("validatingwebhookconfigurations")[0]["webhooks"][0]["clientConfig"]["url"];
        assert_eq!(*url, format!("https://guard.example.com/validate/c/{name}/{token}"));
    }
    (fleet, host)
}

#[tokio::test]
async fn what_0_2_0_stored_keeps_its_paths_its_hold_and_its_rival() {
    let tenants = [
        ("9d27fcb5-ddaa-431d-ac94-b548273eb620", "d3d0580d1540d8dfbc762ebd05e5ae6c"),
        ("6e70ac2e-ab66-49ba-af68-f6b6b99ab1d0", "88fcebfacbeb6cbf162c2eecf08b6591"),
    ];
    let (fleet, _host) =
        resume(include_str!("../../../tests/fixtures/v2/fleet.json"), "user:acme-nrc", tenants).await;
    assert_eq!(fleet.tenants()[0].engine().unwrap().caches()[0].snapshot().learnt.rivals, ["copy"]);
}

#[tokio::test]
async fn what_0_3_0_stored_also_keeps_its_confirmation_its_adopter_and_its_statuses() {
    let stored = include_str!("../../../tests/fixtures/v3/fleet.json");
    let tenants = [
        ("89e3bb5d-d1c8-4374-8146-e5c7bab458c5", "97fbb04cc7e92f888b7cea476c2b8a5a"),
        ("a05ad731-4358-4426-a597-b772e1f6bed5", "33267e152d6a7e57db8df92a9c5d23b1"),
    ];
    let (fleet, _host) =
        resume(stored, "user:acme-nrc,user:system:serviceaccount:default:default", tenants).await;
    let snapshot = fleet.tenants()[0].engine().unwrap().caches()[0].snapshot();
    assert_eq!(snapshot.learnt.rivals, ["copy"]);
    assert_eq!(snapshot.learnt.adopters, ["b/theirs"]);
    assert_eq!(json!(snapshot.learnt.fence.confirmed()), json!(profile().leases()));

    let objects: Vec<Value> = serde_json::from_str(stored).unwrap();
    let statuses = objects
        .iter()
        .filter_map(|each| each["metadata"]["annotations"]["node-readiness-guard/status"].as_str());
    let statuses = statuses.map(|text| serde_json::from_str::<tenant::StoredStatus>(text).unwrap());
    let states: Vec<_> = statuses.map(|status| format!("{} {}", status.name, status.state)).collect();
    assert_eq!(states, ["c/one guarded", "c/own held"]);
}

#[tokio::test]
async fn what_0_4_0_stored_also_keeps_the_namespace_of_the_lease() {
    let tenants = [
        ("6e313202-6ad2-4bc3-a990-53acb4f6cb7e", "21d180bc914fb524bf7e304622738c19"),
        ("59e2fad0-093d-4ebb-9e03-d1b261d7462c", "b348089cb09f3f3556d33ed44530583e"),
    ];
    let (fleet, _host) =
        resume(include_str!("../../../tests/fixtures/v4/fleet.json"), "user:acme-nrc", tenants).await;
    let learnt = fleet.tenants()[0].engine().unwrap().caches()[0].snapshot().learnt;
    assert_eq!(learnt.rivals, ["static-pod"]);
    assert_eq!(json!(learnt.fence.confirmed()), json!(profile().leases()));
    assert_eq!(json!(learnt.fence.lease_namespaces()), json!(["a"]));
}

#[tokio::test]
async fn the_owners_unlabelled_controller_holds_a_tenant_only_if_the_crd_lacks_the_owners_record() {
    let management = MemoryApi::default();
    let (fleet, _host) = start(&management);
    for (name, recorded, namespace, state) in [
        ("back", "acme-cloud", "nrr", TenantState::Guarded),
        ("new", "", "nrr", TenantState::Held),
        ("another", "acme-cloud", "b", TenantState::Held),
    ] {
        let (api, secret) = tenant(name).await;
        api.put(&crd(recorded, &[]));
        api.put(&deployment(namespace, "kustomize"));
        management.put(&secret);
        await_state(&fleet, name, state, "").await;
    }
}

#[tokio::test]
async fn a_status_that_cannot_be_written_holds_up_no_other() {
    let management = MemoryApi::default();
    management.state().unwritable = Some(store::state_name("a/first-config"));
    for name in ["first", "second"] {
        management.put(&tenant(name).await.1);
    }
    let (fleet, _host) = start(&management);
    await_state(&fleet, "first", TenantState::Failing, "HTTP 500").await;
    let second = || management.get("leases", "default", &store::state_name("a/second-config"));
    until("the second status", || second()["metadata"].to_string().contains("guarded")).await;
}

#[tokio::test]
async fn a_start_has_a_bounded_number_of_calls_to_the_management_cluster_under_way() {
    let management = MemoryApi::default();
    management.state().latency = Duration::from_millis(100);
    for number in 0..2 * MANAGEMENT_CALLS {
        management.put(&tenant(&format!("t{number}")).await.1);
    }
    let (fleet, _host) = start(&management);
    let guarded = || fleet.reports().iter().filter(|each| each.state == TenantState::Guarded).count();
    until("all to be guarded", || guarded() == 2 * MANAGEMENT_CALLS).await;
    // The election and the path key do not wait behind the tenants.
    assert!(management.state().most_in_flight <= MANAGEMENT_CALLS + 3);
}

/// The verdict on a copy's install that arrives on this path.
async fn verdict_on_a_copy(fleet: &Fleet, path: &str) -> Result<Option<Reason>, String> {
    let Caller::Tenant(tenant, subject) = fleet.caller(path).await.map_err(|cause| cause.to_string())? else {
        return Ok(None);
    };
    let Some(engine) = fleet.engine_for(&tenant, subject).await.map_err(|cause| cause.to_string())? else {
        return Ok(None);
    };
    let request = Some(request("tenant", Change::Create(deployment("b", "team"))));
    let uid = "1".to_owned();
    let operation = "CREATE".to_owned();
    let review = Review { uid, operation, dry_run: true, is_reachability_probe: false, request };
    let judged = engine.review(&review, Instant::now() + Duration::from_secs(2)).await;
    let verdict = judged.map_err(|cause| cause.to_string())?.verdict;
    Ok(verdict.denial().filter(|_| engine.mode() == Mode::Deny).map(|denial| denial.reason))
}

fn path_of(fleet: &Fleet, name: &str) -> String {
    fleet.shared.keys.borrow().path(&format!("a/{name}-config")).unwrap()
}

#[tokio::test]
async fn a_new_replica_is_ready_with_the_stored_state_and_then_needs_no_cluster_to_refuse_a_copy() {
    let management = MemoryApi::default();
    let (guarded, first) = tenant("guarded").await;
    let (held, second) = tenant("held").await;
    held.put(&crd("team", &[]));
    for secret in [&first, &second] {
        management.put(secret);
    }
    {
        let (old, _host) = start(&management);
        await_state(&old, "guarded", TenantState::Guarded, "").await;
        await_state(&old, "held", TenantState::Held, "").await;
    }
    let (unknown, third) = tenant("unknown").await;
    management.put(&third);
    for api in [&guarded, &held, &unknown] {
        api.state().is_down = true;
    }
    management.state().refusals.extend([("list leases", 429), ("get leases", 429)]);
    let (new, _host) = start(&management);
    until("the cause", || new.not_ready_reason().unwrap().contains("stored state: cannot list leases")).await;
    management.state().refusals.remove("list leases");
    until("readiness", || new.not_ready_reason().is_none()).await;

    let verdict = async |name| verdict_on_a_copy(&new, &path_of(&new, name)).await;
    assert_eq!(verdict("guarded").await, Ok(Some(Reason::OwnerConflict)));
    assert!(!matches!(verdict("held").await, Ok(Some(_))));
    assert!(verdict("unknown").await.unwrap_err().contains("cannot tell"));
}

#[tokio::test]
async fn only_evidence_shows_that_a_tenant_has_left_and_then_it_stays_left() {
    let management = MemoryApi::default();
    let (fleet, _host) = start(&management);
    let (_api, secret) = tenant("seen").await;
    management.put(&secret);
    await_state(&fleet, "seen", TenantState::Guarded, "").await;
    management.remove(&secret);
    until("it to go", || fleet.size() == 0).await;
    let verdict = async |name| verdict_on_a_copy(&fleet, &path_of(&fleet, name)).await;
    assert_eq!(verdict("looked-up").await, Ok(None));

    management.state().watches_lag = true;
    management.put(&tenant("new").await.1);
    assert!(verdict("new").await.unwrap_err().contains("cannot tell"));
    management.state().is_down = true;
    assert!(verdict("never-seen").await.unwrap_err().contains("cannot tell"));
    assert_eq!([verdict("seen").await, verdict("looked-up").await], [Ok(None), Ok(None)]);
}
