//! Turns the objects of a write into the [`Subject`] that the rules look at.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    edit,
    raw::{RawObject, Reader},
};
use crate::{
    k8s::object::{Binding, Kind, Lease, NodeSpec, Object, RuleTaint, User, Workload},
    rules::{Change, HelmApply, Request, SchemaChange, Subject},
};

impl RawObject<'_> {
    /// True if replicas is above zero. Kubernetes omits the field from a Scale when it is zero.
    pub fn has_replicas(&self) -> bool {
        self.fields.nested("spec").text("replicas").is_some_and(|count| count != "0")
    }
}

/// What a write is addressed to.
pub struct Target<'a> {
    pub kind: Kind,
    /// Set if `kind` is [`Kind::CustomResource`].
    pub custom: Option<CustomKind>,
    /// Empty for the object itself.
    pub subresource: &'a str,
}

pub struct CustomKind {
    pub crd: String,
    pub name: String,
}

impl From<Kind> for Target<'_> {
    fn from(kind: Kind) -> Self {
        Self { kind, custom: None, subresource: "" }
    }
}

pub fn request(
    Target { kind, custom, subresource }: Target<'_>,
    user: User,
    field_manager: String,
    change: Change<RawObject<'_>>,
) -> serde_json::Result<Request> {
    let object = change.latest().metadata.to_ref(kind);
    let edit = match &change {
        Change::Update { old, new } => Some(edit::between(kind, old, new, &field_manager)),
        _ => None,
    };
    let changes_content = edit.as_ref().is_some_and(|edit| edit.changes_content);
    let subject = match kind {
        _ if subresource == "scale" => Subject::ScaleToZero,
        _ if let Some(custom) = custom => custom_resource(custom, subresource, change),
        Kind::ApiService => {
            let has_service = |each: &RawObject<'_>| each.fields.nested("spec").text("service").is_some();
            let names_a_service = change.before().into_iter().chain(change.after()).any(has_service);
            Subject::ApiService { change: change.map(|each| each.metadata), names_a_service }
        }
        Kind::CustomResourceDefinition => Subject::Crd {
            schema: changes_content.then(|| schema_change(&change)).flatten(),
            helm_apply: helm_apply(&change, &field_manager),
            change: change.map(|crd| crd.metadata),
        },
        Kind::Lease if change.after().is_some() => {
            Subject::Lease(change.map(|raw| typed(raw).map(Lease::from)).transpose()?)
        }
        Kind::RoleBinding | Kind::ClusterRoleBinding => {
            let binding = |raw: RawObject<'_>| {
                let subjects = raw.fields.parse("subjects").map(Option::unwrap_or_default);
                subjects.map(|subjects| Binding { metadata: raw.metadata, subjects, ..Binding::default() })
            };
            Subject::Binding(change.map(binding).transpose()?)
        }
        Kind::Node => {
            let taints = |raw| typed::<NodeSpec>(raw).map(|node| node.spec.unwrap_or_default().taints);
            Subject::Node(change.map(taints).transpose()?)
        }
        _ if kind.is_workload() => {
            let template_changed = change.differs(|workload| workload.fields.nested("spec").text("template"));
            let change =
                change.map(|raw| typed(raw).map(|object| Workload::new(kind, object))).transpose()?;
            let images_changed = change.differs(|pod| (&pod.images, &pod.init_images));
            Subject::Workload { change, pods_changed: template_changed || images_changed }
        }
        _ => Subject::Other(change.map(|other| other.metadata)),
    };
    Ok(Request { object, user, subject, edit, through_subresource: !subresource.is_empty(), field_manager })
}

pub fn request_from_values(
    target: Target<'_>,
    user: User,
    change: &Change<Value>,
) -> serde_json::Result<Request> {
    let text = change.as_ref().map(Value::to_string);
    let objects = text.as_ref().map(|text| Reader::whole(text, Reader::object)).transpose()?;
    request(target, user, String::new(), objects.map(Option::unwrap_or_default))
}

fn custom_resource(
    CustomKind { crd, name }: CustomKind,
    subresource: &str,
    change: Change<RawObject<'_>>,
) -> Subject {
    if !subresource.is_empty() {
        let status = change.before().and_then(|old| old.fields.text("status"));
        return Subject::Status { crd, is_first: status.is_none_or(|status| status == "{}") };
    }
    let spec = if let Change::Create(new) = &change { new.fields.parse("spec").ok().flatten() } else { None };
    let taint = spec.as_ref().and_then(RuleTaint::of);
    Subject::CustomResource { crd, kind: name, change: change.map(|each| each.metadata), taint }
}

fn helm_apply(change: &Change<RawObject<'_>>, field_manager: &str) -> Option<HelmApply> {
    let Change::Update { new, .. } = change else { return None };
    let label_keys = field_manager.starts_with("helm").then(|| new.labels_applied_by(field_manager))??;
    Some(HelmApply { label_keys })
}

/// The change of a CRD's spec, if any. It compares the text, as on Kubernetes 1.30 an identical apply raises
/// `generation` too.
fn schema_change(change: &Change<RawObject<'_>>) -> Option<SchemaChange> {
    let Change::Update { old, new } = change else { return None };
    let [old, new] = [old, new].map(|crd| crd.fields.text("spec").unwrap_or_default());
    (old != new).then(|| SchemaChange { old: old.to_owned(), new: new.to_owned() })
}

fn typed<Spec: DeserializeOwned>(raw: RawObject<'_>) -> serde_json::Result<Object<Spec>> {
    Ok(Object { spec: raw.fields.parse("spec")?, metadata: raw.metadata })
}
