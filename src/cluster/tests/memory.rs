use super::{
    reconcilers::{declaring, keeping},
    *,
};
use crate::{config::record::MEMORY, testing::LEASE, tls::Trust};

const ACCOUNT: &str = "system:serviceaccount:a:default";

pub(super) fn owned_by(name: &str, user_name: &str) -> Settings {
    let runs_as = format!("user:{user_name}");
    declaring(&crd(name, &[("writers", "user:provider"), ("runs-as", &runs_as), ("protect", "true")]))
}

/// Upstream's Deployment, which only its account makes the owner's.
fn running_as(account: &str) -> Value {
    let mut workload = deployment("a", "kustomize");
    workload["spec"]["template"]["spec"]["serviceAccountName"] = json!(account);
    workload
}

fn lease(renewal: u32) -> Value {
    let spec = json!({"holderIdentity": format!("pod-{renewal}"), "leaseDurationSeconds": 15});
    json!({"kind": "Lease", "metadata": {"name": LEASE, "namespace": "b"}, "spec": spec})
}

/// The controller takes its Lease in `b`, and renews it once.
async fn lead(api: &MemoryApi, engine: &Engine) {
    assert_eq!(engine.ask(ACCOUNT, Change::Create(lease(0)), false).await, Ok(Verdict::ALLOW));
    for renewal in 0..2 {
        api.put(&lease(renewal));
        pass(1).await;
    }
}

pub(super) fn stored_crd(api: &MemoryApi) -> Value {
    api.all("customresourcedefinitions").remove(0)
}

pub(super) fn stored_memory(api: &MemoryApi) -> Value {
    stored_crd(api)["metadata"]["annotations"][MEMORY].take()
}

impl Engine {
    pub(super) async fn protects(&self, object: &Value) -> bool {
        let verdict = self.ask("tenant", Change::Delete(object.clone()), true).await.unwrap();
        verdict.denial().is_some_and(|denial| denial.reason == Reason::NotAWriter)
    }

    fn has_an_own_controller(&self) -> bool {
        self.caches()[0].inventory().own_controllers().count() == 1
    }
}

#[tokio::test(start_paused = true)]
async fn a_renamed_controller_stays_the_owners_while_its_first_account_is_in_runs_as() {
    let api = cluster(&[crd("", &[]), running_as("default")]);
    drop(start_with(&api, owned_by("acme", ACCOUNT)).await);
    api.put(&running_as("renamed"));

    for (name, user_name, expected) in
        [("mistyped", ACCOUNT, false), ("acme", "someone-else", false), ("acme", ACCOUNT, true)]
    {
        let engine = start_with(&api, owned_by(name, user_name)).await;
        assert_eq!(engine.has_an_own_controller(), expected, "{name} {user_name}");
    }
    let engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
    assert!(engine.protects(&api.all("deployments")[0]).await);
    let renewal = engine.ask("system:serviceaccount:a:renamed", Change::Create(lease(0)), false);
    assert_eq!(renewal.await, Ok(Verdict::ALLOW));
}

#[tokio::test(start_paused = true)]
async fn another_workload_of_the_same_name_is_the_owners_only_if_it_was_restored() {
    for is_restored in [true, false] {
        let api = cluster(&[crd("", &[]), running_as("default")]);
        let engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
        api.remove(&running_as("default"));
        pass(60).await;
        let mut again = running_as("renamed");
        again["metadata"]["labels"]["velero.io/restore-name"] = json!(is_restored.then_some("friday"));
        api.put(&again);
        pass(1).await;
        assert_eq!(engine.has_an_own_controller(), is_restored);
    }
}

#[tokio::test(start_paused = true)]
async fn an_uninstalled_controller_is_forgotten_but_not_while_its_watch_is_broken() {
    let api = cluster(&[crd("", &[]), running_as("default")]);
    let _engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
    api.remove(&running_as("default"));
    pass(1).await;
    api.change(|state| (state.refusals.insert("watch deployments", 429), state.connections_cut += 1));
    pass(3000).await;
    assert!(stored_memory(&api).is_string());
    api.change(|state| state.refusals.clear());
    pass(60).await;
    assert_eq!(stored_memory(&api), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn hosted_outlasts_the_guard_and_ends_with_a_workload_another_runs_as_or_the_lease() {
    for end in ["workload", "runsAs", "lease"] {
        let api = cluster(&[crd("", &[])]);
        lead(&api, &start_with(&api, owned_by("acme", ACCOUNT)).await).await;
        // Another release, which has none of the first one's Leases.
        let mut engine = launch_from(&MemoryApi::default(), &api, owned_by("acme", ACCOUNT));
        pass(3600).await;
        assert!(engine.protects(&lease(0)).await && engine.protects(&namespace("b")).await);

        match end {
            "workload" => api.put(&running_as("default")),
            "runsAs" => engine = start_with(&api, owned_by("acme", "someone-else")).await,
            _ => api.remove(&lease(0)),
        }
        pass(1).await;
        api.remove(&running_as("default"));
        pass(3600).await;
        assert!(!engine.protects(&lease(0)).await && !engine.protects(&namespace("b")).await, "{end}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_pods_renewal_after_a_restart_of_the_guard_is_no_hosted_controller() {
    let api = cluster(&[crd("", &[]), running_as("default")]);
    lead(&api, &start_with(&api, owned_by("acme", ACCOUNT)).await).await;
    api.remove(&running_as("default"));
    let engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
    api.put(&lease(2));
    pass(3600).await;
    assert!(!engine.protects(&namespace("b")).await);
    api.put(&lease(3));
    pass(1).await;
    assert!(engine.protects(&namespace("b")).await);
}

#[tokio::test(start_paused = true)]
async fn a_memory_that_is_wiped_or_does_not_parse_is_written_again() {
    let api = cluster(&[crd("", &[]), running_as("default")]);
    let engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
    let written = stored_memory(&api);
    for (damaged, reports) in [(json!(null), 0), (json!("{"), 1), (json!(r#"{"version":2,"owners":[]}"#), 2)]
    {
        let mut crd = stored_crd(&api);
        crd["metadata"]["annotations"][MEMORY] = damaged;
        api.put(&crd);
        pass(1).await;
        assert_eq!(stored_memory(&api), written);
        assert_eq!(events(&api, "InvalidMemory"), reports);
        assert!(engine.has_an_own_controller());
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_version_of_the_memory_is_read_whole_and_left_alone() {
    let fixture = include_str!("../../../tests/fixtures/v5/memory.json");
    let mut renamed = running_as("renamed");
    renamed["metadata"]["uid"] = json!("6f1c0c52-8a53-4b0e-9a57-0d6f3c1b2a41");
    let api = cluster(&[crd("", &[("memory", fixture)]), renamed, lease(0)]);
    let engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
    assert!(engine.has_an_own_controller() && engine.protects(&namespace("b")).await);
    assert_eq!(stored_memory(&api), fixture);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_list_yet_neither_admits_damage_nor_weakens_the_registration() {
    let role = json!({"kind": "ClusterRole", "metadata": {"name": "manager"}});
    let binding = json!({
        "kind": "ClusterRoleBinding", "metadata": {"name": "manager"},
        "roleRef": {"kind": "ClusterRole", "name": "manager"}, "subjects": [{"kind": "User", "name": "nrc"}],
    });
    let api = cluster(&[binding]);
    let settings = || keeping(owned_by("acme", "nrc"), Trust::Injected);
    let first = start_with(&api, settings()).await;
    api.change(|state| state.refusals.insert("list clusterrolebindings", 429));
    let calls = api.state().calls.len();
    assert!(first.protects(&role).await && api.state().calls.len() == calls);

    drop(first);
    let writes = api.count("patch validatingwebhookconfigurations");
    let second = start_with(&api, settings()).await;
    let undecided = second.ask("tenant", Change::Delete(role.clone()), true).await.unwrap_err();
    assert!(undecided.contains("not yet listed"), "{undecided}");
    assert!(second.failure(Duty::Protection).unwrap().contains("HTTP 429"));
    assert_eq!(second.ask("provider", Change::Delete(role.clone()), true).await, Ok(Verdict::ALLOW));

    api.change(|state| state.refusals.clear());
    pass(10).await;
    assert!(second.protects(&role).await && second.not_ready_reason().is_none());
    assert_eq!(api.count("patch validatingwebhookconfigurations"), writes);
}

#[tokio::test(start_paused = true)]
async fn the_inventory_names_a_releases_workloads_whether_they_come_before_its_controller_or_after() {
    let of_release = |name: &str, release: &str| {
        let mut workload = named(running_as("default"), name);
        workload["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": release});
        if name != "nrc" {
            workload["spec"] = json!({});
        }
        workload
    };
    let api = cluster(&[of_release("before", "nrc"), of_release("anothers", "shop")]);
    let engine = start_with(&api, owned_by("acme", ACCOUNT)).await;
    for name in ["nrc", "after"] {
        api.put(&of_release(name, "nrc"));
        pass(1).await;
    }
    let inventory = engine.caches()[0].inventory();
    assert_eq!(
        inventory.workloads.keys().map(|each| &each.name).collect::<Vec<_>>(),
        ["after", "before", "nrc"]
    );
}
