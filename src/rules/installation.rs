//! Installations and their controllers. An installation is told from another by its owner label, namespace and
//! instance.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};

use super::{Provenance, Standing};
use crate::{
    config::{Owner, Profile, Record},
    k8s::object::{HELM_RELEASE, INSTANCE_LABEL, Kind, Meta, ObjectRef, Workload},
    text::clipped,
};

/// The values that project generators, such as Kubebuilder, put in the instance label.
pub const SCAFFOLD_INSTANCES: [&str; 2] = ["controller-manager", "system"];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    /// The instance, unless it is a generator's default, which a tenant's copy would have too.
    pub fn distinctive_instance(&self) -> Option<&str> {
        let is_release = self.managed_by.as_ref().is_some_and(Owner::is_helm);
        self.instance.as_deref().filter(|name| is_release || !SCAFFOLD_INSTANCES.contains(name))
    }
}

/// A workload that runs the controller, and the installation it belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controller {
    pub workload: ObjectRef,
    /// Empty for an object that the API server has not seen.
    pub uid: String,
    pub installation: Installation,
    /// The user name of its service account.
    #[serde(default, rename = "userName")]
    pub user_name: String,
    /// That of the account with which it became the owner's, if the guard remembers it.
    #[serde(skip)]
    pub first_user_name: Option<String>,
    #[serde(skip)]
    pub provenance: Provenance,
    #[serde(skip)]
    pub application: Option<String>,
    #[serde(skip)]
    is_terminating: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NamespaceState {
    #[default]
    Active,
    GoneOrGoing,
}

impl NamespaceState {
    pub fn of(namespace: Option<&Meta>) -> Self {
        if namespace.is_none_or(Meta::is_terminating) { Self::GoneOrGoing } else { Self::Active }
    }
}

/// One controller of each installation.
pub fn installations(controllers: &[Controller]) -> Vec<&Controller> {
    let mut seen = HashSet::new();
    controllers.iter().filter(|each| seen.insert(&each.installation)).collect()
}

impl Controller {
    /// `None` for a workload that is no controller.
    pub fn run_by(profile: &Profile, workload: &Workload) -> Option<Self> {
        profile.runs_controller(workload).then(|| Self::of(profile, workload))
    }

    /// True if this controller counts as installed. Verdicts, gauges and commands all ask here.
    pub fn exists(&self, namespace: NamespaceState) -> bool {
        self.can_make_installation_exist() && !self.is_terminating && namespace == NamespaceState::Active
    }

    /// True if `runs_as` names its service account, or a group that the account is in.
    pub fn runs_as_recorded(&self, record: &Record) -> bool {
        record.is_run_as_account(&self.user_name)
    }

    /// True if only writers may change it.
    pub fn is_protected(&self, profile: &Profile, record: &Record) -> bool {
        self.provenance.is_protected(record)
            || (profile.protects_controllers(record) && record.standing(self) == Standing::Owner)
    }

    /// False for a bare Pod. Nothing brings one back, and watching all Pods would cost too much.
    pub fn can_make_installation_exist(&self) -> bool {
        Kind::APPS.contains(&self.workload.kind)
    }

    pub fn of(profile: &Profile, workload: &Workload) -> Self {
        Self {
            workload: workload.to_ref(),
            uid: workload.meta.uid.clone(),
            installation: Installation::of(profile, &workload.meta),
            user_name: format!(
                "system:serviceaccount:{}:{}",
                workload.meta.namespace, workload.service_account
            ),
            first_user_name: None,
            provenance: Provenance::of(profile, &workload.meta),
            application: workload.meta.application().map(str::to_owned),
            is_terminating: workload.meta.is_terminating(),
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
