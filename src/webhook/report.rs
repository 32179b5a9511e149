//! What the guard tells `status` about itself, as the causes of a refusal. The API server passes those on unchanged.

use kube::core::response::{StatusCause, StatusDetails};

use crate::{config::Mode, rules::finding::Finding};

/// The reason of the cause that holds the mode. Each other cause has a finding's code as its reason.
const MODE: &str = "GuardMode";

#[derive(Debug, PartialEq, Eq)]
pub struct GuardReport {
    pub mode: Mode,
    pub findings: Vec<Finding>,
}

impl GuardReport {
    pub fn details(&self) -> StatusDetails {
        let findings = self.findings.iter().map(|each| (each.code.name(), each.message.as_str()));
        let cause = |(reason, message): (&str, &str)| StatusCause {
            reason: reason.to_owned(),
            message: message.to_owned(),
            field: String::new(),
        };
        let causes = [(MODE, self.mode.name())].into_iter().chain(findings).map(cause).collect();
        let [name, group, kind, uid] = Default::default();
        StatusDetails { name, group, kind, uid, causes, retry_after_seconds: 0 }
    }

    /// Reads a report from a refusal's causes. Findings with a code that this release does not know are left out.
    pub fn from_causes(causes: &[StatusCause]) -> Option<Self> {
        let mode = causes.iter().find(|each| each.reason == MODE)?.message.parse().ok()?;
        let findings =
            causes.iter().filter_map(|each| Some(Finding::new(each.reason.parse().ok()?, &each.message)));
        Some(Self { mode, findings: findings.collect() })
    }
}
