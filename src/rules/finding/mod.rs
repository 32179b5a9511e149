//! Findings: what is wrong with a cluster or with manifests. A verdict, by contrast, is about one request.

mod duplicates;
mod fence;

use std::fmt;

use serde::{Serialize, Serializer};

pub use self::{
    duplicates::{duplicates, nobody_leads},
    fence::{failed_open, fence, rivals},
};
use super::Reason;
use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Advice,
}

/// The kind of a finding. Users see these names, so they must not change.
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
    MissingRights,
    RenamedAccount,
    Rival,
    FenceGivenWay,
    Unconfirmed,
    SharedIdentity,
    StrandedTaint,
    TaintConflict,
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
            | Self::MissingRights
            | Self::Rival
            | Self::StrandedTaint
            | Self::TaintConflict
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
