//! What is wrong with a cluster or with manifests, as opposed to one request.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Reason, decision::Facts, fence::Gate, installations};
use crate::text::{clipped, printable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Advice,
}

/// The names are a promise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::EnumString)]
pub enum Code {
    #[strum(disabled)]
    Denied(Reason),
    ForeignInstallation,
    SecondInstallation,
    MultipleLeaders,
    DeadWebhook,
    WedgedRelease,
    SelectorOverlap,
    GuardTrouble,
    NotAnswering,
    TenantFailing,
    NobodyLeads,
    Rival,
    FenceGivenWay,
    Unconfirmed,
    SharedIdentity,
    StrandedTaint,
    NoRunsAs,
    IneffectiveLabel,
    Unprotected,
    DeclaredOwner,
    Unclaimed,
    NotEnforcing,
    InvalidRecord,
    MissingOwnerLabel,
    OwnerLabelMismatch,
    GenericSelector,
    IncompleteSelector,
    UnstableSelector,
    ScaffoldLabel,
    MissingRecommendedLabels,
    Warning,
    Forbidden,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::Denied(reason) => reason.code(),
            other => other.into(),
        }
    }

    fn severity(self) -> Severity {
        match self {
            Self::Denied(_)
            | Self::ForeignInstallation
            | Self::SecondInstallation
            | Self::MultipleLeaders
            | Self::DeadWebhook
            | Self::WedgedRelease
            | Self::SelectorOverlap
            | Self::NotAnswering
            | Self::TenantFailing
            | Self::Rival
            | Self::StrandedTaint
            | Self::FenceGivenWay
            | Self::GuardTrouble => Severity::Error,
            _ => Severity::Advice,
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
}

impl Finding {
    pub fn new(code: Code, message: &str) -> Self {
        Self { severity: code.severity(), code, message: printable(message).into_owned() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code.name(), self.message)
    }
}

/// Copies that admission did not stop: they were there first, or came while the guard was down.
pub fn duplicates(Facts { profile, record, controllers, leaders, .. }: Facts<'_>) -> Vec<Finding> {
    let (foreign, rightful): (Vec<_>, Vec<_>) =
        installations(controllers).into_iter().partition(|each| record.is_foreign(each));
    let mut findings = Vec::new();
    for stranger in foreign {
        let message = format!("{} {stranger} is not the owner's.", record.headline(profile));
        findings.push(Finding::new(Code::ForeignInstallation, &message));
    }
    if let [first, others @ ..] = rightful.as_slice() {
        findings.extend(others.iter().map(|other| {
            let message = format!("{} is installed as {first} and as {other}.", profile.name);
            Finding::new(Code::SecondInstallation, &message)
        }));
    }
    for same in leaders.chunk_by(|one, next| one.name == next.name).filter(|same| same.len() > 1) {
        let namespaces: Vec<_> = same.iter().map(|lease| lease.namespace.as_str()).collect();
        let message =
            format!("{} leads in more than one namespace: {}.", profile.name, namespaces.join(", "));
        findings.push(Finding::new(Code::MultipleLeaders, &message));
    }
    findings
}

/// `leaders` has to be complete, so this is for a caller that has listed the Leases.
pub fn nobody_leads(Facts { profile, record, leaders, .. }: Facts<'_>) -> Option<Finding> {
    (record.owner.is_some() && leaders.is_empty() && !profile.leases().is_empty()).then(|| {
        let message = format!(
            "nobody leads {}: the owner's controller is not running, or elects no leader",
            profile.name
        );
        Finding::new(Code::NobodyLeads, &message)
    })
}

pub fn fence(facts @ Facts { profile, recent, .. }: Facts<'_>) -> Vec<Finding> {
    let mut findings = Vec::from_iter((!recent.rivals.is_empty()).then(|| rivals(facts, &recent.rivals)));
    if recent.fence.has_failed_open() {
        findings.push(failed_open(facts));
    } else if !recent.fence.confirmed().is_superset(&Gate::all(profile)) {
        let message = format!(
            "the guard has not yet seen the owner's {} write as runsAs says, so the fence is not confirmed",
            profile.name
        );
        findings.push(Finding::new(Code::Unconfirmed, &message));
    }
    findings
}

pub fn rivals(facts: Facts<'_>, names: &[String]) -> Finding {
    let message =
        format!("A copy of {} that is not the owner's runs as {}", facts.profile.name, whom(facts, names));
    Finding::new(Code::Rival, &message)
}

pub fn failed_open(facts: Facts<'_>) -> Finding {
    let names: Vec<_> = facts.recent.fence.admitted().into_iter().cloned().collect();
    let message = format!(
        "The owner's {} has never written as runsAs says, so the fence has failed open for {} \
         If the owner's controller is waiting behind that copy, set owner.fence to strict.",
        facts.profile.name,
        whom(facts, &names)
    );
    Finding::new(Code::FenceGivenWay, &message)
}

/// Ends a sentence with the names, and adds one that says how to record them.
fn whom(facts: Facts<'_>, names: &[String]) -> String {
    const MOST_NAMED: usize = 5;
    let quoted: Vec<_> = names.iter().take(MOST_NAMED).map(|name| format!("\"{}\"", clipped(name))).collect();
    let more = if names.len() > MOST_NAMED {
        format!(" and {} more", names.len() - MOST_NAMED)
    } else {
        String::new()
    };
    let (which, name) = if let [only] = names { ("it", only.as_str()) } else { ("one", "NAME") };
    format!("{}{more}. If {which} is the owner's, {}.", quoted.join(", "), facts.how_to_record(name))
}
