//! A write to the API server, reduced to what the rules look at.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::User;
use crate::object::{Kind, Lease, Meta, Object, ObjectRef, Workload};

/// An object whose spec is still text: comparing two of those needs no parsing.
pub type RawObject<'a> = Object<&'a RawValue>;

#[derive(Debug)]
pub struct Request {
    pub object: ObjectRef,
    pub user: User,
    pub subject: Subject,
}

#[derive(Debug)]
pub enum Subject {
    Crd { change: Change<Meta>, schema_changed: bool, helm_apply: Option<HelmApply> },
    Workload { change: Change<Workload>, pods_changed: bool },
    Lease(Change<Lease>),
    Other(Change<Meta>),
}

/// A server-side apply by Helm. The object is already merged, so only this shows what the chart said.
#[derive(Debug)]
pub struct HelmApply {
    pub label_keys: Vec<String>,
}

#[derive(Debug)]
pub enum Change<T> {
    Create(T),
    Update { old: T, new: T },
    Delete(T),
}

impl<T> Change<T> {
    pub fn before(&self) -> Option<&T> {
        match self {
            Self::Create(_) => None,
            Self::Update { old, .. } | Self::Delete(old) => Some(old),
        }
    }

    pub fn after(&self) -> Option<&T> {
        match self {
            Self::Create(new) | Self::Update { new, .. } => Some(new),
            Self::Delete(_) => None,
        }
    }

    pub fn latest(&self) -> &T {
        match self {
            Self::Create(object) | Self::Update { new: object, .. } | Self::Delete(object) => object,
        }
    }

    pub fn as_ref(&self) -> Change<&T> {
        match self {
            Self::Create(new) => Change::Create(new),
            Self::Update { old, new } => Change::Update { old, new },
            Self::Delete(old) => Change::Delete(old),
        }
    }

    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Change<U> {
        match self {
            Self::Create(new) => Change::Create(convert(new)),
            Self::Update { old, new } => Change::Update { old: convert(old), new: convert(new) },
            Self::Delete(old) => Change::Delete(convert(old)),
        }
    }

    fn differs<'a, U: PartialEq>(&'a self, part: impl Fn(&'a T) -> U) -> bool {
        matches!(self, Self::Update { old, new } if part(old) != part(new))
    }
}

impl<T, E> Change<Result<T, E>> {
    fn transpose(self) -> Result<Change<T>, E> {
        Ok(match self {
            Self::Create(new) => Change::Create(new?),
            Self::Update { old, new } => Change::Update { old: old?, new: new? },
            Self::Delete(old) => Change::Delete(old?),
        })
    }
}

impl Request {
    pub fn new(kind: Kind, user: User, change: Change<RawObject<'_>>) -> serde_json::Result<Self> {
        let object = change.latest().metadata.to_ref(kind);
        let subject = match kind {
            Kind::CustomResourceDefinition => Subject::Crd {
                // `generation` cannot tell: on Kubernetes 1.30 an identical apply raises it.
                schema_changed: change.differs(|crd| crd.spec.map(RawValue::get)),
                change: change.map(|crd| crd.metadata),
                helm_apply: None,
            },
            Kind::Lease => Subject::Lease(change.map(|raw| typed(raw).map(Lease::from)).transpose()?),
            _ if kind.is_workload() => {
                let template_changed = change.differs(|workload| template(workload.spec));
                let change =
                    change.map(|raw| typed(raw).map(|object| Workload::new(kind, object))).transpose()?;
                let images_changed = change.differs(|pod| (&pod.images, &pod.init_images));
                Subject::Workload { change, pods_changed: template_changed || images_changed }
            }
            _ => Subject::Other(change.map(|other| other.metadata)),
        };
        Ok(Self { object, user, subject })
    }

    pub fn from_values(kind: Kind, user: User, change: &Change<Value>) -> serde_json::Result<Self> {
        let text = change.as_ref().map(Value::to_string);
        Self::new(kind, user, text.as_ref().map(|text| serde_json::from_str(text)).transpose()?)
    }

    /// The stored CRD, if the request carries it. It is as fresh as any read could be.
    pub fn stored_crd(&self) -> Option<&Meta> {
        match &self.subject {
            Subject::Crd { change, .. } => change.before(),
            _ => None,
        }
    }
}

fn typed<Spec: DeserializeOwned>(raw: RawObject<'_>) -> serde_json::Result<Object<Spec>> {
    let spec = raw.spec.map(|spec| serde_json::from_str(spec.get())).transpose()?;
    Ok(Object { metadata: raw.metadata, spec })
}

fn template(spec: Option<&RawValue>) -> Option<&str> {
    #[derive(Deserialize)]
    struct Spec<'a> {
        #[serde(borrow)]
        template: &'a RawValue,
    }
    serde_json::from_str::<Spec<'_>>(spec?.get()).ok().map(|spec| spec.template.get())
}
