use super::*;

fn lease(api: &MemoryApi, namespace: &str) -> Value {
    json!({
        "kind": "Lease", "metadata": {"name": "ba65f13e.readiness.node.x-k8s.io", "namespace": namespace},
        "spec": {"holderIdentity": "pod", "leaseDurationSeconds": 15, "renewTime": api.now()},
    })
}

fn forbid(api: &MemoryApi, call: &'static str) {
    api.change(|state| {
        state.refusals.insert(call, 403);
        state.connections_cut += 1;
    });
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_until_its_version_is_gone_or_an_hour_has_passed() {
    let api = cluster(&[]);
    let engine = start(&api).await;
    for (round, code) in [429, 403, 429].into_iter().enumerate() {
        api.change(|state| state.refusals.insert("watch deployments", code));
        pass(26).await;
        api.put(&named(deployment("a", "acme"), &format!("missed-{round}")));
        pass(60).await;
    }
    assert!((30..130).contains(&api.count("watch deployments")), "it does not back off");
    api.change(|state| state.refusals.clear());
    pass(5).await;
    assert_eq!((engine.installed(), api.count("list deployments")), (3, 1));

    api.change(|state| state.watches_lag = true);
    api.put(&deployment("a", "acme"));
    api.change(|state| (state.compact(), state.watches_lag = false));
    pass(5).await;
    assert_eq!((engine.installed(), api.count("list deployments")), (4, 2));
    pass(3200).await;
    assert_eq!(api.count("list deployments"), 2);
    pass(800).await;
    assert_eq!(api.count("list deployments"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_restored_cluster_is_listed_again_even_if_its_versions_have_caught_up() {
    let api = cluster(&[deployment("a", "acme")]);
    let backup = api.state().clone();
    api.remove(&deployment("a", "acme"));
    let engine = start(&api).await;
    api.change(|state| (state.restore(backup), state.connections_cut += 1));
    (0..100).for_each(|number| api.put(&namespace(&format!("busy-{number}"))));
    assert_eq!(engine.installed(), 0);
    pass(15).await;
    assert_eq!(engine.installed(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_breaks_every_watch_causes_no_storm_of_lists() {
    let api = cluster(&[]);
    let _engine = start(&api).await;
    for _ in 0..100 {
        api.change(|state| state.connections_cut += 1);
        pass(1).await;
    }
    assert!((2..=11).contains(&api.count("list deployments")));
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_watch_holds_up_only_what_depends_on_it_and_is_named() {
    let api = cluster(&[]);
    let engine = start(&api).await;
    forbid(&api, "watch daemonsets");
    pass(1).await;
    let cause = "cannot watch daemonsets: no (HTTP 403 Forbidden)";
    assert_eq!(engine.create(&deployment("a", "acme")).await.unwrap_err(), cause);
    api.put(&crd("acme", &[]));
    assert_eq!(engine.create(&deployment("a", "acme")).await.unwrap_err(), cause);
    engine.create(&deployment("b", "team")).await.unwrap().assert_denied(Reason::OwnerConflict, "team");

    api.put(&crd("acme", &[("namespace", "a")]));
    engine.create(&deployment("a", "acme")).await.unwrap().assert_warns(cause);
    api.put(&deployment("a", "acme"));
    api.put(&lease(&api, "a"));
    for placed_by in [&[("namespace", "a")][..], &[]] {
        api.put(&crd("acme", placed_by));
        pass(1).await;
        engine.create(&lease(&api, "b")).await.unwrap().assert_denied(Reason::LeaderElsewhere, "namespace a");
    }
}

#[tokio::test(start_paused = true)]
async fn it_says_why_it_is_not_ready() {
    let api = cluster(&[]);
    forbid(&api, "list statefulsets");
    assert!(
        start(&api)
            .await
            .not_ready_reason()
            .unwrap()
            .ends_with("cannot list statefulsets: no (HTTP 403 Forbidden)")
    );
}

#[tokio::test(start_paused = true)]
async fn a_leaders_renewals_cost_no_read() {
    let api = cluster(&[crd("acme", &[]), deployment("a", "acme")]);
    let engine = start(&api).await;
    let calls = api.state().calls.len();
    engine.admits(&lease(&api, "a")).await;
    assert_eq!(api.state().calls.len(), calls);
}

#[tokio::test(start_paused = true)]
async fn a_stale_cache_is_a_failing_condition_and_protects_what_it_knew_with_no_read() {
    let api = cluster(&[deployment("a", "acme")]);
    let engine = start_with(&api, configured("owner: {name: acme, writers: ['user:provider']}")).await;
    forbid(&api, "watch deployments");
    pass(20).await;
    api.change(|state| state.is_down = true);
    let delete = async |name| engine.ask("tenant", Change::Delete(namespace(name)), false).await.unwrap();
    assert_eq!(delete("b").await, Verdict::ALLOW);
    delete("a").await.assert_denied(Reason::NotAWriter, "a/nrc");
    assert!(engine.failure(Duty::Watch).unwrap().contains("cannot watch deployments"));
}
