//! A tenant applies and deletes each kind of install, beside each kind of provider.

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, GUARD_CHART, Guard, PROVIDER, REGISTRATION, TENANT,
    objects::{self, Edit, MANAGED_BY, controller, crd, namespace, protected, rule, rules_webhook},
    until,
};

const PROTECT: &str = "node-readiness-guard/protect";
const POLICY: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/node-readiness-guard";

/// What the operator's install holds besides its Namespace and CRD.
fn install(namespace: &str) -> Vec<Value> {
    let rbac = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "nrc"}});
    let account = json!({"kind": "ServiceAccount", "name": "nrc", "namespace": namespace});
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nrc", "namespace": namespace}}),
        rbac("ClusterRole"),
        rbac("ClusterRoleBinding")
            .with(
                &["roleRef"],
                json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "nrc"}),
            )
            .with(&["subjects"], json!([account])),
        controller(namespace, ""),
    ]
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items.into_iter().collect::<Value>()})
}

fn guarded(owner: &str) -> (Cluster, Guard) {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    cluster
        .deploy(3, GUARD_CHART, &format!("--set owner.name=acme,owner.writers={{user:provider}},{owner}"))
        .passes();
    let guard = Guard::deployed(&cluster);
    until("the policy", || !cluster.dry_run(TENANT, &rules_webhook("b")).ok);
    (cluster, guard)
}

fn survives_every_install(cluster: &Cluster, ours: Vec<Value>) {
    let ours = list(ours.into_iter().chain([crd()]));
    let state = || cluster.kubectl(PROVIDER, "get -o json --show-managed-fields -f -", &ours).passes().out;
    let before = state();
    for (place, is_full) in [("a", false), ("a", true), ("b", true)] {
        // Only a Namespace that holds the controller is protected.
        let home = (place == "a" && before.contains("\"Deployment\"")).then(|| namespace(place));
        let items = home
            .into_iter()
            .chain([crd()])
            .chain(install(place))
            .chain(is_full.then(|| rules_webhook(place)));
        let theirs = list(items.map(|each| each.labelled(MANAGED_BY, "kustomize")));
        for verb in
            ["apply", "apply --server-side --force-conflicts", "delete --ignore-not-found --wait=false"]
        {
            cluster
                .kubectl(TENANT, &format!("{verb} -f -"), &theirs)
                .denied("NotAWriter")
                .says("already provided");
            cluster.dry_run(TENANT, &rule("network")).passes();
        }
    }
    for helm in [3, 4] {
        let adopting = cluster.helm_with(
            helm,
            TENANT,
            &format!("install theirs{helm} -n b --take-ownership"),
            &install("b"),
        );
        let has_adopted = before.contains("ClusterRole");
        assert_eq!(adopting.has_code(1).mentions("helm uninstall"), !has_adopted);
        cluster.helm_only(helm, TENANT, &format!("uninstall theirs{helm} -n b"));
    }
    assert_eq!(state(), before);
    cluster.create(TENANT, &rule("network")).passes();
    cluster.get("/api/v1/namespaces/a").passes().never_says("Terminating");
}

#[test]
fn a_provider_that_uses_kustomize_stays_whole() {
    let (cluster, _guard) = guarded("owner.namespace=a");
    let mut webhook = protected(rules_webhook("a").named("ours"));
    webhook["webhooks"][0]["failurePolicy"] = json!("Ignore");
    let ours: Vec<_> =
        install("a").into_iter().chain([namespace("a"), webhook.clone()]).map(protected).collect();
    cluster.kubectl(PROVIDER, "apply -f -", list(ours.clone())).passes();
    survives_every_install(&cluster, ours);

    cluster.delete(TENANT, &webhook).has_code(403).says("NotAWriter");
    for change in [rules_webhook("b").named("ours"), json!({"metadata": {"labels": {PROTECT: null}}})] {
        cluster.patch(TENANT, &webhook, &change).has_code(403).says("NotAWriter");
    }
    let mut injected = webhook.clone();
    injected["webhooks"][0]["clientConfig"]["caBundle"] = json!("bmV3");
    cluster.patch(TENANT, &webhook, &injected).passes();

    cluster.given(&protected(namespace("stale")).labelled(MANAGED_BY, "former"));
    let status = cluster
        .cli(PROVIDER, "status", "")
        .says("ValidatingWebhookConfiguration ours")
        .says("ClusterRole nrc");
    status.says("Namespace stale has no effect");
}

#[test]
fn a_provider_that_uses_helm_stays_whole_and_cannot_be_scaled_away() {
    let (cluster, guard) = guarded("owner.namespace=a,owner.instance=nrc");
    let chart: Vec<_> =
        install("a").into_iter().map(|each| each.labelled(PROTECT, "node-readiness-controller")).collect();
    cluster.helm_with(4, PROVIDER, "install nrc -n a", &chart).passes();
    guard.await_metric("installations", 1);
    survives_every_install(&cluster, chart.clone());

    cluster.given(&objects::unrelated("a", "shop"));
    let scale = |user, name, count| {
        cluster.kubectl(user, &format!("scale -n a deployment/{name} --replicas {count}"), "")
    };
    scale(TENANT, "nrc", 0).denied("NotAWriter");
    for (user, name, count) in
        [(TENANT, "shop", 0), (TENANT, "nrc", 2), (PROVIDER, "nrc", 0), (PROVIDER, "nrc", 1)]
    {
        scale(user, name, count).passes();
    }
    cluster.helm_with(4, PROVIDER, "upgrade nrc -n a", &chart).passes();
}

#[test]
fn a_provider_outside_the_cluster_stays_whole_and_the_policy_follows_the_registration() {
    let (cluster, _guard) = guarded("owner.namespace=a");
    cluster.cli(PROVIDER, "status", "").says("NoRunsAs");
    survives_every_install(&cluster, Vec::new());

    let policy = cluster.get(POLICY).json();
    assert_eq!(
        policy["metadata"]["ownerReferences"][0]["uid"],
        cluster.get(REGISTRATION).json()["metadata"]["uid"]
    );
    let weakened =
        json!({"spec": {"matchConstraints": {"objectSelector": {"matchLabels": {"no": "match"}}}}});
    cluster.call(TENANT, "PATCH", POLICY, Some(&weakened)).passes();
    until("the edit to be undone", || cluster.get(POLICY).json()["spec"] == policy["spec"]);
    cluster.call(ADMIN, "DELETE", REGISTRATION, None).passes();
    until("the policy to go", || cluster.get(POLICY).code == 404);
}
