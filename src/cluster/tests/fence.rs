use super::{reconcilers::declaring, *};

fn lease(second: u64) -> Value {
    let spec = json!({"holderIdentity": format!("pod-{second}"), "leaseDurationSeconds": 15});
    json!({"kind": "Lease", "metadata": {"name": profile().leases()[0], "namespace": "a"}, "spec": spec})
}

async fn replica(api: &MemoryApi) -> Engine {
    start_with(api, declaring(&crd("acme", &[("writers", "user:provider"), ("runs-as", "user:nrc")]))).await
}

/// Tries to lead as an elector does, and returns for how many seconds it was refused.
async fn refused_for(engine: &Engine, most: u64) -> u64 {
    for second in (0..most).step_by(2) {
        match engine.create(&lease(second)).await.unwrap() {
            allowed @ Verdict::Allow { .. } => return (allowed.assert_warns("failed open"), second).1,
            denied @ Verdict::Deny(_) => denied.assert_denied(Reason::LeaderElsewhere, "tenant"),
        }
        pass(2).await;
    }
    most
}

async fn lift_taint(engine: &Engine) -> Verdict {
    let node = |taints| json!({"kind": "Node", "metadata": {"name": "n"}, "spec": {"taints": taints}});
    let change = Change::Update { old: node(json!([{"key": "readiness.k8s.io/a"}])), new: node(json!([])) };
    engine.ask("tenant", change, false).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rival_is_known_to_every_replica_at_once_but_a_dry_run_makes_none() {
    let api = cluster(&[]);
    let one = replica(&api).await;
    let other = replica(&api).await;
    one.ask("tenant", Change::Create(lease(0)), true)
        .await
        .unwrap()
        .assert_denied(Reason::LeaderElsewhere, "tenant");
    assert_eq!(lift_taint(&other).await, Verdict::ALLOW);
    one.create(&lease(0))
        .await
        .unwrap()
        .assert_denied(Reason::LeaderElsewhere, "user:tenant to owner.runsAs");
    lift_taint(&other).await.assert_denied(Reason::NotTheController, "Node n");
}

#[tokio::test(start_paused = true)]
async fn it_stays_open_through_a_restart_until_a_real_write_closes_it_on_every_replica() {
    let api = cluster(&[]);
    let first = replica(&api).await;
    assert!((120..130).contains(&refused_for(&first, 999).await));
    assert_eq!((lift_taint(&first).await, events(&api, "FenceGivenWay")), (Verdict::ALLOW, 1));

    drop(first);
    let one = replica(&api).await;
    let other = replica(&api).await;
    one.ask("nrc", Change::Create(lease(0)), true).await.unwrap();
    other.create(&lease(0)).await.unwrap().assert_warns("failed open");
    assert_eq!(one.ask("nrc", Change::Create(lease(0)), false).await, Ok(Verdict::ALLOW));
    assert_eq!(refused_for(&other, 3600).await, 3600);
}

#[tokio::test(start_paused = true)]
async fn a_strict_fence_closes_one_that_had_failed_open_and_needs_no_confirmation() {
    let api = cluster(&[]);
    let old = replica(&api).await;
    assert!(refused_for(&old, 999).await < 130);
    let config = "owner: {name: acme, writers: ['user:provider'], runsAs: ['user:nrc'], fence: strict}";
    let strict = start_with(&api, configured(config)).await;
    assert_eq!([refused_for(&old, 60).await, refused_for(&strict, 3600).await], [60, 3600]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_renews_out_of_sight_is_an_installation_but_a_deleted_ones_last_breath_is_not() {
    let ours = deployment("a", "acme");
    let home = "user:system:serviceaccount:c:default,user:nrc";
    let api = cluster(std::slice::from_ref(&ours));
    let engine =
        start_with(&api, declaring(&crd("acme", &[("writers", "user:gitops"), ("runs-as", home)]))).await;
    let install = async |namespace| {
        engine.ask("gitops", Change::Create(deployment(namespace, "acme")), true).await.unwrap()
    };
    engine.ask("nrc", Change::Create(lease(0)), false).await.unwrap();
    api.put(&lease(0));
    api.remove(&ours);
    pass(1).await;
    api.put(&lease(1));
    pass(16).await;
    assert_eq!(install("b").await, Verdict::ALLOW);

    pass(60).await;
    api.put(&lease(2));
    pass(3600).await;
    install("b").await.assert_denied(Reason::SecondInstallation, "add user:system:serviceaccount:b:default");
    assert_eq!(install("c").await, Verdict::ALLOW);
    api.remove(&lease(2));
    pass(1).await;
    assert_eq!(install("b").await, Verdict::ALLOW);
}

#[tokio::test(start_paused = true)]
async fn a_ready_replica_of_the_owners_gets_its_two_minutes() {
    let mut ours = deployment("a", "acme");
    let api = cluster(std::slice::from_ref(&ours));
    let engine = replica(&api).await;
    assert!(refused_for(&engine, 999).await < 130);
    ours["status"] = json!({"readyReplicas": 1});
    api.put(&ours);
    pass(1).await;
    assert!((120..130).contains(&refused_for(&engine, 999).await));
}

#[tokio::test(start_paused = true)]
async fn an_old_replica_does_not_undo_the_evidence_for_a_new_runs_as() {
    let api = cluster(&[]);
    let running_as = async |identity: &str| {
        let record = crd("acme", &[("writers", "user:provider"), ("runs-as", identity)]);
        start_with(&api, declaring(&record)).await
    };
    let is_confirmed = |engine: &Engine| !engine.caches()[0].snapshot().settled_gates.is_empty();
    let old = running_as("user:nrc").await;
    old.ask("nrc", Change::Create(lease(0)), false).await.unwrap();
    let new = running_as("user:rotated").await;
    assert!(is_confirmed(&old) && !is_confirmed(&new));
    new.ask("rotated", Change::Create(lease(0)), false).await.unwrap();
    pass(600).await;
    drop((old, new));
    assert!(is_confirmed(&running_as("user:rotated").await));
    assert!(!is_confirmed(&running_as("user:nrc").await));
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_hides_no_controller_of_the_owners_and_admits_no_copy() {
    let api = cluster(&[]);
    let record = crd("acme", &[("writers", "user:provider"), ("runs-as", "user:nrc"), ("namespace", "a")]);
    let engine = start_with(&api, declaring(&record)).await;
    api.change(|state| (state.refusals.insert("watch deployments", 500), state.connections_cut += 1));
    pass(1).await;
    api.put(&deployment("a", "acme"));
    let lead = async |by| engine.ask(by, Change::Create(lease(0)), false).await.unwrap();
    assert_eq!(lead("system:serviceaccount:a:default").await, Verdict::ALLOW);
    lead("system:serviceaccount:a:copy").await.assert_denied(Reason::LeaderElsewhere, "a:copy");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_share_still_fences_and_says_so() {
    let api = cluster(&[]);
    api.change(|state| state.refusals.insert("get leases", 403));
    let engine = replica(&api).await;
    engine.create(&lease(0)).await.unwrap().assert_denied(Reason::LeaderElsewhere, "tenant");
    lift_taint(&engine).await.assert_denied(Reason::NotTheController, "tenant");
    assert!(engine.failure(Duty::Fence).unwrap().contains("HTTP 403"));
}

#[tokio::test(start_paused = true)]
async fn the_only_controller_is_not_stopped_by_a_runs_as_that_nothing_is_bound_to() {
    const RUNNING: &str = "system:serviceaccount:a:default";
    const MISTAKEN: &str = "runsAs: ['user:system:serviceaccount:c:nrc']";
    let binding = |subject: Value| {
        let metadata = json!({"name": "shared"});
        json!({"kind": "ClusterRoleBinding", "metadata": metadata, "subjects": [subject, {"kind": "User", "name": "x"}]})
    };
    let by_name = binding(json!({"kind": "ServiceAccount", "namespace": "c", "name": "nrc"}));
    let by_group = binding(json!({"kind": "Group", "name": "system:serviceaccounts:c"}));
    for (settings, also, refused_call, fails_open) in [
        (MISTAKEN.to_owned(), None, "", true),
        (format!("{MISTAKEN}, fence: strict"), None, "", false),
        ("runsAs: ['user:hosted']".to_owned(), None, "", false),
        (MISTAKEN.to_owned(), Some(by_name), "", false),
        (MISTAKEN.to_owned(), Some(by_group), "", false),
        (MISTAKEN.to_owned(), Some(deployment("b", "team")), "", false),
        (MISTAKEN.to_owned(), None, "list rolebindings", false),
        (MISTAKEN.to_owned(), None, "watch daemonsets", false),
    ] {
        let api = cluster(&also.into_iter().chain([deployment("a", "Helm")]).collect::<Vec<_>>());
        api.change(|state| state.refusals.insert(refused_call, 403));
        let config = format!("owner: {{name: acme, writers: ['user:provider'], {settings}}}");
        let engine = start_with(&api, configured(&config)).await;
        let verdict = engine.ask(RUNNING, Change::Create(lease(0)), false).await.unwrap();
        if fails_open {
            verdict.assert_warns("failed open");
        } else {
            verdict.assert_denied(Reason::LeaderElsewhere, RUNNING);
        }
        engine.create(&lease(0)).await.unwrap().assert_denied(Reason::LeaderElsewhere, "tenant");
        pass(1).await;
        assert_eq!(events(&api, "FenceGivenWay"), usize::from(fails_open), "{settings}");
    }
}
