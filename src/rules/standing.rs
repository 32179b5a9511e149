//! Whether a controller is the owner's, and which identities that gives the owner.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Controller, Installation};
use crate::{
    config::{Identity, Record},
    k8s::object::User,
};

/// How an installation relates to the record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Owner,
    Foreign,
    Unclaimed,
}

impl Record {
    pub fn standing(&self, controller: &Controller) -> Standing {
        let mut accounts = [&controller.user_name].into_iter().chain(&controller.first_user_name);
        let is_known_by_identity = self.protects && accounts.any(|name| self.is_run_as_account(name));
        self.standing_of(&controller.installation, is_known_by_identity)
    }

    pub fn is_foreign(&self, controller: &Controller) -> bool {
        self.standing(controller) == Standing::Foreign
    }

    /// True if it is foreign by its labels alone, whomever it runs as.
    pub fn is_labelled_foreign(&self, controller: &Controller) -> bool {
        self.standing_of(&controller.installation, false) == Standing::Foreign
    }

    fn standing_of(&self, installation: &Installation, needs_no_label: bool) -> Standing {
        if self.owner.is_none() {
            return Standing::Unclaimed;
        }
        let is_named = match self.instance {
            Some(_) => self.instance == installation.instance,
            None => needs_no_label || self.owner == installation.managed_by,
        };
        if is_named && self.allows_namespace(&installation.namespace) {
            Standing::Owner
        } else {
            Standing::Foreign
        }
    }

    /// Whom the owner's controller runs as: `runs_as`, and the service accounts of the owner's controllers.
    pub fn controller_identities(&self, controllers: &[Controller]) -> Vec<Identity> {
        let own = controllers.iter().filter(|each| self.standing(each) == Standing::Owner);
        let accounts: BTreeSet<_> = own.map(|each| Identity::User(each.user_name.clone())).collect();
        self.runs_as.iter().filter(|_| self.fences_by_identity()).cloned().chain(accounts).collect()
    }

    /// True if the user is one of the controller's identities.
    pub fn is_controller(&self, controllers: &[Controller], user: &User) -> bool {
        self.controller_identities(controllers).iter().any(|each| each.is(user))
    }

    /// The controller's identities, and the writers.
    pub fn identities(&self, controllers: &[Controller]) -> Vec<Identity> {
        self.controller_identities(controllers).into_iter().chain(self.writers.iter().cloned()).collect()
    }
}
