use super::*;

#[tokio::test(start_paused = true)]
async fn a_dropped_engine_leaves_no_task_and_makes_no_call() {
    let api = cluster(&[deployment("a", "acme")]);
    let alive = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let engine = start(&api).await;
    assert!(alive() > 5 && engine.not_ready_reason().is_none());
    drop(engine);
    let calls = api.state().calls.len();
    pass(3600).await;
    assert_eq!((alive(), api.state().calls.len()), (0, calls));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_panics_makes_it_unready_and_ends_its_verdicts() {
    let mut engine = start(&cluster(&[])).await;
    engine.tasks.spawn("shaky", async { panic!("a bug") });
    assert!(engine.tasks().failed().await.contains("shaky"));
    assert!(engine.not_ready_reason().unwrap().contains("shaky"));
    assert!(engine.create(&deployment("a", "acme")).await.unwrap_err().contains("the guard has stopped"));
}

#[tokio::test(start_paused = true)]
async fn two_engines_in_one_process_know_nothing_of_each_other() {
    let [one, other] = ["acme", "team"].map(|owner| cluster(&[crd(owner, &[])]));
    let one = start(&one).await;
    let other = start(&other).await;
    one.admits(&deployment("a", "acme")).await;
    other.create(&deployment("a", "acme")).await.unwrap().assert_denied(Reason::OwnerConflict, "team");
}
