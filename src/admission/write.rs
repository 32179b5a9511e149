//! From the objects of a write, as JSON, to what the rules look at.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error};
use serde_json::{Value, value::RawValue};

use super::schema;
use crate::{
    object::{Kind, Lease, Meta, NodeSpec, Object, User, Workload},
    policy::{Change, Edit, KeyChange, Request, SchemaChange, Subject},
};

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// An object whose fields are still text: comparing two of those needs no parsing.
pub struct RawObject<'a> {
    pub metadata: Meta,
    fields: Fields<'a>,
}

impl<'de: 'a, 'a> Deserialize<'de> for RawObject<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Fields::deserialize(deserializer)?;
        Ok(Self {
            metadata: parse(&fields, "metadata").map_err(D::Error::custom)?.unwrap_or_default(),
            fields,
        })
    }
}

impl RawObject<'_> {
    /// Of a Scale, which leaves a zero out.
    pub fn has_replicas(&self) -> bool {
        text(&nested(&self.fields, "spec"), "replicas").is_some_and(|count| count != "0")
    }

    /// The labels that `manager` set by server-side apply, if it has applied anything.
    pub fn labels_applied_by(&self, manager: &str) -> serde_json::Result<Option<Vec<String>>> {
        let entries: Vec<Value> =
            parse(&nested(&self.fields, "metadata"), "managedFields")?.unwrap_or_default();
        let entry = entries.iter().find(|entry| entry["manager"] == manager && entry["operation"] == "Apply");
        Ok(entry.map(|entry| {
            let fields = entry["fieldsV1"]["f:metadata"]["f:labels"].as_object().into_iter().flatten();
            fields.filter_map(|(field, _)| field.strip_prefix("f:")).map(str::to_owned).collect()
        }))
    }
}

pub fn request(kind: Kind, user: User, change: Change<RawObject<'_>>) -> serde_json::Result<Request> {
    let object = change.latest().metadata.to_ref(kind);
    // `generation` cannot tell: on Kubernetes 1.30 an identical apply raises it.
    let has_api = matches!(kind, Kind::CustomResourceDefinition | Kind::ApiService);
    let specs = match &change {
        Change::Update { old, new } if has_api && change.differs(|each| text(&each.fields, "spec")) => Some(
            [old, new].map(|each| parse::<Value>(&each.fields, "spec").ok().flatten().unwrap_or_default()),
        ),
        _ => None,
    };
    let is_injection = specs.as_ref().is_some_and(differ_only_in_ca_bundle);
    let edit = match &change {
        Change::Update { old, new } => Some(edit(&old.fields, &new.fields, is_injection)),
        _ => None,
    };
    let subject = match kind {
        Kind::ApiService => {
            let has_service = |each: &RawObject<'_>| text(&nested(&each.fields, "spec"), "service").is_some();
            let names_a_service = change.before().into_iter().chain(change.after()).any(has_service);
            Subject::ApiService { change: change.map(|each| each.metadata), names_a_service }
        }
        Kind::CustomResourceDefinition => Subject::Crd {
            schema: specs
                .filter(|_| !is_injection)
                .map(|[old, new]| SchemaChange { removed: schema::removals(&old, &new) }),
            change: change.map(|crd| crd.metadata),
            helm_apply: None,
        },
        Kind::Lease => Subject::Lease(change.map(|raw| typed(raw).map(Lease::from)).transpose()?),
        Kind::Node => {
            let taints = |raw| typed::<NodeSpec>(raw).map(|node| node.spec.unwrap_or_default().taints);
            Subject::Node(change.map(taints).transpose()?)
        }
        _ if kind.is_workload() => {
            let template_changed =
                change.differs(|workload| text(&nested(&workload.fields, "spec"), "template"));
            let change =
                change.map(|raw| typed(raw).map(|object| Workload::new(kind, object))).transpose()?;
            let images_changed = change.differs(|pod| (&pod.images, &pod.init_images));
            Subject::Workload { change, pods_changed: template_changed || images_changed }
        }
        _ => Subject::Other(change.map(|other| other.metadata)),
    };
    Ok(Request { object, user, subject, edit, through_subresource: false, field_manager: String::new() })
}

pub fn request_from_values(kind: Kind, user: User, change: &Change<Value>) -> serde_json::Result<Request> {
    let text = change.as_ref().map(Value::to_string);
    request(kind, user, text.as_ref().map(|text| serde_json::from_str(text)).transpose()?)
}

/// Of an APIService, or of a CRD's conversion webhook.
fn differ_only_in_ca_bundle(specs: &[Value; 2]) -> bool {
    let [old, new] = specs.clone().map(|mut spec| {
        for pointer in ["", "/conversion/webhook/clientConfig"] {
            spec.pointer_mut(pointer)
                .and_then(Value::as_object_mut)
                .and_then(|fields| fields.remove("caBundle"));
        }
        spec
    });
    old == new && specs[0] != specs[1]
}

fn edit(old: &Fields<'_>, new: &Fields<'_>, is_injection: bool) -> Edit {
    let (old_meta, new_meta) = (nested(old, "metadata"), nested(new, "metadata"));
    let keys = |map| {
        if text(&old_meta, map) == text(&new_meta, map) {
            return Vec::new();
        }
        let (old, new) = (nested(&old_meta, map), nested(&new_meta, map));
        let change = |key: &str| KeyChange { key: key.to_owned(), is_new: !old.contains_key(key) };
        changed(&old, &new).map(change).collect()
    };
    let is_content =
        |key| !matches!(key, "labels" | "annotations" | "managedFields" | "generation" | "resourceVersion");
    Edit {
        labels: keys("labels"),
        annotations: keys("annotations"),
        managed_fields: text(&old_meta, "managedFields") != text(&new_meta, "managedFields"),
        ca_bundle: is_injection,
        content: changed(old, new).any(|key| key != "metadata" && !(is_injection && key == "spec"))
            || changed(&old_meta, &new_meta).any(is_content),
    }
}

fn changed<'f>(old: &'f Fields<'_>, new: &'f Fields<'_>) -> impl Iterator<Item = &'f str> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).map(String::as_str).collect();
    keys.into_iter().filter(|key| text(old, key) != text(new, key))
}

fn text<'a>(fields: &Fields<'a>, key: &str) -> Option<&'a str> {
    fields.get(key).map(|value| value.get()).filter(|text| *text != "null")
}

/// Empty if the field is absent or no object.
fn nested<'a>(fields: &Fields<'a>, key: &str) -> Fields<'a> {
    text(fields, key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(fields: &Fields<'_>, key: &str) -> serde_json::Result<Option<T>> {
    text(fields, key).map(serde_json::from_str).transpose()
}

fn typed<Spec: DeserializeOwned>(raw: RawObject<'_>) -> serde_json::Result<Object<Spec>> {
    Ok(Object { spec: parse(&raw.fields, "spec")?, metadata: raw.metadata })
}
