//! While the guard is away, the owner waits for nothing and a copy gains nothing.

use serde_json::{Value, json};

use crate::{
    fence::{OWNERS, RIVAL, await_confirmation, has_led, hosted},
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, Process, REGISTRATION, TENANT,
        objects::{Edit, controller, lease, path, review, rule, unrelated},
        tool, until,
    },
};

fn declaring(runs_as: &str) -> Value {
    json!({"owner": {"name": "acme", "writers": ["user:provider"], "runsAs": [runs_as]}})
}

#[test]
fn a_writer_installs_in_the_owners_namespaces_or_anywhere_if_there_are_none() {
    let cluster = Cluster::start();
    for (runs_as, may_install_elsewhere) in
        [("user:system:serviceaccount:a:nrc", false), ("user:acme-nrc", true)]
    {
        let guard = Guard::keeping(&cluster, &declaring(runs_as), "");
        cluster
            .dry_run(PROVIDER, &controller("a", "team"))
            .passes()
            .says("does not match the declared owner");
        drop(guard);
        cluster.dry_run(PROVIDER, &controller("a", "acme")).passes();
        cluster.dry_run(TENANT, &controller("a", "acme")).waits();
        let elsewhere = cluster.dry_run(PROVIDER, &controller("b", "acme"));
        drop(if may_install_elsewhere { elsewhere.passes() } else { elsewhere.waits() });
    }
}

#[test]
fn an_unrelated_update_costs_one_evaluation_and_a_controller_in_any_namespace_is_still_judged() {
    let cluster = Cluster::start();
    let _guard = Guard::keeping(&cluster, &declaring("user:system:serviceaccount:a:nrc"), "");
    let (shop, ours) = (unrelated("b", "shop"), controller("c", "acme"));
    cluster.given(&shop);
    cluster.create(PROVIDER, &ours).passes();
    until("the registration to cover c", || cluster.get(REGISTRATION).mentions(r#""values":["a","c"]"#));
    cluster.await_registration();
    cluster.patch(TENANT, &ours, &json!({}).running("nginx")).denied("NotAWriter");

    let evaluations = || {
        let page = cluster.call(ADMIN, "GET", "/metrics", None).out;
        let series = "apiserver_admission_match_condition_evaluation_seconds_count";
        let lines = page.lines().filter(|line| line.starts_with(series) && line.contains("UPDATE"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
    };
    let before = evaluations();
    for version in 0..50 {
        cluster.patch(TENANT, &shop, &json!({}).running(&format!("nginx:{version}"))).passes();
    }
    // The API server's own Lease is renewed meanwhile.
    assert_eq!((evaluations() - before) / 50, 1);
}

/// A cluster whose fence was confirmed before its guard went away.
fn confirmed_and_abandoned() -> Cluster {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    cluster.given(&rule("network"));
    let _guard = Guard::keeping(&cluster, &hosted(), "");
    cluster.create(OWNERS, &lease("a", 0)).passes();
    await_confirmation(&cluster);
    cluster
}

#[test]
fn a_confirmed_fence_refuses_only_strangers() {
    let cluster = confirmed_and_abandoned();
    let write_status = |user: &str| {
        let status = json!({"status": {"by": user}});
        cluster.call(user, "PATCH", &(path(&rule("network")) + "/status"), Some(&status))
    };
    write_status(OWNERS).passes();
    for stranger in [RIVAL, PROVIDER] {
        cluster.create(stranger, &lease("b", 0)).waits();
        cluster.patch(stranger, &lease("a", 0), &lease("a", 0)).waits();
        write_status(stranger).waits();
    }
    for user in [OWNERS, "system:kube-controller-manager"] {
        cluster.patch(user, &lease("a", 0), &lease("a", 0)).passes();
    }
    cluster
        .kubectl(
            ADMIN,
            "create clusterrolebinding all --clusterrole cluster-admin --group system:serviceaccounts",
            "",
        )
        .passes();
    let apply_as = |account: &str| {
        cluster.kubectl(ADMIN, &format!("apply -f - --as system:serviceaccount:{account}"), lease("a", 0))
    };
    until("the renamed account to renew", || apply_as("a:renamed").ok);
    apply_as("b:copy").waits();
    cluster.kubectl(PROVIDER, "apply -f -", lease("a", 0)).passes();
    cluster.kubectl(TENANT, "apply -f -", lease("a", 0)).waits();

    cluster.patch(RIVAL, &lease("a", 0), &json!({}).labelled("tier", "one")).passes();
    cluster.patch(RIVAL, &lease("a", 0), &json!({"spec": {"holderIdentity": ""}})).passes();
    let backed_up = lease("c", 0).with(&["spec", "renewTime"], "2020-01-01T00:00:00.000000Z");
    cluster.create(RIVAL, &backed_up).waits();
    cluster.create(PROVIDER, &backed_up).passes();
}

#[test]
fn only_a_confirmed_or_strict_fence_in_deny_mode_fails_closed() {
    let cluster = Cluster::start();
    let strict = hosted().with(&["owner", "fence"], "strict");
    for (config, flags, is_closed) in [
        (hosted(), "", false),
        (strict.clone(), "", true),
        (strict.clone(), "--mode warn", false),
        (strict, "--failure-policy Ignore", false),
    ] {
        drop(Guard::keeping(&cluster, &config, flags));
        let copy = cluster.dry_run(RIVAL, &lease("b", 0));
        drop(if is_closed { copy.waits() } else { copy.passes() });
        cluster.dry_run(OWNERS, &lease("a", 0)).passes();
    }
}

#[test]
fn no_lease_however_odd_makes_the_closed_condition_an_error() {
    let cluster = confirmed_and_abandoned();
    let mut specs =
        vec![Value::Null, json!({}), json!({"holderIdentity": null}), json!({"holderIdentity": ""})];
    for seconds in [Value::Null, json!(1), json!(i32::MAX)] {
        for time in ["", "0000-01-01", "0001-01-01", "1677-01-01", "9999-12-31"] {
            let time = (!time.is_empty()).then(|| format!("{time}T00:00:00.000000Z"));
            specs.push(json!({
                "holderIdentity": "\"é\n", "leaseDurationSeconds": seconds, "renewTime": time, "acquireTime": time,
            }));
        }
    }
    specs.push(json!({"holderIdentity": "x".repeat(900_000), "leaseTransitions": 0}));
    let fenced = lease("b", 0);
    let unrelated = fenced.clone().named("other");
    let generated = fenced.clone().with(&["metadata"], json!({"generateName": "x-", "namespace": "b"}));
    for stored in [&fenced, &unrelated] {
        cluster.given(&stored.clone().with(&["spec"], Value::Null));
    }
    for spec in specs {
        for user in [RIVAL, PROVIDER] {
            cluster.dry_run(user, &generated.clone().with(&["spec"], spec.clone())).passes();
            cluster.patch(user, &unrelated, &json!({"spec": spec})).passes();
            let created = cluster.dry_run(user, &lease("c", 0).with(&["spec"], spec.clone()));
            for outcome in [created, cluster.patch(user, &fenced, &json!({"spec": spec}))] {
                assert!(outcome.ok || outcome.mentions("failed calling webhook"), "{outcome:?}");
            }
        }
        cluster.patch(OWNERS, &fenced, &json!({"spec": spec})).passes();
        cluster
            .patch(RIVAL, &fenced, &json!({}).labelled("touched", &fastrand::u32(..).to_string()))
            .passes();
    }
    // This also counts the errors of the entry that fails open, which nobody would see.
    cluster
        .get("/metrics")
        .passes()
        .never_says("apiserver_admission_match_condition_evaluation_errors_total");
}

#[test]
fn the_scheduler_and_the_controller_manager_elect_renew_and_fail_over() {
    let cluster = confirmed_and_abandoned();
    for (program, own_flags) in
        [("kube-scheduler", ""), ("kube-controller-manager", "--controllers namespace")]
    {
        let start = |replica: &str| {
            let words = format!(
                "--kubeconfig system:{program}.kubeconfig --secure-port 0 {own_flags} --leader-elect-lease-duration 6s \
                 --leader-elect-renew-deadline 5s --leader-elect-retry-period 1s"
            );
            let mut command = cluster.as_user(ADMIN, tool(program), &words);
            Process::start(&mut command, cluster.file(&format!("{program}-{replica}.log")))
        };
        let term = || cluster.get(&path(&lease("kube-system", 0).named(program))).json()["spec"].take();
        let first = start("first");
        until("the election", || has_led(&first));
        let (second, elected) = (start("second"), term());
        until("a renewal", || term()["renewTime"] != elected["renewTime"]);
        assert!(!has_led(&second));
        drop(first);
        until("the failover", || has_led(&second));
        assert_ne!(term()["holderIdentity"], elected["holderIdentity"]);
    }
    cluster.create(RIVAL, &lease("b", 0)).waits();
}

#[test]
fn a_review_that_the_api_server_did_not_send_changes_nothing() {
    let cluster = Cluster::start();
    let guard = Guard::keeping(&cluster, &declaring("user:acme-nrc"), "");
    let claim_to_be = |user: &str, object: &Value| {
        let made_up = review(object).with(&["request", "userInfo", "username"], user);
        guard.post(made_up.to_string().as_bytes()).passes()
    };
    claim_to_be(PROVIDER, &controller("b", "acme")).says("\"allowed\":true");
    claim_to_be("autoscaler", &lease("b", 0)).says("LeaderElsewhere");
    claim_to_be(OWNERS, &lease("a", 0)).says("\"allowed\":true");
    cluster.create(PROVIDER, &controller("a", "acme")).passes();
    cluster.cli(PROVIDER, "status", "").says("Unconfirmed").never_says("autoscaler");
    cluster.create(RIVAL, &lease("b", 0)).denied("LeaderElsewhere");
    until("the real refusal's Event", || cluster.kubectl(ADMIN, "get events", "").mentions(RIVAL));
    cluster.kubectl(ADMIN, "get events", "").passes().never_says("autoscaler");
}

#[test]
fn lines_lost_to_a_closed_pipe_are_counted() {
    let cluster = Cluster::start();
    let start = |command: &mut _, _| Process::start_with_closed_output(command);
    let guard = Guard::launch(&cluster, ADMIN, "--tls-cert tls.crt --tls-key tls.key", start).ready();
    let before = guard.metric("log_lines_dropped_total");
    for _ in 0..20 {
        guard.review(&controller("a", "acme")).passes();
    }
    until("every line to be counted", || guard.metric("log_lines_dropped_total") >= before + 20.0);
}
