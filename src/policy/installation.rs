//! What tells one installation from another.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Owner, Profile};
use crate::{
    object::{HELM_RELEASE, INSTANCE_LABEL, Kind, Meta, ObjectRef, Workload},
    text::clipped,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub managed_by: Option<Owner>,
    pub namespace: String,
    pub instance: Option<String>,
}

impl Installation {
    pub fn of(profile: &Profile, workload: &Meta) -> Self {
        let instance = workload.annotation(HELM_RELEASE).or_else(|| workload.label(INSTANCE_LABEL));
        Self {
            managed_by: workload.label(&profile.owner_label).map(Owner::new),
            namespace: workload.namespace.clone(),
            instance: instance.map(str::to_owned),
        }
    }
}

/// A workload that runs the controller, and the installation it belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controller {
    pub workload: ObjectRef,
    /// Empty for an object that the API server has not seen.
    pub uid: String,
    pub installation: Installation,
}

impl Controller {
    /// `None` for a workload that is no controller, or is on its way out.
    pub fn existing(profile: &Profile, workload: &Workload) -> Option<Self> {
        (profile.runs_controller(workload) && !workload.meta.is_terminating())
            .then(|| Self::of(profile, workload))
    }

    /// A bare Pod does not: nothing brings it back, and watching all Pods would cost too much.
    pub fn makes_installation_exist(&self) -> bool {
        Kind::APPS.contains(&self.workload.kind)
    }

    pub fn of(profile: &Profile, workload: &Workload) -> Self {
        Self {
            workload: workload.to_ref(),
            uid: workload.meta.uid.clone(),
            installation: Installation::of(profile, &workload.meta),
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.installation.managed_by {
            Some(owner) => write!(formatter, "{} (managed by \"{owner}\"", self.workload)?,
            None => write!(formatter, "{} (unlabelled", self.workload)?,
        }
        match &self.installation.instance {
            Some(instance) => write!(formatter, ", instance \"{}\")", clipped(instance)),
            None => formatter.write_str(")"),
        }
    }
}
