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
async fn a_watch_resumes_and_lists_again_only_when_its_version_is_gone() {
    let api = cluster(&[]);
    let engine = start(&api).await;
    for code in [429, 500, 403] {
        api.change(|state| (state.connections_cut += 1, state.refusals.insert("watch deployments", code)));
        api.put(&named(deployment("a", "acme"), &format!("missed-{code}")));
        pass(60).await;
    }
    assert!((30..100).contains(&api.count("watch deployments")), "it does not back off");
    api.change(|state| state.refusals.clear());
    pass(5).await;
    assert_eq!((engine.installed(), api.count("list deployments")), (3, 1));

    api.change(|state| state.watches_lag = true);
    api.put(&deployment("a", "acme"));
    api.change(|state| (state.compact(), state.watches_lag = false));
    pass(5).await;
    assert_eq!((engine.installed(), api.count("list deployments")), (4, 2));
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
        start(&api).await.obstacle().unwrap().ends_with("cannot list statefulsets: no (HTTP 403 Forbidden)")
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
