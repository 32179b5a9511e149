//! Generated clusters and writes, for holding the rules and the registration's CEL together.
//!
//! The unit tests try very many with an in-process CEL, and the end-to-end tests a sample on a real API server. So
//! every object here is one that an API server accepts.

use fastrand::Rng;
use serde_json::{Value, json};

const RULE_CRD: &str = "nodereadinessrules.readiness.node.x-k8s.io";
const GROUP: &str = "readiness.node.x-k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const LEASE: &str = "ba65f13e.readiness.node.x-k8s.io";
const CONTROLLER: &str = "example.com/node-readiness-controller:v1";
const WIDGET_OPERATOR: &str = "example.com/widget-operator:v1";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const PROTECT: &str = "node-readiness-guard/protect";
const PROFILE: &str = "node-readiness-controller";
const NAMESPACES: [&str; 4] = ["a", "a", "b", "kube-system"];
const NAMES: [&str; 5] = ["nrc", "nrr-controller-manager", "nrr-manager-role", "nrr-webhook-service", "shop"];
const USERS: [&str; 12] = [
    "tenant",
    "tenant",
    "tenant",
    "provider",
    "provider",
    "widget-team",
    "acme-nrc",
    "system:serviceaccount:a:nrc",
    "system:serviceaccount:a:shop",
    "system:serviceaccount:kube-system:nrc-clean-up",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:apiserver",
];

pub struct Write {
    pub user: &'static str,
    pub verb: Verb,
    /// The object to create, or else the stored one.
    pub object: Value,
}

pub enum Verb {
    Create,
    /// A merge patch of the object, or of this subresource.
    Patch(&'static str, Value),
    Delete,
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// An `owner` block. `usual` gives the one of the README.
pub fn owner(rng: &mut Rng, usual: bool) -> Value {
    let account = "user:system:serviceaccount:a:nrc";
    let mut owner = json!({"name": "acme", "writers": ["user:provider"], "runsAs": [account]});
    if !usual {
        owner["runsAs"] = pick(
            rng,
            &[
                json!([account, "user:acme-nrc"]),
                json!(["group:system:serviceaccounts:a"]),
                json!(["user:acme-nrc"]),
                json!([]),
            ],
        );
        owner["namespace"] = pick(rng, &[json!(null), json!(null), json!("a"), json!("kube-system")]);
        owner["instance"] = pick(rng, &[json!(null), json!(null), json!("nrc")]);
        owner["protect"] = json!(!one_in(rng, 5));
    }
    owner
}

/// A second operator, whose writers are not the first one's.
pub fn widgets_profile() -> Value {
    let owner = json!({"name": "team", "writers": ["user:widget-team"], "runsAs": ["user:system:serviceaccount:b:nrc"]});
    json!({"name": "widgets", "crd": "widgets.example.com", "images": ["widget-operator"], "owner": owner})
}

pub fn metadata(rng: &mut Rng, name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "namespace": namespace});
    let release = |name| json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace.unwrap_or("a")});
    let extras = [
        (2, json!({"labels": {MANAGED_BY: pick(rng, &["acme", "ACME", "Helm", "team"])}})),
        (4, json!({"labels": {PROTECT: pick(rng, &[PROFILE, PROFILE, "widgets", "false"])}})),
        (3, json!({"annotations": release(pick(rng, &["nrc", "nrc", "shop"]))})),
        (4, json!({"labels": {"helm.sh/chart": pick(rng, &["nrc-0.5.0", "nrc-v1", "redis-1.0.0"])}})),
        (8, json!({"annotations": {"argocd.argoproj.io/tracking-id": "theirs:/Namespace:a"}})),
        (10, json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1"}]})),
        (12, json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["example.com/hold"]})),
    ];
    for (rarity, extra) in extras {
        if one_in(rng, rarity) {
            json_patch::merge(&mut metadata, &extra);
        }
    }
    // A merge leaves the nulls out.
    merged(json!({}), &metadata)
}

fn containers(image: &str) -> Value {
    json!([{"name": "manager", "image": image}])
}

fn pod_spec(rng: &mut Rng) -> Value {
    let image = pick(rng, &[CONTROLLER, CONTROLLER, WIDGET_OPERATOR, "nginx", "nginx"]);
    let account = pick(rng, &[Some("nrc"), Some("nrc"), Some("shop"), None]);
    merged(json!({"containers": containers(image)}), &json!({"serviceAccountName": account}))
}

fn subjects(rng: &mut Rng) -> Value {
    let account = |namespace: &str| json!({"kind": "ServiceAccount", "namespace": namespace, "name": "nrc"});
    let named = |kind: &str, name: &str| json!({"apiGroup": RBAC, "kind": kind, "name": name});
    match rng.u8(..12) {
        0 => Value::Null,
        1 => json!([named("User", "acme-nrc")]),
        2 => json!([named("Group", "system:serviceaccounts:a"), named("Group", "acme-nrc")]),
        3 => json!([account("a"), named("User", "shop")]),
        4 => json!([account("b")]),
        5 => {
            [account("a")].into_iter().chain((0..2000).map(|each| named("User", &each.to_string()))).collect()
        }
        6 => json!([named("User", &"x".repeat(100_000))]),
        _ => json!([account("a")]),
    }
}

fn crd_spec(plural: &str, group: &str, kind: &str, description: &str) -> Value {
    let schema =
        json!({"type": "object", "description": description, "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({
        "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    });
    json!({"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": kind}, "versions": [version]})
}

fn crd(metadata: &Value, kind: &str) -> Value {
    let (plural, group) = metadata["name"].as_str().unwrap().split_once('.').unwrap();
    let spec = crd_spec(plural, group, kind, "first");
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
}

/// The guarded CRD, with no record.
pub fn guarded_crd() -> Value {
    crd(&json!({"name": RULE_CRD}), "NodeReadinessRule")
}

fn object(rng: &mut Rng) -> Value {
    let name = pick(rng, &NAMES);
    let namespace = pick(rng, &NAMESPACES);
    let namespaced = metadata(rng, name, Some(namespace));
    let cluster_scoped = metadata(rng, name, None);
    let named = |name: &str| merged(cluster_scoped.clone(), &json!({"name": name}));
    let rbac = format!("{RBAC}/v1");
    let rules =
        pick(rng, &[json!(null), json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])]);
    let role = |kind| json!({"apiGroup": RBAC, "kind": kind, "name": name});

    let (api_version, kind, metadata, content) = match rng.u8(..18) {
        0..=3 => {
            let kind = pick(rng, &["Deployment", "Deployment", "StatefulSet", "DaemonSet"]);
            let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(rng)});
            let replicas = (kind != "DaemonSet").then(|| pick(rng, &[1, 1, 1, 0]));
            let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
            ("apps/v1", kind, namespaced, json!({"spec": spec}))
        }
        4 => ("v1", "Pod", namespaced, json!({"spec": pod_spec(rng)})),
        5 => ("v1", "Service", namespaced, json!({"spec": {"ports": [{"port": 443}]}})),
        6 => ("v1", "ServiceAccount", namespaced, json!({})),
        7 => ("v1", "Namespace", named(pick(rng, &["nrc", "nrr-manager-role", "kube-extra"])), json!({})),
        8 => (&*rbac, "Role", namespaced, json!({"rules": rules})),
        9 => (&*rbac, "ClusterRole", cluster_scoped, json!({"rules": rules})),
        10 => {
            (&*rbac, "RoleBinding", namespaced, json!({"roleRef": role("Role"), "subjects": subjects(rng)}))
        }
        11 | 12 => {
            let content = json!({"roleRef": role("ClusterRole"), "subjects": subjects(rng)});
            (&*rbac, "ClusterRoleBinding", cluster_scoped, content)
        }
        13 => return crd(&named(&format!("things.{}", pick(rng, &[GROUP, "example.org"]))), "Thing"),
        14 => {
            let metadata = merged(namespaced, &json!({"name": pick(rng, &[LEASE, LEASE, name])}));
            let spec = pick(rng, &[json!({}), json!({"holderIdentity": "pod", "leaseDurationSeconds": 15})]);
            ("coordination.k8s.io/v1", "Lease", metadata, json!({"spec": spec}))
        }
        _ => {
            let taint = json!({"key": pick(rng, &["readiness.k8s.io/a", "readiness.k8s.io/b"]), "effect": "NoSchedule"});
            let pool = json!({"matchLabels": {"pool": pick(rng, &["a", "b"])}});
            let odd =
                pick(rng, &[json!(null), json!("text"), json!({"taint": 7}), json!({"taint": {"key": []}})]);
            let spec =
                pick(rng, &[odd, json!({"taint": taint}), json!({"taint": taint, "nodeSelector": pool})]);
            ("readiness.node.x-k8s.io/v1alpha1", "NodeReadinessRule", cluster_scoped, json!({"spec": spec}))
        }
    };
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), &content)
}

/// What a cluster holds besides the guarded CRD. No two objects have the same kind, namespace and name.
pub fn population(rng: &mut Rng) -> Vec<Value> {
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let mut objects = Vec::from(["a", "b", "kube-system"].map(namespace));
    let key =
        |it: &Value| [&it["kind"], &it["metadata"]["namespace"], &it["metadata"]["name"]].map(Value::clone);
    for _ in 0..90 {
        let candidate = object(rng);
        if objects.iter().all(|each| key(each) != key(&candidate)) {
            objects.push(candidate);
        }
    }
    objects
}

fn edit_of_metadata(rng: &mut Rng) -> Value {
    let edits = [
        json!({"labels": {"tier": "one"}}),
        json!({"annotations": {"example.com/seen": "yes"}}),
        json!({"labels": {MANAGED_BY: pick(rng, &["acme", "other"])}}),
        json!({"labels": {PROTECT: null}}),
        json!({"labels": {"app.kubernetes.io/instance": "nrc"}}),
        json!({"annotations": {"meta.helm.sh/release-name": "theirs"}}),
        json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "other", "uid": "2"}]}),
    ];
    json!({"metadata": pick(rng, &edits)})
}

fn edit_of_content(rng: &mut Rng, object: &Value) -> (&'static str, Value) {
    let image = pick(rng, &["nginx:2", "example.com/node-readiness-controller:v2"]);
    let of_the_pods = |spec| json!({"spec": {"template": {"spec": spec}}});
    let edits = match object["kind"].as_str().unwrap() {
        kind @ ("Deployment" | "StatefulSet" | "DaemonSet") => {
            let mut edits = vec![
                ("", of_the_pods(json!({"containers": containers(image)}))),
                ("", of_the_pods(json!({"serviceAccountName": pick(rng, &["nrc", "renamed"])}))),
                ("", json!({"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}})),
                ("", json!({"spec": {"minReadySeconds": 5}})),
            ];
            for subresource in ["", "scale", "scale"].into_iter().filter(|_| kind != "DaemonSet") {
                edits.push((subresource, json!({"spec": {"replicas": pick(rng, &[0, 0, 3])}})));
            }
            edits
        }
        "Pod" => vec![("", json!({"spec": {"containers": containers(image)}}))],
        "Service" => vec![
            ("", json!({"spec": {"selector": {"app": "other"}}})),
            ("", json!({"spec": {"ports": [{"port": 80}]}})),
            ("", json!({"spec": {"publishNotReadyAddresses": true}})),
        ],
        "ServiceAccount" => vec![
            ("", json!({"automountServiceAccountToken": false})),
            ("", json!({"imagePullSecrets": [{"name": "registry"}]})),
        ],
        "Role" | "ClusterRole" => vec![
            ("", json!({"rules": null})),
            ("", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]})),
        ],
        "RoleBinding" | "ClusterRoleBinding" => vec![("", json!({"subjects": subjects(rng)}))],
        "CustomResourceDefinition" => vec![
            ("", json!({"spec": {"versions": crd_spec("", "", "", "second")["versions"]}})),
            ("", json!({"spec": {"names": {"categories": ["all"]}}})),
        ],
        "APIService" => vec![("", json!({"spec": {"service": {"namespace": "b", "name": "api"}}}))],
        "Lease" => vec![("", json!({"spec": {"holderIdentity": pick(rng, &["", "other"])}}))],
        "NodeReadinessRule" => vec![
            ("", json!({"spec": pick(rng, &[json!(null), json!([1]), json!({"dryRun": true})])})),
            ("status", json!({"status": {"observedGeneration": 2}})),
        ],
        _ => vec![("", edit_of_metadata(rng))],
    };
    pick(rng, &edits)
}

/// True if the guard is shown a change of this object's labels through `/status`.
fn is_relabelled_through_status(object: &Value) -> bool {
    match object["kind"].as_str().unwrap() {
        "DaemonSet" | "StatefulSet" | "CustomResourceDefinition" => true,
        "Namespace" | "Service" | "Pod" => object["metadata"]["labels"][PROTECT] == PROFILE,
        _ => false,
    }
}

pub fn write(rng: &mut Rng, stored: &[Value]) -> Write {
    let mut object = pick(rng, stored);
    let verb = match rng.u8(..12) {
        0 | 1 => {
            object = merged(self::object(rng), &json!({"metadata": {"deletionTimestamp": null}}));
            if !["Lease", "CustomResourceDefinition"].contains(&object["kind"].as_str().unwrap()) {
                object["metadata"]["name"] = json!("new");
            }
            Verb::Create
        }
        2..=4 => Verb::Delete,
        5 if is_relabelled_through_status(&object) => {
            Verb::Patch("status", json!({"metadata": {"labels": {MANAGED_BY: "other"}}}))
        }
        5..=7 => Verb::Patch("", edit_of_metadata(rng)),
        _ => {
            let (subresource, patch) = edit_of_content(rng, &object);
            Verb::Patch(subresource, patch)
        }
    };
    Write { user: pick(rng, &USERS), verb, object }
}

impl Write {
    /// True if it may be the part of a second installation that takes a ClusterRoleBinding. That fails closed for
    /// anyone, whatever is installed.
    pub fn may_repoint_a_binding(&self) -> bool {
        let to_a_copy = json!({"subjects": [{"kind": "ServiceAccount", "namespace": "b", "name": "nrc"}]});
        let back = json!({"subjects": [{"kind": "ServiceAccount", "namespace": "a", "name": "nrc"}]});
        matches!(&self.verb, Verb::Patch(_, patch) if *patch == to_a_copy || self.object["subjects"] == to_a_copy["subjects"] && *patch == back)
            && self.object["kind"] == "ClusterRoleBinding"
    }
}

impl std::fmt::Display for Write {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match &self.verb {
            Verb::Create => "creates".to_owned(),
            Verb::Patch(subresource, patch) => {
                format!("patches /{subresource} with {:.300} in", patch.to_string())
            }
            Verb::Delete => "deletes".to_owned(),
        };
        write!(formatter, "{} {verb} {:.900}", self.user, self.object.to_string())
    }
}
