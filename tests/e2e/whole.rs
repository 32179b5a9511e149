//! A tenant's clean-up leaves the owner's whole installation, with no setting but the owner, its writers and `runsAs`.

use serde_json::{Value, json};

use crate::{
    harness::{
        ADMIN, Cluster, Guard, PROVIDER, TENANT,
        objects::{
            CRD, Edit, binding, controller, installation, lease, namespace, path, protected, role, rule,
            rules_webhook, widget_crd,
        },
        until,
    },
    unlabelled::{declaration, list},
};

pub const UPSTREAMS_CONTROLLER: &str = "nrr-controller-manager";

pub fn in_namespace(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

pub fn service(namespace: &str, name: &str) -> Value {
    in_namespace("Service", namespace, name).with(&["spec", "ports"], json!([{"port": 443}]))
}

/// The controller's webhook, failing open so that rules can be written with nothing behind it.
fn webhook(namespace: &str, name: &str) -> Value {
    let mut webhook = rules_webhook(namespace).named(name);
    webhook["webhooks"][0]["failurePolicy"] = json!("Ignore");
    webhook
}

/// Laid out like upstream's full install.
pub fn full_install(home: &str) -> Vec<Value> {
    let certificate =
        in_namespace("Certificate", home, "nrr-serving-cert").with(&["apiVersion"], "example.com/v1alpha1");
    let unbound = [
        role("", "nrr-metrics-reader"),
        service(home, "nrr-webhook-service"),
        certificate,
        webhook(home, "nrr-validating-webhook-configuration"),
    ];
    [installation(home, UPSTREAMS_CONTROLLER), unbound.into()].concat()
}

pub fn with_the_full_install() -> (Cluster, Guard) {
    let cluster = Cluster::start();
    let names = json!({"kind": "Certificate", "plural": "certificates"});
    let certificates = widget_crd().named("certificates.example.com").with(&["spec", "names"], names);
    cluster.given(&certificates.with(&["spec", "scope"], "Namespaced"));
    cluster.given_record("", &[]);
    let guard = Guard::keeping(&cluster, &declaration(&[UPSTREAMS_CONTROLLER]), "");
    cluster.kubectl(PROVIDER, "apply --server-side -f -", list(&full_install("a"))).passes();
    for object in full_install("a") {
        cluster.await_protection(&path(&object));
    }
    (cluster, guard)
}

pub fn hosted() -> Value {
    json!({"owner": {"name": "acme", "writers": ["user:provider"], "runsAs": ["user:acme-nrc"]}})
}

impl Cluster {
    fn try_deleting(&self, user: &str, object: &Value) -> crate::harness::Outcome {
        self.call(user, "DELETE", &format!("{}?dryRun=All", path(object)), None)
    }

    /// What `status` lists as protected, each as `KIND NAME`.
    fn protected_objects(&self) -> Vec<String> {
        let listed = self.cli(PROVIDER, "status -o json", "").json()["profiles"][0]["protected"].take();
        listed.as_array().unwrap().iter().map(kind_and_name).collect()
    }
}

fn kind_and_name(object: &Value) -> String {
    let name = object["name"].as_str().or(object["metadata"]["name"].as_str());
    format!("{} {}", object["kind"].as_str().unwrap(), name.unwrap())
}

#[test]
fn upstreams_names_are_protected_and_status_lists_exactly_those() {
    let (cluster, _guard) = with_the_full_install();
    let tenants = [role("", "nrr-reporter"), service("b", "nrr-webhook-service"), service("a", "shop")];
    for object in &tenants {
        cluster.create(TENANT, object).passes();
        cluster.try_deleting(TENANT, object).passes();
    }
    cluster.kubectl(TENANT, "delete -f -", list(&full_install("a"))).has_code(1).never_says("deleted");

    let mut expected: Vec<_> = full_install("a").iter().map(kind_and_name).collect();
    expected.push("CustomResourceDefinition nodereadinessrules.readiness.node.x-k8s.io".to_owned());
    let mut listed = cluster.protected_objects();
    listed.sort();
    expected.sort();
    assert_eq!(listed, expected);

    cluster.kubectl(PROVIDER, "delete -f -", list(&full_install("a")[1..])).passes();
}

#[test]
fn the_owners_webhook_takes_from_others_only_a_ca_bundle_a_namespace_selector_and_their_own_metadata() {
    let (cluster, _guard) = with_the_full_install();
    let ours = webhook("a", "nrr-validating-webhook-configuration");
    let with_field = |field: &[&str], value: Value| {
        let changed = ours["webhooks"][0].clone().with(field, value);
        json!({"webhooks": [changed]})
    };
    let apply = |manager, object: Value| {
        cluster.kubectl(
            TENANT,
            &format!("apply --server-side --force-conflicts --field-manager {manager} -f -"),
            object,
        )
    };

    for harmless in [
        json!({}).labelled("tier", "one"),
        json!({}).labelled("tier", "two"),
        with_field(&["clientConfig", "caBundle"], json!("bmV3")),
    ] {
        cluster.patch(TENANT, &ours, &harmless).passes();
    }
    let injected = json!([{"name": ours["webhooks"][0]["name"], "clientConfig": {"caBundle": "bmV3"}}]);
    apply("injector", ours.clone().with(&["webhooks"], injected)).passes();
    let only = |field: &str, value: Value| {
        ours.clone().with(&["webhooks"], json!([{"name": ours["webhooks"][0]["name"], field: value}]))
    };
    let selector = json!({"matchExpressions": [{"key": "platform", "operator": "DoesNotExist"}]});
    apply("platform", only("namespaceSelector", selector)).passes();
    // These change no value, but the owner's next change would conflict.
    for field in ["failurePolicy", "clientConfig", "rules"] {
        apply("injector", only(field, ours["webhooks"][0][field].clone())).has_code(1).says("NotAWriter");
    }

    for harmful in [
        with_field(&["failurePolicy"], json!("Fail")),
        with_field(&["rules"], json!([])),
        with_field(&["matchConditions"], json!([{"name": "off", "expression": "false"}])),
        json!({}).labelled("helm.sh/chart", "mine-1.0.0"),
        json!({}).with(&["metadata", "annotations", "meta.helm.sh/release-name"], "mine"),
    ] {
        cluster.patch(TENANT, &ours, &harmful).has_code(403).says("NotAWriter");
    }
    apply("tenant", ours).has_code(1).says("NotAWriter");
}

#[test]
fn a_copy_in_another_namespace_repoints_nothing_even_under_a_writers_account() {
    let (cluster, _guard) = with_the_full_install();
    let cluster_scoped: Vec<_> =
        full_install("a").into_iter().filter(|each| each["metadata"]["namespace"].is_null()).collect();
    let state = || cluster.kubectl(PROVIDER, "get -o json -f -", list(&cluster_scoped[2..])).passes().json();
    let pointers = |state: Value| {
        let items = state["items"].as_array().unwrap().clone();
        items.iter().map(|each| json!([each["subjects"], each["webhooks"]])).collect::<Vec<_>>()
    };
    let before = pointers(state());

    let apply =
        |user| cluster.kubectl(user, "apply --server-side --force-conflicts -f -", list(&full_install("b")));
    apply(TENANT).denied("NotAWriter");
    apply(PROVIDER).says("at a copy in namespace b").says("point its webhook at a copy");
    assert_eq!(pointers(state()), before);

    // Once its controller has gone, the owner may move.
    cluster.delete(PROVIDER, &controller("a", "").named(UPSTREAMS_CONTROLLER)).passes();
    until("the move", || apply(PROVIDER).ok);
}

#[test]
fn a_copy_in_another_namespace_takes_no_binding_while_the_guard_is_down() {
    let (cluster, guard) = with_the_full_install();
    let bound_to = |home| binding("", &role("", UPSTREAMS_CONTROLLER), home, UPSTREAMS_CONTROLLER);
    let unrelated = |home| binding("", &role("", "shop"), home, "shop").named("shop");
    cluster.given(&unrelated("a"));
    drop(guard);

    for user in [TENANT, PROVIDER] {
        cluster.patch(user, &bound_to("a"), &bound_to("b")).waits();
    }
    cluster.patch(TENANT, &bound_to("a"), &json!({}).labelled("team", "blue")).passes();
    cluster.patch(TENANT, &unrelated("a"), &unrelated("b")).passes();
    // An upgrade may rename the account.
    let renamed = binding("", &role("", UPSTREAMS_CONTROLLER), "a", "renamed");
    cluster.patch(PROVIDER, &bound_to("a"), &json!({"subjects": renamed["subjects"]})).passes();
}

#[test]
fn a_tenants_helm_uninstall_deletes_nothing_of_the_release_and_spares_other_charts() {
    let extras = [
        in_namespace("ConfigMap", "a", "settings"),
        service("a", "metrics"),
        role("", "viewer"),
        rule("network"),
    ];
    let own = installation("a", "nrc").into_iter().skip(1).chain(extras).chain([webhook("a", "nrc")]);
    let own: Vec<_> = own.map(|each| each.labelled("helm.sh/chart", "nrc-0.5.0")).collect();
    let of_another_chart = in_namespace("ConfigMap", "a", "cache").labelled("helm.sh/chart", "redis-1.0.0");
    let chart = [&own[..], std::slice::from_ref(&of_another_chart)].concat();

    for version in [3, 4] {
        let cluster = Cluster::start();
        cluster.given_record("", &[]);
        let _guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
        cluster.helm_with(version, PROVIDER, "install nrc -n a", &chart).passes();
        cluster.create(TENANT, &rule("gpu")).passes();
        for object in &own {
            cluster.await_protection(&path(object));
        }
        cluster.try_deleting(TENANT, &of_another_chart).passes();
        cluster.patch(TENANT, &rule("network"), &json!({"spec": {"dryRun": true}})).denied("NotAWriter");
        cluster
            .patch(TENANT, &service("a", "metrics"), &json!({"spec": {"selector": {"a": "b"}}}))
            .denied("NotAWriter");

        let as_a_hook = "--as system:serviceaccount:a:hook --as-group system:masters";
        cluster
            .kubectl(
                ADMIN,
                &format!("delete -n a configmap/settings service/metrics --dry-run=server {as_a_hook}"),
                "",
            )
            .passes();
        cluster
            .kubectl(ADMIN, &format!("delete -n a serviceaccount/nrc {as_a_hook}"), "")
            .denied("NotAWriter");

        let listed = cluster.protected_objects();
        assert!(own.iter().all(|each| listed.contains(&kind_and_name(each))), "{listed:?}");
        assert!(!listed.contains(&kind_and_name(&of_another_chart)), "{listed:?}");
        cluster
            .cli(PROVIDER, "status", "")
            .says("anyone may change or delete NodeReadinessRule gpu. To protect");

        cluster.helm_only(version, TENANT, "uninstall nrc -n a").has_code(1);
        cluster
            .kubectl(TENANT, "delete nodereadinessrules --all", "")
            .says("NotAWriter")
            .says("\"gpu\" deleted");
        for object in &own {
            cluster.get(&path(object)).passes();
        }

        cluster.helm_with(version, PROVIDER, "upgrade nrc -n a", &chart).passes();
        cluster.helm_only(version, PROVIDER, "uninstall nrc -n a").passes();
    }
}

#[test]
fn a_labelled_rule_is_open_only_to_writers_and_the_controller() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let _guard = Guard::keeping(&cluster, &hosted(), "");
    let ours = protected(rule("network"));
    cluster.create(PROVIDER, &ours).passes();

    cluster.delete(TENANT, &ours).denied("NotAWriter").says("NodeReadinessRule network");
    cluster.patch(TENANT, &ours, &json!({"spec": {"dryRun": true}})).denied("NotAWriter");
    cluster.patch(TENANT, &ours, &json!({}).labelled("tier", "one")).passes();
    cluster.patch("acme-nrc", &ours, &json!({"spec": {"dryRun": true}})).passes();
    cluster.delete(PROVIDER, &ours).passes();
}

#[test]
fn flux_keeps_the_releases_secrets_in_another_namespace_and_they_are_protected_there() {
    let cluster = Cluster::start();
    let _guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
    let release = json!({"meta.helm.sh/release-name": "nrc", "meta.helm.sh/release-namespace": "a"});
    let workload = installation("a", "nrc").pop().unwrap().with(&["metadata", "annotations"], release);
    cluster.create(PROVIDER, &workload.labelled("helm.toolkit.fluxcd.io/namespace", "c")).passes();

    let revision =
        |namespace| in_namespace("Secret", namespace, "v1").labelled("owner", "helm").labelled("name", "nrc");
    cluster.given(&revision("b"));
    cluster.given(&revision("c"));
    cluster.await_protection(&path(&revision("c")));
    cluster.patch(TENANT, &revision("c"), &json!({}).labelled("status", "uninstalling")).says("NotAWriter");
    cluster.delete(TENANT, &revision("b")).passes();
}

#[test]
fn a_hosted_controller_keeps_its_roles_and_the_namespace_of_its_lease_through_a_restart() {
    let cluster = Cluster::start();
    cluster.given_record("", &[]);
    let manager = role("", "nrr-manager-role");
    let to_the_controller =
        json!([{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "acme-nrc"}]);
    cluster.given(&manager);
    cluster.given(&binding("", &manager, "", "").named("hosted").with(&["subjects"], to_the_controller));
    // A copy left this one behind, with a clock that was ahead.
    cluster.given(&lease("b", 0).with(&["spec", "renewTime"], "2200-01-01T00:00:00.000000Z"));

    let guard = Guard::keeping(&cluster, &hosted(), "");
    cluster.try_deleting(TENANT, &namespace("a")).passes();
    cluster.create("acme-nrc", &lease("a", 0)).passes();
    until("the memory", || cluster.get(CRD).mentions("leaseNamespaces"));
    drop(guard);

    let _guard = Guard::keeping(&cluster, &hosted(), "");
    let tenants = binding("", &manager, "a", UPSTREAMS_CONTROLLER);
    cluster.create(TENANT, &tenants).passes();
    cluster.try_deleting(TENANT, &manager).denied("NotAWriter");
    cluster.try_deleting(TENANT, &namespace("a")).denied("NotAWriter");
    cluster.try_deleting(TENANT, &namespace("b")).passes();
    cluster.delete(TENANT, &tenants).passes();
    assert_eq!(
        cluster.protected_objects(),
        [
            "CustomResourceDefinition nodereadinessrules.readiness.node.x-k8s.io",
            "Lease ba65f13e.readiness.node.x-k8s.io",
            "Namespace a",
            "ClusterRole nrr-manager-role",
            "ClusterRoleBinding hosted"
        ]
    );
}

#[test]
fn a_backup_tool_that_is_a_writer_restores_the_lease_and_is_no_rival() {
    let cluster = Cluster::start();
    let guard = Guard::keeping(&cluster, &hosted(), "");
    let from_a_backup = lease("a", 0).with(&["spec", "renewTime"], "2020-01-01T00:00:00.000000Z");
    cluster.create(PROVIDER, &from_a_backup).passes();
    guard.await_metric("rivals", 0);
    cluster.create(PROVIDER, &lease("b", 0)).denied("LeaderElsewhere");
}

#[test]
fn a_recorded_protect_needs_no_declaration_but_a_registration_that_knows_of_it() {
    let (cluster, files) = (Cluster::start(), installation("a", "nrc"));
    cluster.kubectl(PROVIDER, "apply -f -", list(&files)).passes();
    let guard = Guard::keeping(&cluster, &json!({}), "");
    let runs_as = ("runs-as", "user:system:serviceaccount:a:nrc");
    cluster.given_record("acme", &[("writers", "user:provider"), runs_as, ("protect", "true")]);
    for object in &files {
        cluster.await_protection(&path(object));
    }
    assert!(cluster.protected_objects().contains(&"ClusterRole nrc".to_owned()));
    drop(guard);

    let _guard = Guard::start(&cluster, "");
    cluster.cli(PROVIDER, "status", "").says("printed without the owner").never_says("ClusterRole nrc\n");
}

#[test]
fn the_commands_know_a_declared_owner_before_there_is_a_crd() {
    let cluster = Cluster::start();
    let _guard = Guard::keeping(&cluster, &hosted(), "");
    cluster
        .cli(TENANT, "check -f -", controller("b", "kustomize"))
        .has_code(1)
        .says("OwnerConflict")
        .says("acme");
    let report = cluster.cli(TENANT, "status -o json", "").passes().json();
    assert_eq!(report["profiles"][0]["record"]["runsAs"], json!(["user:acme-nrc"]));
}
