//! What the rules know, and how they ask for more.

use std::{collections::BTreeMap, sync::LazyLock};

use crate::{
    config::{Profile, Record},
    k8s::object::{Lease, ObjectRef},
    rules::{Controller, Request, fence::Evidence, inventory::Inventory, reservation::Availability},
};

/// The most controllers that a rule asks to have read at a time.
const LARGEST_BATCH: usize = 8;

/// What is known about the cluster when a request is judged. It comes from the cache, and so may lag.
#[derive(Debug, Clone, Copy)]
pub struct Facts<'a> {
    pub inventory: &'a Inventory,
    pub profile: &'a Profile,
    pub record: &'a Record,
    /// The inventory's controllers. A refusal that could hit a writer uses [`Self::find_existing`] instead.
    pub controllers: &'a [Controller],
    /// The live leader Leases, grouped by name.
    pub leaders: &'a [Lease],
    pub learnt: &'a Learnt,
    /// The request that is being judged, for the wording of a denial.
    pub(super) request: Option<&'a Request>,
    /// What has been read live for this request. With `None` the cache is trusted, and no rule asks for more.
    fetched: Option<&'a Fetched>,
}

/// What the guard has learnt from earlier requests.
#[derive(Debug, Clone, Default)]
pub struct Learnt {
    pub fence: Evidence,
    pub rivals: Vec<String>,
    /// Helm releases that tried to take over an object, as `Release::path` names them.
    pub adopters: Vec<String>,
}

static NOTHING: LazyLock<Learnt> = LazyLock::new(Learnt::default);

/// What has been fetched for this request. An `Err` says why it could not be.
#[derive(Debug, Default)]
pub struct Fetched {
    pub record: bool,
    pub shared_state: bool,
    /// The controllers in the one namespace that a rule has asked about.
    pub neighbours: Option<Result<Vec<Controller>, String>>,
    pub inventory: Option<Result<(), String>>,
    /// True if a live read has found a hosted controller's Lease.
    pub has_hosted_lease: Option<bool>,
    /// Each workload that was read, and its controller if one exists.
    pub controllers: BTreeMap<ObjectRef, Option<Controller>>,
    /// True if a list of all bindings has shown that none names an identity in `runsAs`. False if the list failed.
    pub runs_as_is_unbound: Option<bool>,
    pub watches: Option<Result<(), String>>,
    pub reservation: Option<Result<Availability, String>>,
}

/// A fact that a rule cannot decide without.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    Record,
    /// What other replicas have learnt from their requests.
    SharedState,
    /// All the controllers in this namespace, even if a watch is broken.
    Neighbours(String),
    /// An assurance that the inventory has been taken once since the start.
    Inventory,
    /// Whether the hosted controller's Lease still exists.
    HostedLease,
    /// Whether any binding names an identity in `runsAs`.
    BindingsOfRunsAs,
    Controllers(Vec<ObjectRef>),
    /// An assurance that the watches of workloads are up to date.
    Watches,
    Reservation(Box<Controller>),
    /// The fact was asked for and could not be fetched, for this reason.
    Unobtainable(String),
}

impl<'a> Facts<'a> {
    pub fn new(inventory: &'a Inventory, leaders: &'a [Lease]) -> Self {
        Self {
            inventory,
            profile: &inventory.profile,
            record: &inventory.record,
            controllers: &inventory.controllers,
            leaders,
            learnt: &NOTHING,
            request: None,
            fetched: None,
        }
    }

    pub fn remembering(self, learnt: &'a Learnt) -> Self {
        Self { learnt, ..self }
    }

    pub(super) fn evaluating(self, request: &'a Request) -> Self {
        Self { request: Some(request), ..self }
    }

    /// Makes the rules ask for a live read of any fact that could change a verdict, until it is in `fetched`.
    pub fn with_fetched(self, fetched: &'a Fetched) -> Self {
        Self { fetched: Some(fetched), ..self }
    }

    pub(super) fn trusting_the_cache(self) -> Self {
        Self { fetched: None, ..self }
    }

    pub(super) fn with_record<'b>(self, record: &'b Record) -> Facts<'b>
    where
        'a: 'b,
    {
        Facts { record, ..self }
    }

    /// Asks for a live read of the record, unless it is declared, or the request shows the CRD that holds it.
    pub(super) fn require_record(self) -> Result<(), Need> {
        let is_fresh = self.profile.is_declared()
            || self.request.is_some_and(|request| request.stored_crd(self.profile).is_some())
            || self.fetched.is_none_or(|fetched| fetched.record);
        if is_fresh { Ok(()) } else { Err(Need::Record) }
    }

    /// Keeps a replica that has just started from taking its empty inventory for an empty cluster.
    pub(super) fn require_inventory(self) -> Result<(), Need> {
        self.fetched.map_or(Ok(()), |fetched| obtained(fetched.inventory.clone(), || Need::Inventory))
    }

    pub(super) fn require_shared_state(self) -> Result<(), Need> {
        if self.fetched.is_none_or(|fetched| fetched.shared_state) { Ok(()) } else { Err(Need::SharedState) }
    }

    pub(super) fn controllers_in(self, namespace: &str) -> Result<Vec<Controller>, Need> {
        let need = || Need::Neighbours(namespace.to_owned());
        self.fetched.map_or(Ok(Vec::new()), |fetched| obtained(fetched.neighbours.clone(), need))
    }

    /// True if the inventory has a hosted controller, and a live read shows that its Lease is still there.
    pub(super) fn is_hosted(self) -> Result<bool, Need> {
        let has_lease = || self.fetched.map_or(Ok(true), |it| it.has_hosted_lease.ok_or(Need::HostedLease));
        Ok(self.inventory.is_hosted && has_lease()?)
    }

    pub(super) fn is_runs_as_unbound(self) -> Result<bool, Need> {
        self.fetched.map_or(Ok(false), |fetched| fetched.runs_as_is_unbound.ok_or(Need::BindingsOfRunsAs))
    }

    /// Finds a wanted controller that a live read shows to exist.
    ///
    /// `None` means only that the cache has none. To be sure that there is none, also call
    /// [`Self::require_watches`].
    pub(super) fn find_existing(
        self,
        is_wanted: impl Fn(&Controller) -> bool,
    ) -> Result<Option<&'a Controller>, Need> {
        let mut candidates = self.controllers.iter().filter(|each| is_wanted(each));
        let Some(Fetched { controllers: read, .. }) = self.fetched else {
            return Ok(candidates.next());
        };
        if let Some(found) = read.values().flatten().find(|each| is_wanted(each)) {
            return Ok(Some(found));
        }
        // The first candidate nearly always exists, so it is read alone. Later batches grow.
        let unread = candidates.map(|each| &each.workload).filter(|workload| !read.contains_key(workload));
        let batch: Vec<_> = unread.take(read.len().clamp(1, LARGEST_BATCH)).cloned().collect();
        if batch.is_empty() { Ok(None) } else { Err(Need::Controllers(batch)) }
    }

    pub(super) fn require_watches(self) -> Result<(), Need> {
        self.fetched.map_or(Ok(()), |fetched| obtained(fetched.watches.clone(), || Need::Watches))
    }

    pub(super) fn reservation_for(self, arriving: &Controller) -> Result<Availability, Need> {
        let need = || Need::Reservation(Box::new(arriving.clone()));
        self.fetched.map_or(Ok(Availability::Free), |fetched| obtained(fetched.reservation.clone(), need))
    }
}

fn obtained<T>(fetched: Option<Result<T, String>>, need: impl FnOnce() -> Need) -> Result<T, Need> {
    fetched.ok_or_else(need)?.map_err(Need::Unobtainable)
}
