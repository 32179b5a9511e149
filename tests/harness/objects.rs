//! Builders for the objects that tests send.

use serde_json::{Map, Value, json};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodereadinessrules.readiness.node.x-k8s.io";
pub const IMAGE: &str = "registry.k8s.io/node-readiness-controller/node-readiness-controller:v0.5.0";
pub const REPORTER: &str = "registry.k8s.io/node-readiness-controller/node-readiness-reporter:v0.5.0";

pub trait Edit {
    /// Sets the field at a path, making the maps on the way.
    fn with(self, path: &[&str], value: impl Into<Value>) -> Value;

    fn named(self, name: &str) -> Value
    where
        Self: Sized,
    {
        self.with(&["metadata", "name"], name)
    }

    fn labelled(self, key: &str, value: &str) -> Value
    where
        Self: Sized,
    {
        self.with(&["metadata", "labels", key], value)
    }

    fn running(self, image: &str) -> Value
    where
        Self: Sized,
    {
        self.with(&["spec", "template", "spec", "containers"], json!([{"name": "manager", "image": image}]))
    }

    fn selecting(self, labels: &Value) -> Value
    where
        Self: Sized,
    {
        self.with(&["spec", "selector", "matchLabels"], labels.clone())
            .with(&["spec", "template", "metadata", "labels"], labels.clone())
    }
}

impl Edit for Value {
    fn with(mut self, path: &[&str], value: impl Into<Value>) -> Value {
        *path.iter().fold(&mut self, |node, key| &mut node[key]) = value.into();
        self
    }
}

/// The CRD as released: with no label.
pub fn crd() -> Value {
    serde_saphyr::from_str(include_str!("../fixtures/chart/crds/rules.yaml")).unwrap()
}

pub fn crd_with_other_schema() -> Value {
    let mut crd = crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("An older release.");
    crd
}

pub fn widget_crd() -> Value {
    crd()
        .named("widgets.example.com")
        .with(&["spec", "group"], "example.com")
        .with(&["spec", "names"], json!({"kind": "Widget", "plural": "widgets"}))
}

/// A merge patch. Annotations are given without their prefix.
pub fn record(owner: &str, annotations: &[(&str, &str)]) -> Value {
    let filled = |text: &str| json!(Some(text).filter(|text| !text.is_empty()));
    let annotations: Map<_, _> = annotations
        .iter()
        .map(|(key, value)| (format!("node-readiness-guard/{key}"), filled(value)))
        .collect();
    json!({"metadata": {"labels": {MANAGED_BY: filled(owner)}, "annotations": annotations}})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A Deployment named `nrc` that runs the controller. An empty owner leaves it without labels.
pub fn controller(namespace: &str, owner: &str) -> Value {
    let bare = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "nrc", "namespace": namespace}});
    let deployment = bare.selecting(&json!({"app": "nrc"})).running(IMAGE);
    if owner.is_empty() { deployment } else { deployment.labelled(MANAGED_BY, owner) }
}

pub fn unrelated(namespace: &str, name: &str) -> Value {
    controller(namespace, "").named(name).running("nginx").selecting(&json!({"app": name}))
}

/// A bare Pod made from a workload's template.
pub fn pod(workload: &Value) -> Value {
    let template = &workload["spec"]["template"];
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": workload["metadata"], "spec": template["spec"]})
        .with(&["metadata", "labels"], template["metadata"]["labels"].clone())
}

/// An empty namespace makes it a ClusterRole.
pub fn role(namespace: &str, name: &str) -> Value {
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}).named(name);
    if namespace.is_empty() {
        role
    } else {
        role.with(&["kind"], "Role").with(&["metadata", "namespace"], namespace)
    }
}

/// It binds the role to a service account, and has the role's name.
pub fn binding(namespace: &str, to: &Value, home: &str, account: &str) -> Value {
    let name = to["metadata"]["name"].as_str().unwrap();
    role(namespace, name)
        .with(&["kind"], if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" })
        .with(
            &["roleRef"],
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": to["kind"], "name": name}),
        )
        .with(&["subjects"], json!([{"kind": "ServiceAccount", "namespace": home, "name": account}]))
}

/// These are the controller and what it needs, its Namespace first, with no label that names an owner.
pub fn installation(home: &str, name: &str) -> Vec<Value> {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": home}});
    let workload =
        controller(home, "").named(name).with(&["spec", "template", "spec", "serviceAccountName"], name);
    let rights = ["", home].map(|scope| [role(scope, name), binding(scope, &role(scope, name), home, name)]);
    let all = [namespace(home), account].into_iter().chain(rights.concat()).chain([workload]);
    all.map(|object| object.labelled("version", "newer")).collect()
}

pub fn protected(object: Value) -> Value {
    object.labelled(MANAGED_BY, "acme").labelled("node-readiness-guard/protect", "node-readiness-controller")
}

/// The controller's Lease, renewed just now.
pub fn lease(namespace: &str, held_for_seconds: i64) -> Value {
    let ago = |seconds| format!("{:.6}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds));
    json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": "ba65f13e.readiness.node.x-k8s.io", "namespace": namespace},
        "spec": {"holderIdentity": "pod", "leaseDurationSeconds": 600, "acquireTime": ago(held_for_seconds), "renewTime": ago(0)},
    })
}

pub fn rule(name: &str) -> Value {
    json!({"apiVersion": "readiness.node.x-k8s.io/v1alpha1", "kind": "NodeReadinessRule", "metadata": {"name": name}})
}

pub const TAINT: &str = "readiness.k8s.io/network";

/// The rule `network`, as the controller leaves it. It lifts its taint once a Node's `example.com/Network` is true.
pub fn network_rule(mode: &str) -> Value {
    let spec = json!({
        "enforcementMode": mode, "nodeSelector": {}, "taint": {"key": TAINT, "effect": "NoSchedule"},
        "conditions": [{"type": "example.com/Network", "requiredStatus": "True"}],
    });
    rule("network")
        .with(&["spec"], spec)
        .with(&["metadata", "finalizers"], json!(["readiness.node.x-k8s.io/cleanup-taints"]))
}

pub fn node(name: &str, is_tainted: bool, has_network: bool) -> Value {
    let taints = Vec::from_iter(is_tainted.then(|| json!({"key": TAINT, "effect": "NoSchedule"})));
    let condition =
        json!({"type": "example.com/Network", "status": if has_network { "True" } else { "False" }});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"taints": taints}, "status": {"conditions": [condition]}})
}

/// Marks the Node as the controller does from v0.4 on. `rule` is the stored one.
pub fn bootstrapped(node: Value, rule: &Value) -> Value {
    let mark = format!("readiness.k8s.io/bootstrap-completed-{}", rule["metadata"]["uid"].as_str().unwrap());
    node.with(&["metadata", "annotations", &mark], "{}")
}

/// The controller's own webhook, which fails closed and here has nothing behind it.
pub fn rules_webhook(namespace: &str) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "nrc"},
        "webhooks": [{
            "name": "vnodereadinessrule.readiness.node.x-k8s.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": namespace, "name": "absent"}},
            "rules": [{"apiGroups": ["readiness.node.x-k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"]}],
        }],
    })
}

pub fn review(object: &Value) -> Value {
    let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap_or(("", "v1"));
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "review", "operation": "CREATE", "userInfo": {"username": "tenant"}, "object": object,
        "kind": {"group": group, "version": version, "kind": object["kind"]},
    }})
}

pub fn collection(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|name| format!("namespaces/{name}/"))
        .unwrap_or_default();
    format!("/{root}/{version}/{scope}{}s", object["kind"].as_str().unwrap().to_lowercase())
}

pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}
