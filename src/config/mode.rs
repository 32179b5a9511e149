//! What becomes of a verdict.

use crate::rules::Verdict;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Refuse what the rules deny
    Deny,
    /// Admit it with a warning
    Warn,
    /// Admit it silently
    Audit,
}

/// What the requester is told.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

impl Mode {
    pub fn name(self) -> &'static str {
        self.into()
    }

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
