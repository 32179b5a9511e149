//! The verdicts that manifests would get if kubectl applied them in order.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Finding,
    apply::{Counterpart, applied},
    strays::{self, Stray},
};
use crate::{
    cli::manifest::Manifest,
    config::{Identity, Owner, Profile, Record},
    k8s::object::{Kind, Meta, Object, ObjectRef, User, Workload},
    rules::{
        Change, Controller, NamespaceState, Verdict,
        decision::{self, Facts},
        inventory::{Inventory, Observed},
    },
    webhook::review::write::{CustomKind, Target, request_from_values},
};

/// A cluster that takes in each admitted object, so that later ones are judged beside it.
pub struct Prediction<'a> {
    profile: &'a Profile,
    caller: User,
    stored: HashMap<ObjectRef, Value>,
    applied: HashSet<ObjectRef>,
    has_new_record: bool,
    observed: Observed,
    pub inventory: Inventory,
}

impl<'a> Prediction<'a> {
    pub fn new(
        profile: &'a Profile,
        caller: User,
        crd: Option<Value>,
        observed: Observed,
    ) -> serde_json::Result<Self> {
        let mut prediction = Self {
            profile,
            caller,
            stored: HashMap::new(),
            applied: HashSet::new(),
            has_new_record: false,
            inventory: Inventory::new(Arc::new(profile.clone()), profile.record(None), observed.clone()),
            observed,
        };
        crd.map_or(Ok(()), |crd| prediction.store(profile.crd_ref(), crd))?;
        Ok(prediction)
    }

    /// An empty cluster that `owner` has claimed. If the manifests hold that owner's record, it counts.
    pub fn offline(profile: &'a Profile, owner: &Owner, manifests: &[Manifest]) -> serde_json::Result<Self> {
        let own = manifests
            .iter()
            .find(|each| each.kind() == Some(Kind::CustomResourceDefinition) && each.name() == profile.crd);
        let crd = match own {
            Some(own) if own.label(&profile.owner_label).map(Owner::new).as_ref() == Some(owner) => {
                own.value.clone()
            }
            _ => json!({
                "metadata": {"name": profile.crd, "labels": {&profile.owner_label: owner}},
                "spec": own.map(|own| &own.value["spec"]),
            }),
        };
        let mut prediction = Self::new(profile, User::default(), Some(crd), Observed::default())?;
        // With no cluster there is no caller. Assume a writer, so that nothing is refused for who sends it.
        match prediction.inventory.record.writers.first() {
            Some(Identity::User(name)) => prediction.caller.name.clone_from(name),
            Some(Identity::Group(name)) => prediction.caller.groups.push(name.clone()),
            None => {}
        }
        Ok(prediction)
    }

    /// `None` if the guard would not be asked. `live` is the object of that name in the cluster.
    pub fn apply(
        &mut self,
        manifest: &Manifest,
        live: Option<&Counterpart>,
    ) -> serde_json::Result<Option<Verdict>> {
        let Some(target) = self.target_of(manifest) else { return Ok(None) };
        let object = Meta::deserialize(&manifest.value["metadata"])?.to_ref(target.kind);
        let merged = live.filter(|_| !self.applied.contains(&object)).and_then(|live| live.merged.as_ref());
        let change = match (self.stored.get(&object).or(live.map(|live| &live.stored)), merged) {
            (None, _) => Change::Create(manifest.value.clone()),
            (Some(old), Some(Ok(new))) => Change::Update { old: old.clone(), new: new.clone() },
            (Some(old), _) => match applied(old, &manifest.value) {
                Some(new) => Change::Update { old: old.clone(), new },
                None => return Ok(None),
            },
        };
        let request = request_from_values(target, self.caller.clone(), &change)?;
        if !decision::concerns(self.profile, &self.inventory.record, &request) {
            return Ok(None);
        }
        // Use the guard's own denial, unless an earlier manifest has changed the record since.
        if let Some(Err(denial)) = merged.filter(|_| !self.has_new_record) {
            return Ok(Some(Verdict::Deny(denial.clone())));
        }
        let facts = Facts::new(&self.inventory, &[]);
        let verdict = decision::decide_at_once(facts, &request);
        if verdict.denial().is_none() {
            let before = Arc::clone(&self.inventory.record);
            self.applied.insert(object.clone());
            self.store(object, change.latest().clone())?;
            self.has_new_record |= before != self.inventory.record;
        }
        Ok(Some(verdict))
    }

    /// Reports a copy of the controller under a kind of workload that admission is not shown.
    pub fn stray(&self, manifest: &Manifest) -> Option<Finding> {
        let is_unseen = manifest.kind().is_none() && manifest.value["metadata"]["ownerReferences"].is_null();
        let workload = strays::controller_in(self.profile, manifest.kind_name(), &manifest.value)
            .filter(|_| is_unseen)?;
        Stray::new(self.profile, manifest.kind_name(), &workload).finding(
            self.profile,
            &self.inventory.record,
            &self.inventory.controllers,
        )
    }

    /// `None` for a kind that the guard does not judge.
    fn target_of(&self, manifest: &Manifest) -> Option<Target<'static>> {
        let custom = || {
            let crd = self.stored.get(&self.profile.crd_ref())?;
            let is_its_kind = crd["spec"]["group"] == manifest.group()
                && crd["spec"]["names"]["kind"] == manifest.kind_name();
            let custom = CustomKind { crd: self.profile.crd.clone(), name: manifest.kind_name().to_owned() };
            is_its_kind.then(|| Target { custom: Some(custom), ..Kind::CustomResource.into() })
        };
        manifest.kind().map(Target::from).or_else(custom)
    }

    fn store(&mut self, object: ObjectRef, value: Value) -> serde_json::Result<()> {
        if object == self.profile.crd_ref() {
            self.take_inventory(self.profile.record(Some(&Meta::deserialize(&value["metadata"])?)));
        } else if Kind::APPS.contains(&object.kind) {
            let workload = Workload::new(object.kind, Object::deserialize(&value)?);
            let controller = Controller::run_by(self.profile, &workload);
            self.observed.controllers.retain(|each| each.workload != object);
            self.observed.controllers.extend(controller.filter(|it| it.exists(NamespaceState::Active)));
            self.take_inventory(Arc::clone(&self.inventory.record));
        }
        self.stored.insert(object, value);
        Ok(())
    }

    fn take_inventory(&mut self, record: Arc<Record>) {
        self.inventory = Inventory::new(Arc::clone(&self.inventory.profile), record, self.observed.clone());
    }
}
