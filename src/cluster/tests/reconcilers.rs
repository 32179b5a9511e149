use tokio::sync::watch;

use super::*;
use crate::{
    testing::record,
    tls::{Laggards, Trust, pem::Certificate},
    webhook::registration::Endpoint,
};

const REGISTRATIONS: &str = "validatingwebhookconfigurations";
const WRITERS: (&str, &str) = ("writers", "user:provider");

pub fn declaring(crd: &Value) -> Settings {
    let mut profile = profile();
    profile.owner = Some(record(crd).into());
    Settings { profiles: vec![profile.into()], ..settings() }
}

pub fn keeping(settings: Settings, trust: Trust) -> Settings {
    let name = "guard".to_owned();
    let endpoint = Endpoint::under("https://guard.example.com");
    Settings {
        registration: Some(OwnRegistration {
            release: name.clone(),
            name,
            endpoint,
            trust: watch::channel(trust).1,
            laggards: Laggards::default(),
        }),
        ..settings
    }
}

fn registration(api: &MemoryApi) -> Value {
    api.get(REGISTRATIONS, "", "guard")
}

fn failure_policy(api: &MemoryApi) -> Value {
    registration(api)["webhooks"][0]["failurePolicy"].take()
}

fn stored_record(api: &MemoryApi) -> String {
    record(&api.all("customresourcedefinitions")[0]).to_string()
}

fn authority() -> Certificate {
    rcgen::generate_simple_self_signed([]).unwrap().cert.der().clone()
}

#[tokio::test(start_paused = true)]
async fn a_declared_owner_needs_no_read_to_refuse_and_no_crd() {
    let api = cluster(&[]);
    let engine = start_with(&api, declaring(&crd("acme", &[WRITERS]))).await;
    let calls = api.state().calls.len();
    engine.create(&deployment("b", "team")).await.unwrap().assert_denied(Reason::OwnerConflict, "acme");
    assert_eq!(api.state().calls.len(), calls);
    assert!(api.all("customresourcedefinitions").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_value_that_keeps_coming_back_is_replaced_once_a_minute_and_reported() {
    let stock = crd("", &[]);
    let api = cluster(&[]);
    let engine = start_with(&api, declaring(&crd("acme", &[WRITERS]))).await;
    for _ in 0..600 {
        if api.all("customresourcedefinitions").is_empty() || stored_record(&api) != "no record" {
            api.put(&stock);
        }
        pass(1).await;
    }
    assert_eq!(api.count("patch customresourcedefinitions"), 1 + 5 + 9);
    assert!(engine.failure(Duty::Record).unwrap().contains("keeps rewriting CustomResourceDefinition"));
    assert_eq!(events(&api, "RecordContested"), 1);

    pass(180).await;
    assert_eq!(engine.failure(Duty::Record), None);
    api.put(&stock);
    pass(1).await;
    assert_eq!(stored_record(&api), "owner=acme writers=user:provider");
}

#[tokio::test(start_paused = true)]
async fn writes_that_are_forbidden_are_reported_and_it_goes_on_judging() {
    let api = cluster(&[crd("", &[])]);
    let calls = ["patch customresourcedefinitions", "patch validatingwebhookconfigurations", "patch leases"];
    api.change(|state| state.refusals.extend(calls.map(|call| (call, 403))));
    let engine = start_with(&api, keeping(declaring(&crd("acme", &[WRITERS])), Trust::Injected)).await;
    for duty in [Duty::Record, Duty::Registration, Duty::Election] {
        assert!(engine.failure(duty).unwrap().contains("HTTP 403"), "{duty:?}");
    }
    assert_eq!((engine.not_ready_reason(), engine.is_registered()), (None, Some(false)));
    engine.create(&deployment("b", "team")).await.unwrap().assert_denied(Reason::OwnerConflict, "acme");

    api.change(|state| state.refusals.clear());
    pass(11).await;
    assert!(engine.is_registered() == Some(true) && engine.conditions().values().all(Option::is_none));
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ready_before_it_has_registered() {
    let api = cluster(&[]);
    api.change(|state| state.refusals.insert("patch validatingwebhookconfigurations", 500));
    let engine = start_with(&api, keeping(settings(), Trust::Injected)).await;
    assert_eq!(engine.not_ready_reason().unwrap(), "waiting for the registration");
    api.change(|state| state.refusals.clear());
    pass(3).await;
    assert_eq!(engine.not_ready_reason(), None);
}

#[tokio::test(start_paused = true)]
async fn the_newest_replica_writes_and_an_older_one_takes_over_within_five_seconds() {
    let api = cluster(&[]);
    let policy = || failure_policy(&api);
    let old = start_with(&api, keeping(settings(), Trust::Injected)).await;
    let exemptions = Exemptions { users: vec!["on-call".to_owned()], groups: Vec::new() };
    let new = Settings { mode: Mode::Warn, exemptions, ..settings() };
    let new = start_with(&api, keeping(new, Trust::Injected)).await;
    pass(600).await;
    assert_eq!((policy(), api.count("patch validatingwebhookconfigurations")), (json!("Ignore"), 3));
    assert_eq!([old.is_registered(), new.is_registered()], [Some(false), Some(true)]);

    drop(new);
    api.remove(&registration(&api));
    pass(5).await;
    assert_eq!((policy(), old.is_registered()), (json!("Fail"), Some(true)));
}

#[tokio::test(start_paused = true)]
async fn an_injected_bundle_is_left_alone_and_the_last_replicas_ca_stays_for_five_minutes() {
    let api = cluster(&[]);
    let [before, after] = [authority(), authority()];
    let bundle = || registration(&api)["webhooks"][1]["clientConfig"]["caBundle"].clone();
    let encoded = |authorities: &[&Certificate]| {
        json!(crate::tls::pem::encode(&authorities.iter().copied().cloned().collect::<Vec<_>>()))
    };
    let engine = start_with(&api, keeping(settings(), Trust::Injected)).await;
    let mut injected = registration(&api);
    injected["webhooks"][0]["clientConfig"]["caBundle"] = encoded(&[&before]);
    api.put(&injected);
    pass(1).await;
    assert_eq!((bundle(), engine.is_registered()), (encoded(&[&before]), Some(true)));

    let _next = start_with(&api, keeping(settings(), Trust::Authorities(vec![after.clone()]))).await;
    assert_eq!(bundle(), encoded(&[&after, &before]));
    pass(361).await;
    assert_eq!(bundle(), encoded(&[&after]));
}

#[tokio::test(start_paused = true)]
async fn it_fails_closed_only_while_the_probe_comes_back_and_a_restart_opens_nothing() {
    let api = cluster(&[]);
    let cut_off = |is_cut| api.change(|state| state.guard_is_unreachable = is_cut);
    let state = |engine: &Engine| {
        (failure_policy(&api), engine.is_reachable(), engine.failure(Duty::Probe).is_some())
    };
    cut_off(true);
    let engine = start_with(&api, keeping(settings(), Trust::Injected)).await;
    assert_eq!((engine.not_ready_reason(), engine.is_registered()), (None, Some(true)));
    assert_eq!(state(&engine), (json!("Ignore"), Some(false), false));
    cut_off(false);
    pass(2).await;
    assert_eq!(state(&engine), (json!("Fail"), Some(true), false));

    cut_off(true);
    drop(engine);
    let engine = start_with(&api, keeping(settings(), Trust::Injected)).await;
    pass(55).await;
    assert_eq!(state(&engine), (json!("Fail"), Some(false), false));
    pass(10).await;
    assert_eq!(state(&engine), (json!("Ignore"), Some(false), true));

    api.change(|state| (state.is_down = true, state.connections_cut += 1));
    pass(30).await;
    api.change(|state| state.is_down = false);
    pass(30).await;
    assert_eq!(failure_policy(&api), "Ignore");
    for (code, seconds) in [(429, 300), (401, 300), (403, 50)] {
        api.change(|state| state.refusals.insert("create events", code));
        pass(seconds).await;
        assert_eq!(failure_policy(&api), "Ignore", "HTTP {code}");
    }
    pass(25).await;
    assert_eq!(state(&engine), (json!("Fail"), None, true));
}

#[tokio::test(start_paused = true)]
async fn with_a_declared_owner_it_stays_closed_and_still_reports_that_it_is_unreachable() {
    let api = cluster(&[]);
    let engine = start_with(&api, keeping(declaring(&crd("acme", &[WRITERS])), Trust::Injected)).await;
    api.change(|state| state.guard_is_unreachable = true);
    pass(600).await;
    assert_eq!((failure_policy(&api), engine.is_reachable()), (json!("Fail"), Some(false)));
    assert!(engine.failure(Duty::Probe).unwrap().contains("does not reach the guard"));
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_no_watch_noticed_shows_in_the_probe() {
    let api = cluster(&[]);
    let backup = api.state().clone();
    let _engine = start_with(&api, keeping(settings(), Trust::Injected)).await;
    api.change(|state| (state.restore(backup), state.guard_is_unreachable = true));
    pass(70).await;
    assert_eq!(failure_policy(&api), "Ignore");
}

#[tokio::test(start_paused = true)]
async fn two_guards_slow_down_and_name_each_other_but_a_deletion_is_undone_at_once() {
    let api = cluster(&[]);
    let guard = |host: &str| {
        let mut settings = keeping(settings(), Trust::Injected);
        settings.registration.as_mut().unwrap().endpoint = Endpoint::under(host).joined("secret-token");
        launch_from(&MemoryApi::default(), &api, settings)
    };
    let one = guard("https://one.example.com");
    let other = guard("https://other.example.com");
    pass(30).await;
    let writes = || api.count("patch validatingwebhookconfigurations");
    let before = writes();
    pass(600).await;
    assert!(writes() - before <= 2 * 2 * 10, "each may write once a minute, and then close");
    for (engine, rival) in [(&one, "https://other.example.com,"), (&other, "https://one.example.com,")] {
        assert!(
            engine.failure(Duty::Registration).unwrap().contains(rival)
                && engine.not_ready_reason().is_none()
        );
    }
    drop(other);
    api.remove(&registration(&api));
    pass(2).await;
    assert_eq!(one.is_registered(), Some(true));
    pass(100).await;
    assert_eq!(one.failure(Duty::Registration), None);
}

#[tokio::test(start_paused = true)]
async fn rounds_of_install_and_uninstall_are_no_contest() {
    let api = cluster(&[]);
    let engine =
        start_with(&api, keeping(configured("owner: {name: acme, writers: ['user:a']}"), Trust::Injected))
            .await;
    // Each change comes before the guard has seen its own last write.
    api.change(|state| state.latency = Duration::from_millis(20));
    for round in 0..40 {
        let mut installation = [crd("", &[]), deployment("a", "acme")];
        installation[1]["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": format!("nrc-{round}")});
        for object in &installation {
            api.put(object);
        }
        sleep(Duration::from_millis(100)).await;
        for object in &installation {
            api.remove(object);
        }
        sleep(Duration::from_millis(100)).await;
        assert_eq!(engine.conditions().into_values().flatten().next(), None, "round {round}");
    }
    assert!(api.count("patch validatingadmissionpolicies") > 20);
}

fn token(api: &MemoryApi) -> String {
    let url = registration(api)["webhooks"][0]["clientConfig"]["url"].take();
    url.as_str().unwrap().split_once("/validate").unwrap().1.trim_start_matches('/').to_owned()
}

#[tokio::test(start_paused = true)]
async fn replicas_share_the_paths_token_and_neither_a_restart_nor_a_deletion_changes_it() {
    let api = cluster(&[]);
    let replicas = [(); 2].map(|()| launch(&api, keeping(settings(), Trust::Injected)));
    pass(5).await;
    let first = token(&api);
    assert_eq!(first.len(), 32);
    for replica in replicas {
        assert!(replica.accepts_token(&first).await);
        assert!(!replica.accepts_token("").await && !replica.accepts_token(&"0".repeat(32)).await);
    }
    let _restarted = start_with(&api, keeping(settings(), Trust::Injected)).await;
    api.remove(&registration(&api));
    pass(600).await;
    assert_eq!(token(&api), first);
}

#[tokio::test(start_paused = true)]
async fn a_registration_with_the_plain_path_gets_its_token_back_at_once() {
    let api = cluster(&[]);
    let engine = start_with(&api, keeping(settings(), Trust::Injected)).await;
    pass(600).await;
    let own = token(&api);
    api.put(&serde_json::from_str(&registration(&api).to_string().replace(&format!("/{own}"), "")).unwrap());
    pass(1).await;
    assert!(token(&api) == own && !engine.accepts_token("").await && failure_policy(&api) == "Fail");
}
