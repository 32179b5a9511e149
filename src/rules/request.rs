//! A write to the API server, reduced to what the rules look at.

use super::{
    Edit, SchemaChange,
    inventory::{Candidate, Detail},
};
use crate::{
    config::{Profile, record},
    k8s::object::{Binding, Kind, Lease, Meta, ObjectRef, Release, RuleTaint, Taint, User, Workload},
    text::clipped,
};

#[derive(Debug)]
pub struct Request {
    pub object: ObjectRef,
    pub user: User,
    pub subject: Subject,
    /// What an update changes. `None` for a create or a delete.
    pub edit: Option<Edit>,
    /// True for a write through `/status` or the like. Those can change labels and annotations too.
    pub through_subresource: bool,
    /// The name that the client gives itself. It is often empty, and always for a delete.
    pub field_manager: String,
}

#[derive(Debug)]
pub enum Subject {
    Crd {
        change: Change<Meta>,
        schema: Option<SchemaChange>,
        helm_apply: Option<HelmApply>,
    },
    Workload {
        change: Change<Workload>,
        pods_changed: bool,
    },
    /// A Lease's creation or update. Its deletion is judged like that of any other object.
    Lease(Change<Lease>),
    /// An object of the CRD with that name.
    CustomResource {
        crd: String,
        kind: String,
        change: Change<Meta>,
        /// Set only for an object that is being created.
        taint: Option<RuleTaint>,
    },
    /// The status of an object of the CRD with that name.
    Status {
        crd: String,
        /// True if the object has had no status so far.
        is_first: bool,
    },
    /// The APIServices that the API server makes for CRDs name no Service.
    ApiService {
        change: Change<Meta>,
        names_a_service: bool,
    },
    Binding(Change<Binding>),
    Node(Change<Vec<Taint>>),
    /// A write through `/scale` that sets zero replicas. Its review does not show the workload's labels.
    ScaleToZero,
    Other(Change<Meta>),
}

/// A server-side apply by Helm. The review shows the merged object, so only this says which labels the chart has.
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

    pub fn differs<'a, U: PartialEq>(&'a self, part: impl Fn(&'a T) -> U) -> bool {
        matches!(self, Self::Update { old, new } if part(old) != part(new))
    }
}

impl<T, E> Change<Result<T, E>> {
    pub fn transpose(self) -> Result<Change<T>, E> {
        Ok(match self {
            Self::Create(new) => Change::Create(new?),
            Self::Update { old, new } => Change::Update { old: old?, new: new? },
            Self::Delete(old) => Change::Delete(old?),
        })
    }
}

/// The prefix of kubectl's field managers.
pub const KUBECTL: &str = "kubectl";

impl Request {
    pub fn is_by_a_person(&self) -> bool {
        self.field_manager.starts_with(KUBECTL)
    }

    /// The object's metadata. `None` for a subject whose labels no rule looks at.
    pub fn metadata(&self) -> Option<Change<&Meta>> {
        match &self.subject {
            Subject::Crd { change, .. }
            | Subject::ApiService { change, .. }
            | Subject::CustomResource { change, .. }
            | Subject::Other(change) => Some(change.as_ref()),
            Subject::Workload { change, .. } => Some(change.as_ref().map(|workload| &workload.meta)),
            Subject::Binding(change) => Some(change.as_ref().map(|binding| &binding.metadata)),
            _ => None,
        }
    }

    /// The object as it is before this update or deletion.
    pub fn stored(&self) -> Option<Candidate<'_>> {
        let detail = match &self.subject {
            Subject::Workload { change, .. } => Detail::Workload(change.before()?),
            Subject::Binding(change) => Detail::Binding(change.before()?),
            Subject::ApiService { names_a_service: false, .. } => Detail::AutomaticApiService,
            Subject::CustomResource { crd, kind, .. } => Detail::Custom { resource: crd, kind },
            _ => Detail::None,
        };
        Some(Candidate { kind: self.object.kind, metadata: self.metadata()?.before()?, detail })
    }

    /// The object as people name it, such as `NodeReadinessRule network`.
    pub fn object_name(&self) -> String {
        match &self.subject {
            Subject::CustomResource { kind, .. } => format!("{} {}", clipped(kind), self.object.path()),
            _ => self.object.to_string(),
        }
    }

    pub fn is_deletion(&self) -> bool {
        matches!(self.metadata(), Some(Change::Delete(_)))
    }

    pub fn deletes_a_namespace(&self) -> bool {
        self.object.kind == Kind::Namespace && self.is_deletion()
    }

    /// The Helm release that this moves an existing object into, as `--take-ownership` does.
    pub fn adopter(&self) -> Option<Release> {
        self.edit.as_ref().filter(|edit| edit.changes_release())?;
        self.metadata()?.after()?.release()
    }

    pub fn is_status_inquiry(&self) -> bool {
        let is_marked = |crd: &Meta| crd.annotation(record::WRITERS) == Some(record::STATUS_INQUIRY);
        matches!(&self.subject, Subject::Crd { change, .. } if change.after().is_some_and(is_marked) && !change.before().is_some_and(is_marked))
    }

    pub fn asks_for_a_report(&self) -> bool {
        self.is_status_inquiry()
            && self.metadata().is_some_and(|change| change.latest().annotation(record::REPORT).is_some())
    }

    /// The CRD with the record, if that is the object being written. The review's copy is as fresh as a live read.
    pub fn stored_crd(&self, profile: &Profile) -> Option<&Meta> {
        match &self.subject {
            Subject::Crd { change, .. } if self.object.name == profile.crd => change.before(),
            _ => None,
        }
    }
}
