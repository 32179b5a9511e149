//! With `protect`, the declaration alone protects files that have no label of the owner's.

use serde_json::{Value, json};

use crate::harness::{
    ADMIN, Cluster, Guard, PROVIDER, TENANT,
    objects::{Edit, binding, controller, installation, path, role},
    until,
};

pub fn declaration(accounts: &[&str]) -> Value {
    let runs_as: Vec<_> =
        accounts.iter().map(|name| format!("user:system:serviceaccount:a:{name}")).collect();
    json!({"owner": {"name": "acme", "writers": ["user:provider"], "runsAs": runs_as}})
}

impl Cluster {
    /// Waits until a tenant may not delete the object.
    ///
    /// Do not use it after a reinstall. The API server reloads policies once a second, so the last installation's
    /// protection could end the wait, and then lapse.
    pub fn await_protection(&self, path: &str) {
        let deletion = || self.call(TENANT, "DELETE", &format!("{path}?dryRun=All"), None);
        until(&format!("{path} to be protected"), || deletion().mentions("NotAWriter"));
    }
}

pub fn list(objects: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

#[test]
fn what_the_controller_needs_is_the_owners_whether_it_came_before_the_guard_or_after() {
    for comes_first in [true, false] {
        let (cluster, files) = (Cluster::start(), installation("a", "nrc"));
        let install = || cluster.kubectl(PROVIDER, "apply -f -", list(&files));
        if comes_first {
            install().passes();
        }
        let _guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
        if !comes_first {
            install().passes();
        }
        for object in &files {
            cluster.await_protection(&path(object));
            let applied = cluster.kubectl(TENANT, "apply -f -", object.clone().labelled("version", "older"));
            drop(if object["kind"] == "Namespace" { applied.passes() } else { applied.denied("NotAWriter") });
            cluster.patch(TENANT, object, &json!({}).labelled("cost-centre", "7")).passes();
        }
        cluster.kubectl(TENANT, "delete -f -", list(&files)).denied("NotAWriter").never_says("deleted");
        cluster.kubectl(PROVIDER, "delete -f -", list(&files[1..])).passes();
        install().passes().never_says("does not match");
    }
}

#[test]
fn a_role_is_the_owners_only_while_nobody_else_is_bound_to_it() {
    let cluster = Cluster::start();
    let guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
    let (shared, view) = (role("", "shared"), role("", "view"));
    let theirs = binding("b", &shared, "b", "shop");
    for object in
        [&shared, &binding("", &shared, "a", "nrc"), &binding("", &view, "a", "nrc").named("viewer")]
    {
        cluster.given(object);
    }
    cluster.await_protection(&path(&shared));
    let edit = |role| {
        cluster.patch(TENANT, role, &json!({"rules": [{"nonResourceURLs": ["/x"], "verbs": ["get"]}]}))
    };
    edit(&shared).denied("NotAWriter").says("ClusterRole shared");
    edit(&view).passes();
    cluster.create(TENANT, &theirs).passes();
    until("the role to count as shared", || edit(&shared).ok);

    cluster.close_every_entry_without(guard);
    cluster.given(&role("b", "other"));
    cluster.delete(TENANT, &role("b", "other")).passes();
    cluster.delete(TENANT, &theirs).passes();
    cluster.delete(PROVIDER, &shared).passes();
}

#[test]
fn without_the_right_to_read_bindings_it_says_so_and_protects_the_rest() {
    let (cluster, files) = (Cluster::start(), installation("a", "nrc"));
    cluster.kubectl(PROVIDER, "apply -f -", list(&files)).passes();
    cluster.given_record("", &[]);
    cluster.write("values.json", declaration(&["nrc"]).to_string());
    cluster.deploy(4, "deploy/chart", "-f values.json").passes();
    let guard = Guard::deployed(&cluster);
    cluster.await_protection(&path(&role("", "nrc")));
    drop(guard);

    let own_role = role("", "node-readiness-guard");
    let mut rules = cluster.get(&path(&own_role)).json()["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "rolebindings");
    cluster.patch(ADMIN, &own_role, &json!({"rules": rules})).passes();
    let guard = Guard::deployed(&cluster);
    guard.await_metric("failing{duty=\"protection\"", 1);
    cluster
        .cli(PROVIDER, "status", "")
        .has_code(1)
        .says("protection is failing (Forbidden)")
        .says("rolebindings");
    cluster.cli(PROVIDER, "status", "").says("uses ClusterRole nrc, which is not protected");
    for object in files.iter().filter(|each| !each["kind"].as_str().unwrap().ends_with("Role")) {
        cluster.delete(TENANT, object).denied("NotAWriter");
    }
}

#[test]
fn a_tenant_cannot_wedge_the_owners_helm_release() {
    let files = installation("a", "nrc");
    let (chart, secret) = (&files[1..], "/api/v1/namespaces/a/secrets/sh.helm.release.v1.nrc.v1");
    for version in [3, 4] {
        let cluster = Cluster::start();
        let _guard = Guard::keeping(&cluster, &declaration(&["nrc"]), "");
        cluster.helm_with(version, PROVIDER, "install nrc -n a", chart).passes();
        cluster.await_protection(secret);
        cluster.await_protection(&path(&role("", "nrc")));
        cluster.helm_only(version, TENANT, "uninstall nrc -n a").has_code(1);
        cluster.helm_with(version, TENANT, "upgrade nrc -n a", chart).has_code(1).says("release \"nrc\"");
        cluster.helm_only(version, TENANT, "rollback nrc 1 -n a").has_code(1).says("NotAWriter");
        cluster.call(TENANT, "DELETE", "/api/v1/namespaces/a/secrets", None).says("NotAWriter");

        let stored = cluster.get(secret).json();
        cluster.call(TENANT, "PUT", secret, Some(&stored.clone().labelled("backup", "daily"))).passes();
        let restored = stored.named("restored").with(&["metadata", "resourceVersion"], "");
        cluster.create(TENANT, &restored).passes();
        cluster.delete(ADMIN, &restored).passes();
        let new_revision = restored.labelled("status", "pending-install");
        cluster.dry_run(TENANT, &new_revision).has_code(403).says("NotAWriter");
        cluster.helm_with(version, TENANT, "install shop -n a", &[role("a", "shop")]).passes();
        cluster.helm_only(version, TENANT, "uninstall shop -n a").passes();

        cluster.helm_with(version, PROVIDER, "upgrade nrc -n a", chart).passes();
        cluster.helm_only(version, PROVIDER, "uninstall nrc -n a").passes();
        until("the release's name to be free", || cluster.dry_run(TENANT, &new_revision).ok);
    }
}

#[test]
fn status_names_a_release_that_was_wedged_before_and_the_way_out() {
    let cluster = Cluster::start();
    let owner =
        json!({"owner": {"name": "acme", "writers": ["user:provider"], "instance": "nrc", "protect": false}});
    let _guard = Guard::keeping(&cluster, &owner, "");
    cluster.given_record("acme", &[("instance", "nrc"), ("writers", "user:provider")]);
    for version in [3, 4] {
        let chart = [controller("a", "")];
        cluster.helm_with(version, PROVIDER, "install nrc -n a", &chart).passes();
        cluster.helm_only(version, TENANT, "uninstall nrc -n a").has_code(1);
        cluster
            .cli(PROVIDER, "status", "")
            .has_code(1)
            .says("WedgedRelease")
            .says("`helm rollback nrc 1 -n a`");
        cluster.helm_only(version, PROVIDER, "rollback nrc 1 -n a").passes();
        cluster.cli(PROVIDER, "status", "").passes().never_says("WedgedRelease");
        cluster.helm_with(version, PROVIDER, "upgrade nrc -n a", &chart).passes();
        cluster.helm_only(version, PROVIDER, "uninstall nrc -n a").passes();
    }
}

#[test]
fn status_prints_the_values_for_what_runs_and_then_what_they_protect() {
    let cluster = Cluster::start();
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "webhook", "namespace": "a"},
        "spec": {"selector": {"app": "nrc"}, "ports": [{"port": 443}]},
    });
    cluster.given_record("", &[]);
    cluster
        .kubectl(PROVIDER, "apply -f -", list(&[installation("a", "nrc"), vec![service]].concat()))
        .passes();
    let printed = cluster.cli(PROVIDER, "status -o json", "").json()["profiles"][0]["matchingOwner"].take();
    let _guard = Guard::keeping(&cluster, &json!({"owner": printed}), "");
    cluster.await_protection(&path(&role("a", "nrc")));
    let report = || cluster.cli(PROVIDER, "status -o json", "").passes().never_says("MissingOwnerLabel");
    until("the record", || cluster.get(crate::harness::objects::CRD).mentions("guard/protect"));
    let protected = report().says("Service a/webhook").json()["profiles"][0]["protected"].take();
    let kinds: Vec<_> =
        protected.as_array().unwrap().iter().map(|each| each["kind"].as_str().unwrap()).collect();
    let expected = "CustomResourceDefinition Deployment Namespace ServiceAccount Role ClusterRole RoleBinding ClusterRoleBinding";
    assert_eq!(kinds.join(" "), expected);
}

#[test]
fn the_guide_from_kustomize_to_helm_ends_with_the_release_protected_and_nothing_else() {
    for version in [3, 4] {
        let (cluster, old, new) = (Cluster::start(), installation("a", "old"), installation("a", "new"));
        cluster.given_record("", &[]);
        cluster.kubectl(PROVIDER, "apply -f -", list(&old)).passes();
        let moving = declaration(&["old", "new"]).with(&["owner", "instance"], "nrc");
        let guard = Guard::keeping(&cluster, &moving, "");
        cluster.helm_with(version, PROVIDER, "install nrc -n a --skip-crds", &new[1..]).passes();
        cluster.cli(PROVIDER, "status", "").has_code(1).says("a/old");
        cluster.kubectl(PROVIDER, "delete -f -", list(&old[1..])).passes();
        drop(guard);

        let _guard = Guard::keeping(&cluster, &declaration(&["new"]), "");
        for object in &new {
            cluster.await_protection(&path(object));
        }
        cluster.cli(PROVIDER, "status", "").passes().says("ClusterRole new").never_says("/old");
    }
}
