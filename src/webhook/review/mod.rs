//! Parses an AdmissionReview into a [`Request`] for the rules.
//!
//! `raw` splits the objects into fields without parsing them. `write` then parses the few fields that the rules
//! look at, and `edit` compares the rest as text. `managed_fields` tells what a server-side apply has set.

mod edit;
mod managed_fields;
mod raw;
pub mod write;

use std::{borrow::Cow, str};

use serde::Deserialize;

use self::{
    raw::{Fields, RawObject, Reader},
    write::{CustomKind, Target},
};
use super::probe;
use crate::{
    k8s::object::{Kind, User, null_as_default},
    rules::{Change, Request},
    text::clipped,
};

const API_VERSION: &str = "admission.k8s.io/v1";

#[derive(Debug)]
pub struct Review {
    pub uid: String,
    pub operation: String,
    pub dry_run: bool,
    /// True for the probe, which the guard sends itself.
    pub is_reachability_probe: bool,
    /// `None` for a kind or operation that no rule covers.
    pub request: Option<Request>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadReview {
    #[error("the body is not an AdmissionReview: {}", clipped(&.0.to_string()))]
    Syntax(#[from] serde_json::Error),
    #[error("the body is not an AdmissionReview: {0}")]
    Encoding(#[from] str::Utf8Error),
    #[error("the body is not an AdmissionReview of {API_VERSION}, but {0:?} of {1:?}")]
    Type(String, String),
    #[error("the AdmissionReview lacks request.{0}")]
    Missing(&'static str),
}

struct Wire<'a> {
    uid: Cow<'a, str>,
    kind: GroupKind,
    resource: Option<GroupResource>,
    operation: Cow<'a, str>,
    sub_resource: Option<Cow<'a, str>>,
    namespace: Option<Cow<'a, str>>,
    user_info: User,
    object: Option<RawObject<'a>>,
    old_object: Option<RawObject<'a>>,
    options: Option<Options>,
    dry_run: Option<bool>,
}

#[derive(Deserialize)]
struct GroupKind {
    group: Option<String>,
    kind: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct GroupResource {
    #[serde(deserialize_with = "null_as_default")]
    group: String,
    resource: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

pub fn parse(body: &[u8]) -> Result<Review, BadReview> {
    // UTF-8 is checked once here, and not again for each string.
    let body = str::from_utf8(body)?;
    let error = match open(body, true) {
        Ok(wire) => return interpret(wire),
        Err(error) => error,
    };
    // An object of a kind that we do not judge may have any shape. So try again without reading the objects.
    let wire = open(body, false)?;
    if wire.judged_kind().is_some() { Err(error) } else { Ok(wire.review()) }
}

fn open(body: &str, reads_objects: bool) -> Result<Wire<'_>, BadReview> {
    let mut request = Fields::default();
    let mut object = None;
    let mut old_object = None;
    let envelope = Reader::whole(body, |reader| {
        reader.fields(|reader, key| {
            if key == "request" {
                request = reader.fields(|reader, key| {
                    match key {
                        "object" if reads_objects => object = reader.object()?,
                        "oldObject" if reads_objects => old_object = reader.object()?,
                        _ => return Ok(false),
                    }
                    Ok(true)
                })?;
            }
            Ok(key == "request")
        })
    })?;
    let api_version = envelope.string("apiVersion")?.unwrap_or_default();
    let kind = envelope.string("kind")?.unwrap_or_default();
    if api_version != API_VERSION || kind != "AdmissionReview" {
        return Err(BadReview::Type(clipped(&kind).into_owned(), clipped(&api_version).into_owned()));
    }
    Ok(Wire {
        uid: request.string("uid")?.filter(|uid| !uid.is_empty()).ok_or(BadReview::Missing("uid"))?,
        kind: request.parse("kind")?.ok_or(BadReview::Missing("kind"))?,
        resource: request.parse("resource")?,
        operation: request.string("operation")?.ok_or(BadReview::Missing("operation"))?,
        sub_resource: request.string("subResource")?,
        namespace: request.string("namespace")?,
        user_info: request.parse("userInfo")?.unwrap_or_default(),
        object,
        old_object,
        options: request.parse("options")?,
        dry_run: request.parse("dryRun")?,
    })
}

impl Wire<'_> {
    fn judged_kind(&self) -> Option<Kind> {
        let is_write = matches!(&*self.operation, "CREATE" | "UPDATE" | "DELETE");
        let by_resource = || match (self.sub_resource.as_deref().unwrap_or_default(), self.resource.as_ref()?)
        {
            ("scale", GroupResource { group, resource }) => {
                Kind::APPS.into_iter().find(|kind| kind.group() == group && kind.plural() == resource)
            }
            ("status", _) => Some(Kind::CustomResource),
            // A CRD's group always has a dot.
            ("", GroupResource { group, .. }) if group.contains('.') => Some(Kind::CustomResource),
            _ => None,
        };
        Kind::find(self.kind.group.as_deref().unwrap_or_default(), &self.kind.kind)
            .or_else(by_resource)
            .filter(|_| is_write)
    }

    fn review(&self) -> Review {
        let dry_run = self.dry_run.unwrap_or_default();
        Review {
            uid: self.uid.as_ref().to_owned(),
            operation: self.operation.as_ref().to_owned(),
            dry_run,
            is_reachability_probe: false,
            request: None,
        }
    }
}

fn interpret(wire: Wire<'_>) -> Result<Review, BadReview> {
    let review = wire.review();
    let Some(kind) = wire.judged_kind() else {
        let is_marked = wire.object.is_some_and(|object| object.metadata.label(probe::LABEL).is_some());
        return Ok(Review { is_reachability_probe: is_marked && review.dry_run, ..review });
    };
    let new = wire.object.ok_or(BadReview::Missing("object"));
    let old = wire.old_object.ok_or(BadReview::Missing("oldObject"));
    let change = match &*wire.operation {
        "CREATE" => Change::Create(new?),
        "UPDATE" => Change::Update { old: old?, new: new? },
        _ => Change::Delete(old?),
    };
    let change = change.map(|mut object| {
        if kind.is_namespaced() && object.metadata.namespace.is_empty() {
            wire.namespace.as_deref().unwrap_or_default().clone_into(&mut object.metadata.namespace);
        }
        object
    });
    let subresource = wire.sub_resource.as_deref().unwrap_or_default();
    let is_to_zero =
        matches!(&change, Change::Update { old, new } if old.has_replicas() && !new.has_replicas());
    if subresource == "scale" && !is_to_zero {
        return Ok(review);
    }
    let custom =
        wire.resource.filter(|_| kind == Kind::CustomResource).map(|GroupResource { group, resource }| {
            CustomKind { crd: format!("{resource}.{group}"), name: wire.kind.kind }
        });
    let manager = wire.options.and_then(|options| options.field_manager).unwrap_or_default();
    let request = write::request(Target { kind, custom, subresource }, wire.user_info, manager, change)?;
    Ok(Review { request: Some(request), ..review })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Scene, crd, deployment, seeded};

    fn review(group: &str, kind: &str, object: &Value) -> Value {
        json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "novel": 1, "request": {
            "uid": "1", "kind": {"group": group, "kind": kind}, "operation": "CREATE", "object": object,
        }})
    }

    fn parse_value(review: &Value) -> Result<Review, BadReview> {
        parse(review.to_string().as_bytes())
    }

    #[test]
    fn other_kinds_are_not_judged_whatever_they_hold() {
        let other = review("example.com", "Deployment", &json!({"metadata": 5}));
        assert!(parse_value(&other).unwrap().request.is_none());
    }

    #[test]
    fn a_bad_review_names_its_fault() {
        for (pointer, value, cause) in [
            ("/apiVersion", json!("admission.k8s.io/v1beta1"), "v1beta1"),
            ("/request/uid", json!(""), "request.uid"),
            ("/request/object", json!(null), "request.object"),
            ("/request/operation", json!("UPDATE"), "request.oldObject"),
            ("/request/object/metadata/labels", json!(5), "expected object"),
        ] {
            let mut broken = review("apps", "Deployment", &deployment("a", ""));
            *broken.pointer_mut(pointer).unwrap() = value;
            let error = parse_value(&broken).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_review_is_an_error_or_a_printable_verdict(at: Index, byte: u8) {
            let mut body = review("apps", "Deployment", &deployment("a", "team")).to_string().into_bytes();
            prop_assert!(parse(&body[..at.index(body.len())]).is_err());
            *at.get_mut(&mut body) = byte;
            if let Ok(Review { request: Some(request), .. }) = parse(&body)
                && let Some(denial) = Scene::new(&crd("acme", &[])).decide(&request).denial()
            {
                prop_assert!(!denial.explanation.contains(char::is_control));
            }
        }
    }
}
