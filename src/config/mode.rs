//! The mode, which says whether a denial is enforced.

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

impl Mode {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
