//! Advice for the owner: which part of the record disagrees, and the setting or command that fixes it.

use super::Facts;
use crate::{
    config::Owner,
    k8s::object::User,
    rules::{Controller, Installation},
    text::clipped,
};

impl Facts<'_> {
    fn owner_name(self) -> String {
        self.record.owner.as_ref().map_or_else(|| "OWNER".to_owned(), Owner::to_string)
    }

    /// Picks the advice that fits where the record is kept: a change of the configuration, or a command.
    fn advise(self, change: &str, command: String) -> String {
        if self.profile.is_declared() { format!("{change} in the guard's configuration") } else { command }
    }

    fn fix(self, key: &str, flag: &str, value: &str) -> String {
        let value = clipped(value);
        let command = format!("run `node-readiness-guard claim {} --{flag} {value}`", self.owner_name());
        self.advise(&format!("set owner.{key} to \"{value}\""), command)
    }

    /// Says why this installation is foreign, and how to make it the owner's.
    pub(super) fn mismatch(self, controller: &Controller) -> String {
        let installation = &controller.installation;
        let record = self.record;
        let Installation { namespace, managed_by, .. } = installation;
        let owner = self.owner_name();
        if let Some(recorded) = record.namespace.as_ref().filter(|recorded| *recorded != namespace) {
            let fix = self.fix("namespace", "controller-namespace", namespace);
            return format!("the recorded namespace is {recorded}; install there, or {fix}");
        }
        match (&record.instance, installation.distinctive_instance()) {
            (Some(recorded), Some(own)) => {
                format!(
                    "the recorded instance is \"{}\"; {}",
                    clipped(recorded),
                    self.fix("instance", "instance", own)
                )
            }
            (Some(recorded), None) => {
                format!("label it app.kubernetes.io/instance={}, as recorded", clipped(recorded))
            }
            (None, _) if record.protects && !record.runs_as.is_empty() => {
                self.how_to_record(&controller.user_name)
            }
            (None, Some(own)) => {
                format!("no instance is recorded; {}", self.fix("instance", "instance", own))
            }
            (None, None) => {
                let renaming = managed_by.as_ref().filter(|_| self.profile.is_declared());
                let renaming = renaming.map(|label| format!(", or {}", self.fix("name", "", label.as_str())));
                let key = &self.profile.owner_label;
                format!(
                    "label it {key}={owner}, as `node-readiness-guard stamp {owner}` does{}",
                    renaming.unwrap_or_default()
                )
            }
        }
    }

    pub(super) fn how_to_keep(self) -> String {
        let owner = self.owner_name();
        format!(
            "Keep its label {}={owner}, or record its Helm release with `node-readiness-guard claim {owner} --instance`.",
            self.profile.owner_label
        )
    }

    pub fn how_to_record(self, user_name: &str) -> String {
        let entry = format!("user:{}", clipped(user_name));
        let command = format!("run `node-readiness-guard claim {} --runs-as {entry}`", self.owner_name());
        self.advise(&format!("add {entry} to owner.runsAs"), command)
    }

    pub(super) fn how_to_list(self, user: &User) -> String {
        let entry = format!("user:{}", clipped(&user.name));
        let command = format!(
            "have a writer run `node-readiness-guard claim {} --add-writer {entry}`",
            self.owner_name()
        );
        self.advise(&format!("add {entry} to owner.writers"), command)
    }
}
