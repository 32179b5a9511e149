//! A fleet through mistakes, restores and storms.

use std::{thread, time::Duration};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    fence::{OWNERS, RIVAL, hosted},
    fleet::{AS_GUARD, await_refusal, client_config, management, serve, tenant},
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, REGISTRATION, TENANT,
        objects::{self, CRD, Edit, controller, lease, node},
        tenant_secret,
        tls::{Dialer, post_header},
        until,
    },
};

fn serve_with(management: &Cluster, config: &Value, flags: &str) -> Guard {
    management.write("fleet.json", config.to_string());
    Guard::spawn(management, ADMIN, &format!("fleet --url {{url}} --namespace c --config fleet.json {flags}"))
        .ready()
}

fn enrol(management: &Cluster, name: &str, tenant: &Cluster) {
    management.given(&tenant_secret(name, &tenant.inline_kubeconfig(AS_GUARD)));
}

fn await_stored_state(management: &Cluster, name: &str, state: &str) -> Value {
    let mut row = Value::Null;
    until(&format!("fleet status to show {name} as {state}"), || {
        let rows = management.cli(ADMIN, "fleet status -o json", "").json()["tenants"].take();
        row = rows.as_array().unwrap().iter().find(|row| row["name"] == format!("a/{name}")).unwrap().clone();
        row["state"] == state
    });
    row
}

#[test]
fn an_entry_hands_a_tenant_over_and_only_deny_ends_a_hold() {
    let (management, tenant) = (Cluster::start(), tenant());
    let config = hosted().with(
        &["tenants"],
        json!([
            {"selector": "ring=canary", "mode": "audit"},
            {"selector": "ring=theirs", "mode": "deny", "owner": {"name": "team", "writers": ["user:tenant"]}},
            {"names": ["a/missing"], "mode": "off"},
        ]),
    );
    tenant.given(&controller("b", "team"));
    let secret = tenant_secret("one", &tenant.inline_kubeconfig(AS_GUARD));
    management.given(
        &secret
            .clone()
            .labelled("ring", "canary")
            .with(&["metadata", "annotations"], json!({"node-readiness-guard/mod": "deny"})),
    );
    let guard = serve_with(&management, &config, "");
    guard.await_log("tenants[2] matches no tenant a/missing");
    guard.await_log("node-readiness-guard/mod means nothing");
    guard.await_state("one", "held");

    management.patch(ADMIN, &secret, &json!({}).labelled("ring", "none")).passes();
    until("a warning", || {
        tenant.dry_run(TENANT, &controller("c", "other")).passes().never_says("acme").mentions("b/nrc")
    });
    assert!(await_stored_state(&management, "one", "held")["cause"].as_str().unwrap().contains("b/nrc"));
    tenant.get(CRD).passes().never_says("acme");

    management.patch(ADMIN, &secret, &json!({}).labelled("ring", "theirs")).passes();
    until("the record", || tenant.get(CRD).mentions("user:tenant"));
    tenant.dry_run(PROVIDER, &controller("a", "acme")).denied("OwnerConflict").says("team");
    management.name_mode("one", Some("warn"));
    until("the annotation to win", || tenant.dry_run(PROVIDER, &controller("a", "acme")).ok);

    management.patch(ADMIN, &secret, &json!({}).labelled("ring", "none")).passes();
    management.name_mode("one", None);
    await_refusal(&tenant);
    guard.await_state("one", "guarded");
    drop(guard);
    management.kubectl(ADMIN, "delete leases --all -n c", "").passes();
    serve_with(&management, &config, "").await_state("one", "guarded");
}

#[test]
fn off_needs_no_kubeconfig_and_a_secret_that_never_worked_fails_no_uninstall() {
    let ((management, flags), tenant) = (management(""), tenant());
    let guard = serve(&management, &flags, "{url}");
    enrol(&management, "one", &tenant);
    management.given(&tenant_secret("for-people", "users: [{name: a, user: {exec: {command: aws}}}]"));
    await_refusal(&tenant);
    assert_eq!(await_stored_state(&management, "for-people", "failing")["reason"], "Invalid");
    guard.await_metric(r#"tenant_state{state="failing",tenant="a/for-people",reason="Invalid"}"#, 1);

    management.patch(ADMIN, &tenant_secret("one", ""), &tenant_secret("one", "{broken")).passes();
    guard.await_state("one", "failing");
    await_refusal(&tenant);
    management.cli(ADMIN, "fleet unregister", "").has_code(1).says("failed: the Secret's");
    management.name_mode("one", Some("off"));
    guard.await_state("one", "off");
    tenant.get(REGISTRATION).has_code(404);
    drop(guard);
    management.cli(ADMIN, "fleet unregister", "").passes().says("skipped");
}

#[test]
fn neither_a_clone_nor_a_name_that_is_used_again_is_judged_as_another_cluster() {
    let ((management, flags), original, mut clone) = (management(""), tenant(), tenant());
    let guard = serve(&management, &flags, "{url}");
    enrol(&management, "one", &original);
    guard.await_state("one", "guarded");
    let first_path = client_config(&original)["url"].take();

    management
        .patch(ADMIN, &tenant_secret("one", ""), &tenant_secret("one", &clone.inline_kubeconfig(AS_GUARD)))
        .passes();
    await_refusal(&clone);
    assert_ne!(client_config(&clone)["url"], first_path);
    original.dry_run(TENANT, &controller("c", "team")).passes().never_says("acme");
    management
        .patch(ADMIN, &tenant_secret("one", ""), &tenant_secret("one", &original.inline_kubeconfig(AS_GUARD)))
        .passes();
    await_refusal(&original);
    assert_eq!(client_config(&original)["url"], first_path);

    original.back_up();
    std::fs::copy(original.file("backup.db"), clone.file("backup.db")).unwrap();
    clone.restore();
    original.create(PROVIDER, &controller("a", "acme")).passes();
    enrol(&management, "clone", &clone);
    guard.await_state("clone", "guarded");
    assert_ne!(client_config(&clone)["url"], first_path);
    until("the clone's owner to install", || clone.create(PROVIDER, &controller("b", "acme")).ok);
    guard.await_state("one", "guarded");
}

#[test]
fn a_tenant_moves_between_releases_with_the_least_rights_and_one_registration() {
    let (management, tenant) = (Cluster::start(), tenant());
    let release = |name: &str| {
        serve_with(&management, &hosted(), &format!("--selector shard={name} --registration {name}"))
    };
    let guards = ["first", "second"].map(release);
    enrol(&management, "one", &tenant);
    let mut uids = Vec::new();
    for (name, guard) in ["first", "second"].iter().zip(&guards) {
        management.patch(ADMIN, &tenant_secret("one", ""), &json!({}).labelled("shard", name)).passes();
        guard.await_state("one", "guarded");
        await_refusal(&tenant);
        uids.push(tenant.get(REGISTRATION).says(&guard.url()).json()["metadata"]["uid"].take());
    }
    assert_eq!(uids[0], uids[1]);
    drop(guards);
    for other in ["first", "node-readiness-guard"] {
        let words = format!("fleet unregister --selector shard=second --registration {other}");
        management.cli(ADMIN, &words, "").passes().says("not registered");
    }
    tenant.get(REGISTRATION).passes();
    management.cli(ADMIN, "fleet unregister --selector shard=second --registration second", "").passes();
    tenant.get(REGISTRATION).has_code(404);
}

#[test]
fn a_storm_blocks_no_owner_lets_no_rival_through_and_spares_the_management_cluster() {
    let (mut management, tenant) = (Cluster::start(), tenant());
    let guard = serve_with(&management, &hosted(), "");
    enrol(&management, "one", &tenant);
    guard.await_state("one", "guarded");
    let node = node("n", true, true);
    tenant.given(&node);
    until("the fence", || !tenant.create(RIVAL, &lease("b", 15)).ok);
    let lift = |user| {
        tenant.call(
            user,
            "PATCH",
            &(objects::path(&node) + "?dryRun=All"),
            Some(&json!({"spec": {"taints": []}})),
        )
    };
    let (before, began) = (management.requests_for("leases"), std::time::Instant::now());
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| (0..40).for_each(|_| drop(lift(RIVAL).has_code(403).says("denied the request"))));
            scope.spawn(|| (0..40).for_each(|_| drop(lift(PROVIDER).passes())));
        }
        for _ in 0..5 {
            tenant.dry_run(PROVIDER, &controller("a", "acme")).passes();
            thread::sleep(Duration::from_millis(200));
        }
    });
    let requests = management.requests_for("leases") - before;
    assert!(requests as u64 <= 20 + 5 * began.elapsed().as_secs(), "{requests} in {:?}", began.elapsed());

    management.api_server.kill();
    let address = management.url().replace("https://", "");
    tenant.create(PROVIDER, &controller("a", "acme")).passes().says("ApiUnavailable").never_says(&address);
    tenant.cli(TENANT, "status", "").says("(ApiUnavailable)").never_says(&address).never_says("tenant-");
}

#[test]
fn one_tenants_delayed_answers_leave_connections_for_the_others() {
    let (management, noisy) = (Cluster::start(), tenant());
    let guard = serve_with(
        &management,
        &hosted(),
        "--max-connections 4 --tls-cert tls.crt --tls-key tls.key --ca-file ca.crt",
    );
    enrol(&management, "noisy", &noisy);
    guard.await_state("noisy", "guarded");
    let path = client_config(&noisy)["url"].as_str().unwrap()[guard.url().len()..].to_owned();
    let body = objects::review(&lease("b", 0)).to_string();
    let request = post_header(&path, body.len()) + &body;

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (dialer, mut storm) = (Dialer::new(&management), Vec::new());
        // Each has a long queue of reviews, so none of them is ever idle. Only 20 fit within the limit.
        for number in 0..100 {
            let connected = tokio::time::timeout(Duration::from_mins(1), dialer.connect(guard.port)).await;
            let mut stream =
                connected.unwrap_or_else(|_| panic!("connection {number} found no room")).unwrap();
            stream.write_all(request.repeat(100).as_bytes()).await.unwrap();
            storm.push(stream);
        }
        for stream in &mut storm {
            let mut start = [0; 12];
            stream.read_exact(&mut start).await.unwrap();
            assert_eq!(&start, b"HTTP/1.1 200");
        }
        assert!(guard.metric("tasks") > 100.0, "the connections are not served side by side");
    });
}

#[test]
fn a_tenant_that_leaves_is_left_clean_and_one_that_comes_back_or_moves_keeps_its_registration() {
    let (management, tenants) = (Cluster::start(), [(); 3].map(|()| tenant()));
    let [first, second] = ["first", "second"].map(|name| {
        serve_with(&management, &hosted(), &format!("--selector shard={name} --registration {name}"))
    });
    let secret = |name: &str, kubeconfig: &str| tenant_secret(name, kubeconfig).labelled("shard", "first");
    let secrets = ["back", "moved", "gone"].into_iter().zip(&tenants);
    let secrets: Vec<_> =
        secrets.map(|(name, each)| (name, secret(name, &each.inline_kubeconfig(AS_GUARD)))).collect();
    let deleted = secret(
        "deleted",
        &tenants[0].inline_kubeconfig(AS_GUARD).replace(&tenants[0].url(), "https://127.0.0.1:1"),
    );
    management.given(&deleted);
    for (name, secret) in &secrets {
        management.given(secret);
        first.await_state(name, "guarded");
    }
    let uid = |tenant: &Cluster| tenant.get(REGISTRATION).passes().json()["metadata"]["uid"].take();
    let before = [&tenants[0], &tenants[1]].map(uid);

    management.delete(ADMIN, &secrets[0].1).passes();
    management.given(&secrets[0].1);
    management.patch(ADMIN, &secrets[1].1, &json!({}).labelled("shard", "second")).passes();
    second.await_state("moved", "guarded");
    for secret in [&secrets[2].1, &deleted] {
        management.delete(ADMIN, secret).passes();
    }
    first.await_log("removed the registration");
    first.await_log("cannot remove the registration");
    assert!(
        first
            .process
            .log()
            .contains("kubectl delete validatingwebhookconfiguration first, or node-readiness-guard")
    );
    let kinds =
        "validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings";
    assert_eq!(tenants[2].kubectl(ADMIN, &format!("get {kinds}"), "").passes().out, "");
    assert_eq!([&tenants[0], &tenants[1]].map(uid), before);
}

#[test]
fn fleet_status_reports_a_tenant_in_which_nobody_leads() {
    let (management, tenant) = (Cluster::start(), tenant());
    let guard = serve_with(&management, &hosted(), "");
    enrol(&management, "one", &tenant);
    guard.await_state("one", "guarded");
    management.cli(ADMIN, "fleet status", "").says("NobodyLeads");
    tenant.create(OWNERS, &lease("a", 0)).passes();
    management.cli(ADMIN, "fleet status", "").passes().says("a/one").never_says("NobodyLeads");
}
