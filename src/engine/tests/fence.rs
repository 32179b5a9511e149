use super::{keepers::declaring, *};
use crate::policy::fence::Phase;

fn lease(second: u64) -> Value {
    let spec = json!({"holderIdentity": format!("pod-{second}"), "leaseDurationSeconds": 15});
    json!({"kind": "Lease", "metadata": {"name": profile().leases()[0], "namespace": "a"}, "spec": spec})
}

async fn replica(api: &MemoryApi) -> Engine {
    start_with(api, declaring(&crd("acme", &[("writers", "user:provider"), ("runs-as", "user:nrc")]))).await
}

async fn lift_taint(engine: &Engine) -> Verdict {
    let node = |taints| json!({"kind": "Node", "metadata": {"name": "n"}, "spec": {"taints": taints}});
    let change = Change::Update { old: node(json!([{"key": "readiness.k8s.io/a"}])), new: node(json!([])) };
    engine.ask("tenant", change, false).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rival_is_known_to_every_replica_at_once_but_a_dry_run_makes_none() {
    let api = cluster(&[]);
    let (one, other) = (replica(&api).await, replica(&api).await);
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
async fn it_gives_way_forgets_its_rivals_and_keeps_its_schedule_through_a_restart() {
    let api = cluster(&[]);
    let engine = replica(&api).await;
    engine.create(&lease(0)).await.unwrap().assert_denied(Reason::LeaderElsewhere, "tenant");
    pass(126).await;
    engine.create(&lease(0)).await.unwrap().assert_warns("nobody else leads");
    assert_eq!((lift_taint(&engine).await, events(&api, "FenceGivenWay")), (Verdict::ALLOW, 1));

    drop(engine);
    let engine = replica(&api).await;
    let phase = || engine.caches()[0].snapshot().recent.fence;
    pass(555).await;
    assert_eq!(phase(), Phase::GivenWay);
    pass(10).await;
    assert_eq!(phase(), Phase::Trial);
    for second in 0..60 {
        api.put(&lease(second));
        pass(1).await;
    }
    assert_eq!(phase(), Phase::Up);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_share_still_fences_and_says_so() {
    let api = cluster(&[]);
    api.change(|state| state.refusals.insert("get leases", 403));
    let engine = replica(&api).await;
    engine.create(&lease(0)).await.unwrap().assert_denied(Reason::LeaderElsewhere, "tenant");
    lift_taint(&engine).await.assert_denied(Reason::NotTheController, "tenant");
    assert!(engine.trouble(Duty::Fence).unwrap().contains("HTTP 403"));
}
