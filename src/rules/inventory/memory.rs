//! What the guard remembers about a declared owner, because no object in the cluster shows it.
//!
//! It is stored as JSON in an annotation on the CRD. So replicas agree, and it outlasts the guard. `recollection`
//! keeps it up to date.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    config::{Owner, Profile, Record, record::MEMORY},
    k8s::object::{Meta, ObjectRef},
    rules::Controller,
    text::clipped,
};

const VERSION: u32 = 1;
pub const MOST_CONTROLLERS: usize = 16;
pub const MOST_RULES: usize = 200;

/// One owner's part of the annotation. Later releases read it, so fields may only be added.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    /// The owner's controllers, by UID.
    pub(super) controllers: BTreeMap<String, KnownController>,
    /// The names of the rules that writers have created, by UID.
    pub rules: BTreeMap<String, String>,
    /// A fingerprint of the `runsAs` that the next two fields are about.
    pub(super) runs_as: String,
    #[serde(rename = "hosted")]
    pub is_hosted: bool,
    /// For each of the profile's Leases, the namespace in which the controller last renewed it.
    pub lease_namespaces: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KnownController {
    #[serde(flatten)]
    pub workload: ObjectRef,
    /// The user name of the service account with which it became the owner's.
    pub first_user_name: String,
}

/// The whole annotation.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The present owner, and the one before it. So a mistyped `owner.name` that is then corrected loses nothing.
    owners: Vec<OwnersMemory>,
}

#[derive(Serialize, Deserialize)]
struct OwnersMemory {
    name: Owner,
    #[serde(flatten)]
    memory: Memory,
}

fn read_all(crd: Option<&Meta>) -> Result<Vec<OwnersMemory>, String> {
    let Some(text) = crd.and_then(|crd| crd.annotation(MEMORY)) else { return Ok(Vec::new()) };
    let problem = match serde_json::from_str(text) {
        Ok(Stored { version: VERSION, owners }) => return Ok(owners),
        Ok(Stored { version, .. }) => format!("has version {version}, and this release reads {VERSION}"),
        Err(error) => format!("is malformed ({})", clipped(&error.to_string())),
    };
    Err(format!("the CRD's annotation {MEMORY} {problem}"))
}

impl Memory {
    /// Reads what the CRD holds for the profile's declared owner. An error says why the annotation cannot be used.
    pub fn of(profile: &Profile, crd: Option<&Meta>) -> Result<Self, String> {
        let Some(record) = profile.declared() else { return Ok(Self::default()) };
        let own = read_all(crd)?.into_iter().find(|each| Some(&each.name) == record.owner.as_ref());
        let mut memory = own.map(|each| each.memory).unwrap_or_default();
        if memory.runs_as != record.runs_as_fingerprint() {
            memory.is_hosted = false;
            memory.lease_namespaces.clear();
        }
        memory.runs_as = record.runs_as_fingerprint();
        Ok(memory)
    }

    /// True if the CRD has this memory already. A blank one needs no annotation.
    pub fn is_stored_on(&self, record: &Record, crd: &Meta) -> bool {
        let Ok(all) = read_all(Some(crd)) else { return false };
        match all.iter().find(|each| Some(&each.name) == record.owner.as_ref()) {
            Some(own) => own.memory == *self,
            None => self.is_blank(),
        }
    }

    /// The annotation that puts this memory on the CRD. `None` removes it.
    pub fn annotation(&self, record: &Record, crd: &Meta) -> Option<String> {
        let own = record.owner.clone().filter(|_| !self.is_blank());
        let own = own.map(|name| OwnersMemory { name, memory: self.clone() });
        let mut others = read_all(Some(crd)).unwrap_or_default().into_iter();
        let previous = others.find(|each| Some(&each.name) != record.owner.as_ref());
        let owners: Vec<_> = own.into_iter().chain(previous).collect();
        (!owners.is_empty()).then(|| json!(Stored { version: VERSION, owners }).to_string())
    }

    fn is_blank(&self) -> bool {
        self.controllers.is_empty() && self.rules.is_empty() && self.lease_namespaces.is_empty()
    }

    /// Gives the controller the account with which it became the owner's.
    pub fn recall(&self, mut controller: Controller) -> Controller {
        if let Some(known) = self.controllers.get(&controller.uid) {
            controller.first_user_name = Some(known.first_user_name.clone());
        }
        controller
    }
}
