//! The value of an owner label.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use serde::{Deserialize, Serialize};

/// An owner's name. It keeps its spelling, but compares without regard to case or to kustomize's version.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Owner(String);

impl Owner {
    pub fn new(value: &str) -> Self {
        Self(value.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_helm(&self) -> bool {
        self.0.eq_ignore_ascii_case("helm")
    }

    /// An RE2 pattern that matches every spelling of this owner. In a label value, only `.` needs escaping.
    pub fn pattern(&self) -> String {
        match self.without_tool_version() {
            name if name.eq_ignore_ascii_case("kustomize") => {
                "(?i)^kustomize(-v[0-9]+[.][0-9].*)?$".to_owned()
            }
            name => format!("(?i)^{}$", name.replace('.', "[.]")),
        }
    }

    /// kustomize appends its own version, which changes when the tool is upgraded.
    fn without_tool_version(&self) -> &str {
        match self.0.split_once('-') {
            Some((tool, version)) if tool.eq_ignore_ascii_case("kustomize") && is_version(version) => tool,
            _ => &self.0,
        }
    }
}

fn is_version(text: &str) -> bool {
    let numbers = text.strip_prefix(['v', 'V']).unwrap_or_default();
    numbers.split_once('.').is_some_and(|(major, rest)| {
        major.parse::<u32>().is_ok() && rest.starts_with(|character: char| character.is_ascii_digit())
    })
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.without_tool_version().eq_ignore_ascii_case(other.without_tool_version())
    }
}

impl Eq for Owner {}

impl Hash for Owner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.without_tool_version().to_ascii_lowercase().hash(state);
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_case_and_kustomizes_version_are_ignored() {
        assert_eq!(Owner::new("Kustomize-v5.8.1"), Owner::new("kustomize"));
        assert_eq!(Owner::new("kustomize-v4.5.7"), Owner::new("kustomize-v5.8.1"));
        for (one, other) in
            [("kustomize-vendor", "kustomize"), ("kustomize-v2", "kustomize"), ("a-v1.0", "a")]
        {
            assert_ne!(Owner::new(one), Owner::new(other));
        }
    }
}
