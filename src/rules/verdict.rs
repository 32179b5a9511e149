//! The outcome of the rules, before the mode is applied.

use std::fmt;

use crate::{config::Mode, text::printable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow { warnings: Vec<String> },
    Deny(Denial),
}

impl Verdict {
    pub const ALLOW: Self = Self::Allow { warnings: Vec::new() };

    pub fn warn(warnings: impl IntoIterator<Item = String>) -> Self {
        Self::Allow {
            warnings: warnings.into_iter().map(|warning| printable(&warning).into_owned()).collect(),
        }
    }

    #[must_use]
    pub fn also_warning(mut self, warning: &str) -> Self {
        if let Self::Allow { warnings } = &mut self {
            warnings.push(printable(warning).into_owned());
        }
        self
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Allow { .. } => "allow",
            Self::Deny(_) => "deny",
        }
    }

    pub fn denial(&self) -> Option<&Denial> {
        match self {
            Self::Allow { .. } => None,
            Self::Deny(denial) => Some(denial),
        }
    }
}

/// What the requester is told.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

impl Mode {
    pub fn apply(self, verdict: &Verdict) -> Answer {
        match (self, verdict) {
            (Self::Audit, _) => Answer::default(),
            (_, Verdict::Allow { warnings }) => Answer { refusal: None, warnings: warnings.clone() },
            (Self::Warn, Verdict::Deny(denial)) => {
                Answer { refusal: None, warnings: vec![format!("admitted in warn mode only: {denial}")] }
            }
            (Self::Deny, Verdict::Deny(denial)) => {
                Answer { refusal: Some(denial.to_string()), warnings: vec![] }
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Denial {
    pub reason: Reason,
    /// The owner and contact, what conflicts, and the next step.
    pub explanation: String,
}

impl Denial {
    pub fn quoted_in(text: &str) -> Option<Self> {
        let reason = Reason::quoted_in(text)?;
        Some(Self {
            reason,
            explanation: printable(text.split_once(&format!("{}: ", reason.code()))?.1).into_owned(),
        })
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.reason.code(), self.explanation)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::EnumString)]
pub enum Reason {
    OwnerConflict,
    OwnerChange,
    OwnedCrdDeletion,
    NotAWriter,
    InvalidRecord,
    SecondInstallation,
    LeaderElsewhere,
    NotTheController,
    TaintConflict,
}

impl Reason {
    pub fn code(self) -> &'static str {
        self.into()
    }

    /// Finds a denial's reason in the API server's error message.
    pub fn quoted_in(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| word.strip_suffix(':')?.parse().ok())
    }
}
