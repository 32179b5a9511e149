use super::{
    memory::{owned_by, stored_crd, stored_memory},
    *,
};
use crate::{
    rules::{PROTECT, inventory::memory::MOST_RULES},
    testing::rule,
};

async fn replica(api: &MemoryApi) -> Engine {
    start_with(api, owned_by("acme", "nrc")).await
}

fn labelled(mut rule: Value, key: &str, value: &str) -> Value {
    rule["metadata"]["labels"][key] = json!(value);
    rule
}

fn restored(mut rule: Value) -> Value {
    rule["metadata"]["uid"] = json!(format!("new-{}", rule["metadata"]["uid"]));
    labelled(rule, "velero.io/restore-name", "friday")
}

async fn create(api: &MemoryApi, engine: &Engine, user: &str, rule: &Value) {
    assert_eq!(engine.ask(user, Change::Create(rule.clone()), false).await, Ok(Verdict::ALLOW));
    api.put(rule);
}

#[tokio::test(start_paused = true)]
async fn a_writers_rule_is_known_to_every_replica_and_after_a_restart_whichever_admitted_it() {
    let api = cluster(&[crd("", &[])]);
    let replicas = [replica(&api).await, replica(&api).await];
    let rules: Vec<_> = (0..40).map(|number| rule(&number.to_string(), "a")).collect();
    for (rule, replica) in rules.iter().zip(replicas.iter().cycle()) {
        create(&api, replica, "provider", rule).await;
        sleep(Duration::from_millis(30)).await;
    }
    pass(1).await;

    for replica in replicas.into_iter().chain([replica(&api).await]) {
        assert_eq!(replica.failure(Duty::Memory), None);
        for rule in &rules {
            assert!(replica.protects(rule).await, "{rule}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_a_failed_create_and_a_restore_take_nothing() {
    let api = cluster(&[crd("", &[])]);
    let engine = replica(&api).await;
    engine.ask("provider", Change::Create(rule("tried", "a")), true).await.unwrap();
    api.put(&rule("tried", "a"));
    engine.ask("provider", Change::Create(rule("failed", "a")), false).await.unwrap();
    create(&api, &engine, "provider", &restored(rule("theirs", "a"))).await;
    create(&api, &engine, "tenant", &rule("gpu", "a")).await;
    pass(1).await;
    assert_eq!(stored_memory(&api), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_forgotten_once_deleted_or_given_away() {
    let api = cluster(&[crd("", &[])]);
    let engine = replica(&api).await;
    let [deleted, given] = [rule("deleted", "a"), rule("given", "a")];
    for rule in [&deleted, &given] {
        create(&api, &engine, "provider", rule).await;
    }
    pass(1).await;
    assert!(engine.protects(&given).await);

    api.remove(&deleted);
    api.put(&labelled(given.clone(), PROTECT, "false"));
    pass(1).await;
    api.put(&given);
    pass(1).await;
    assert!(!engine.protects(&given).await);
    assert_eq!(stored_memory(&api), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_restored_rule_is_the_owners_if_the_original_was_and_a_namesake_is_not() {
    let original = cluster(&[crd("", &[])]);
    let engine = replica(&original).await;
    for name in ["network", "storage"] {
        create(&original, &engine, "provider", &rule(name, "a")).await;
    }
    pass(1).await;

    let api = cluster(&[stored_crd(&original)]);
    let engine = replica(&api).await;
    pass(300).await;
    let mut namesake = rule("storage", "b");
    namesake["metadata"]["uid"] = json!("another");
    for (rule, expected) in
        [(restored(rule("network", "a")), true), (restored(rule("gpu", "a")), false), (namesake, false)]
    {
        api.put(&rule);
        pass(1).await;
        assert_eq!(engine.protects(&rule).await, expected, "{rule}");
    }
    pass(400).await;
    assert!(!stored_memory(&api).as_str().unwrap().contains("storage"));
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_list_rules_nothing_is_forgotten_and_labels_still_count() {
    let api = cluster(&[crd("", &[])]);
    let first = replica(&api).await;
    create(&api, &first, "provider", &rule("network", "a")).await;
    pass(1).await;
    drop(first);

    api.state().refusals.insert("list nodereadinessrules", 403);
    let engine = replica(&api).await;
    pass(3600).await;
    assert!(engine.failure(Duty::Protection).unwrap().contains("cannot list nodereadinessrules"));
    assert_eq!(engine.not_ready_reason(), None);
    assert!(engine.protects(&rule("network", "a")).await);
    let with_labels =
        labelled(labelled(rule("other", "a"), PROTECT, &profile().name), &profile().owner_label, "acme");
    assert!(engine.protects(&with_labels).await);
}

#[tokio::test(start_paused = true)]
async fn rules_are_watched_once_their_crd_exists() {
    let api = cluster(&[]);
    let engine = replica(&api).await;
    assert_eq!((api.count("list nodereadinessrules"), engine.failure(Duty::Protection)), (0, None));

    api.put(&crd("", &[]));
    create(&api, &engine, "provider", &rule("network", "a")).await;
    pass(1).await;
    engine.create(&rule("mine", "a")).await.unwrap().assert_denied(Reason::TaintConflict, "network");
}

#[tokio::test(start_paused = true)]
async fn of_two_thousand_rules_only_the_first_are_remembered() {
    let api = cluster(&[crd("", &[])]);
    let engine = replica(&api).await;
    for number in 0..2000 {
        create(&api, &engine, "provider", &rule(&number.to_string(), "a")).await;
        if number % 100 == 0 {
            pass(1).await;
        }
    }
    pass(1).await;
    assert_eq!(stored_memory(&api).as_str().unwrap().matches("uid-of-").count(), MOST_RULES);
    assert!(engine.protects(&rule("0", "a")).await && !engine.protects(&rule("1999", "a")).await);
}
