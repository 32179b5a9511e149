use super::*;
use crate::cluster::live_reads::MOST_AT_ONCE;

#[tokio::test(start_paused = true)]
async fn an_admitted_install_that_never_appears_holds_others_up_for_thirty_seconds() {
    let api = cluster(&[]);
    start(&api).await.admits(&deployment("a", "first")).await;
    let survivor = start(&api).await;
    let rival = deployment("b", "second");
    pass(24).await;
    survivor.create(&rival).await.unwrap().assert_denied(Reason::SecondInstallation, "being installed");
    pass(4).await;
    survivor.admits(&rival).await;
}

#[tokio::test(start_paused = true)]
async fn a_rival_is_refused_while_any_admitted_workload_exists_however_late_the_watch() {
    let [blue, green] = ["blue", "green"].map(|name| named(deployment("a", "first"), name));
    for (blue_is_indexed, deleted, left) in
        [(true, &blue, "green"), (false, &blue, "green"), (false, &green, "blue")]
    {
        let api = cluster(&[]);
        let engine = start(&api).await;
        api.change(|state| state.watches_lag = !blue_is_indexed);
        for workload in [&blue, &green] {
            engine.admits(workload).await;
            api.put(workload);
            pass(1).await;
            api.change(|state| state.watches_lag = true);
        }
        api.remove(deleted);
        pass(3000).await;
        assert_eq!(engine.installed(), usize::from(blue_is_indexed), "the index is not stale");
        engine
            .create(&deployment("b", "second"))
            .await
            .unwrap()
            .assert_denied(Reason::SecondInstallation, left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reservation_that_cannot_be_written_shows_at_once_and_does_not_stop_the_owner() {
    for code in [403, 404, 422] {
        let api = cluster(&[]);
        api.change(|state| state.refusals.insert("patch leases", code));
        let engine = start(&api).await;
        assert!(engine.failure(Duty::Reservation).unwrap().contains("cannot patch Lease guard/"));
        for dry_run in [true, false] {
            let unclaimed = engine.ask("tenant", Change::Create(deployment("a", "acme")), dry_run).await;
            assert!(unclaimed.unwrap_err().contains(&format!("HTTP {code}")));
        }
        api.put(&crd("acme", &[]));
        engine.create(&deployment("a", "acme")).await.unwrap().assert_warns("cannot patch Lease");
        engine.create(&deployment("b", "team")).await.unwrap().assert_denied(Reason::OwnerConflict, "team");

        api.change(|state| state.refusals.clear());
        pass(11).await;
        assert_eq!((engine.failure(Duty::Reservation), api.all("leases")), (None, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_owner_is_admitted_in_time_while_the_guards_own_state_hangs() {
    let api = cluster(&[]);
    let home = MemoryApi::default();
    let engine = launch_from(&home, &api, configured("owner: {name: acme, writers: ['user:tenant']}"));
    pass(1).await;
    home.change(|state| state.latency = Duration::from_hours(1));
    let install = async |delay, name| {
        pass(delay).await;
        engine
            .create(&named(deployment("a", "acme"), name))
            .await
            .unwrap()
            .assert_warns("cannot rule out a race");
    };
    tokio::join!(install(0, "first"), install(1, "second"), install(2, "third"));
}

#[tokio::test(start_paused = true)]
async fn a_mangled_reservation_counts_as_none() {
    let holder = |name, namespace| {
        let installation = json!({"managedBy": "x", "namespace": namespace, "instance": null});
        let workload = json!({"kind": "Deployment", "namespace": namespace, "name": name});
        json!({"workload": workload, "uid": "", "installation": installation, "admitted": "2020-01-01T00:00:00Z", "seen": true})
    };
    for mangled in [json!("{"), holder("", "b"), holder("nrc", ""), holder("a b?", "b"), holder("..", "b")] {
        let annotations = json!({"node-readiness-guard/reservation": mangled.to_string()});
        let name = "node-readiness-guard-node-readiness-controller";
        let api = cluster(&[
            json!({"kind": "Lease", "metadata": {"name": name, "namespace": "guard", "annotations": annotations}}),
        ]);
        start(&api).await.admits(&deployment("a", "acme")).await;
        assert_eq!(api.count("get namespaces"), 0, "a holder was looked up: {mangled}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_controllers_cost_few_reads_at_a_time_and_few_events() {
    let crowd: Vec<_> =
        (0..1000).map(|each| named(deployment("a", &format!("o{each}")), &format!("n{each}"))).collect();
    let api = cluster(&crowd);
    let arriving = deployment("b", "late");
    let engine = start(&api).await;
    pass(50).await;
    engine.create(&arriving).await.unwrap().assert_denied(Reason::SecondInstallation, "a/n0");
    assert_eq!(api.count("get deployments"), 1);
    assert!(events(&api, "SecondInstallation") <= 10);

    api.change(|state| (state.watches_lag, state.latency) = (true, Duration::from_millis(10)));
    for gone in &crowd {
        api.remove(gone);
    }
    engine.admits(&arriving).await;
    assert!(api.count("get deployments") > 1000 && api.state().most_in_flight <= MOST_AT_ONCE);
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_reported_every_half_hour_until_its_namespace_is_going() {
    let api = cluster(&[crd("acme", &[]), deployment("a", "acme"), deployment("b", "team")]);
    let engine = start(&api).await;
    pass(65 * 60).await;
    assert_eq!((engine.installed(), events(&api, "ForeignInstallation")), (2, 3));

    let mut going = namespace("b");
    going["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    api.put(&going);
    pass(11).await;
    assert_eq!(engine.installed(), 1);
    pass(3600).await;
    assert_eq!(events(&api, "ForeignInstallation"), 3);

    api.put(&namespace("b"));
    api.put(&deployment("b", "again"));
    pass(1).await;
    assert_eq!(engine.installed(), 2);
}

#[tokio::test(start_paused = true)]
async fn every_replica_knows_which_release_must_not_be_uninstalled() {
    let api = cluster(&[crd("acme", &[])]);
    let one = start(&api).await;
    let other = start(&api).await;
    let released = |namespace| {
        let mut workload = deployment(namespace, "Helm");
        workload["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": "mine", "meta.helm.sh/release-namespace": "b"});
        workload
    };
    other.create(&released("b")).await.unwrap().assert_denied(Reason::OwnerConflict, "helm uninstall");
    let adoption = Change::Update { old: deployment("a", "acme"), new: released("a") };
    one.ask("tenant", adoption, false).await.unwrap().assert_denied(Reason::OwnerConflict, "forget it");
    other.create(&released("b")).await.unwrap().assert_denied(Reason::OwnerConflict, "forget it");
    pass(601).await;
    other.create(&released("b")).await.unwrap().assert_denied(Reason::OwnerConflict, "helm uninstall");
}
