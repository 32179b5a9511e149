//! What is wrong with a cluster or with manifests, as opposed to one request.

use serde::Serialize;

use super::{Controller, rules::Facts};
use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Advice,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: &'static str,
    pub message: String,
}

impl Finding {
    pub fn error(code: &'static str, message: &str) -> Self {
        Self { severity: Severity::Error, code, message: printable(message).into_owned() }
    }

    pub fn advice(code: &'static str, message: &str) -> Self {
        Self { severity: Severity::Advice, ..Self::error(code, message) }
    }
}

/// One controller of each installation.
pub fn installations(controllers: &[Controller]) -> Vec<&Controller> {
    let mut distinct: Vec<&Controller> = Vec::new();
    for controller in controllers {
        if distinct.iter().all(|known| known.installation != controller.installation) {
            distinct.push(controller);
        }
    }
    distinct
}

/// Copies that admission did not stop: they were there first, or came while the guard was down.
pub fn duplicates(Facts { profile, record, existing, leaders }: Facts<'_>) -> Vec<Finding> {
    let (foreign, rightful): (Vec<_>, Vec<_>) =
        installations(existing).into_iter().partition(|each| record.is_foreign(&each.installation));
    let mut findings = Vec::new();
    for stranger in foreign {
        let message = format!("{} {stranger} is not the owner's.", record.headline(profile));
        findings.push(Finding::error("ForeignInstallation", &message));
    }
    if let [first, others @ ..] = rightful.as_slice() {
        findings.extend(others.iter().map(|other| {
            Finding::error(
                "SecondInstallation",
                &format!("{} is installed as {first} and as {other}.", profile.name),
            )
        }));
    }
    if leaders.len() > 1 {
        let namespaces: Vec<_> = leaders.iter().map(|lease| lease.namespace.as_str()).collect();
        let message =
            format!("{} leads in more than one namespace: {}.", profile.name, namespaces.join(", "));
        findings.push(Finding::error("MultipleLeaders", &message));
    }
    findings
}
