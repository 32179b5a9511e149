//! The owner record: who owns a controller, who may act for the owner, and whom the controller runs as.
//!
//! It comes from the declaration, or else from the CRD. `annotations` has the format in which the CRD stores it.

mod annotations;

use std::{collections::BTreeSet, fmt};

pub use self::annotations::*;
use super::{Identity, Owner};
use crate::{
    k8s::object::{SERVICE_ACCOUNTS, User, service_account},
    text::{clipped, fingerprint, printable},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub owner: Option<Owner>,
    pub namespace: Option<String>,
    pub instance: Option<String>,
    pub writers: BTreeSet<Identity>,
    pub contact: Option<String>,
    /// The identities of the owner's controller.
    pub runs_as: BTreeSet<Identity>,
    /// The setting `protect`. The controller is then known by its identity, and its installation needs no labels.
    pub protects: bool,
    /// True if nobody recorded an owner, and the label is only the one that Helm puts on a release's CRD.
    pub is_implicit: bool,
    /// Entries that could not be parsed. They have no effect.
    pub problems: Vec<String>,
}

impl Record {
    pub fn allows_namespace(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|only| only == namespace)
    }

    /// The owner's namespaces: the recorded one, or else those of the service accounts in `runs_as`.
    pub fn namespaces(&self) -> BTreeSet<String> {
        match &self.namespace {
            Some(only) => [only.clone()].into(),
            None => self.runs_as.iter().filter_map(Identity::namespace).map(str::to_owned).collect(),
        }
    }

    pub fn has_writer(&self, user: &User) -> bool {
        self.writers.iter().any(|writer| writer.is(user))
    }

    pub fn is_run_as(&self, user: &User) -> bool {
        self.runs_as.iter().any(|identity| identity.is(user))
    }

    /// True if `runs_as` names the service account with this user name, or a group that it is in.
    pub fn is_run_as_account(&self, user_name: &str) -> bool {
        service_account(user_name).is_some_and(|(namespace, name)| {
            let mut account = User::of_account(namespace, name);
            account.groups.push(SERVICE_ACCOUNTS.to_owned());
            self.is_run_as(&account)
        })
    }

    /// Stands for `runs_as` in what is stored, to show which identities the evidence was about.
    pub fn runs_as_fingerprint(&self) -> String {
        let identities = self.runs_as.iter().filter(|_| self.fences_by_identity());
        fingerprint(identities.map(Identity::to_string).collect::<Vec<_>>().join(",").as_bytes())
    }

    /// True if writers are listed, and this user is not one of them.
    pub fn shuts_out(&self, user: &User) -> bool {
        !self.writers.is_empty() && !self.has_writer(user)
    }

    /// True if the record says enough for the fence to go by identity: an owner, writers and `runs_as`.
    pub fn fences_by_identity(&self) -> bool {
        self.owner.is_some() && !self.writers.is_empty() && !self.runs_as.is_empty()
    }
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            self.parts().into_iter().filter_map(|(part, value)| Some(format!("{part}={}", clipped(&value?))));
        let text = parts.collect::<Vec<_>>().join(" ");
        formatter.write_str(&printable(if text.is_empty() { "no record" } else { &text }))
    }
}
