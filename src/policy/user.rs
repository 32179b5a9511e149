//! Lists of people and programs: those who act for the owner, and those who are exempt.

use std::{fmt, str::FromStr};

use crate::{object::User, text::clipped};

/// Someone who may act for the owner.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    User(String),
    Group(String),
}

impl Writer {
    pub fn is(&self, user: &User) -> bool {
        match self {
            Self::User(name) => user.name == *name,
            Self::Group(name) => user.groups.contains(name),
        }
    }
}

impl FromStr for Writer {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let is_name = |name: &str| !name.is_empty() && !name.contains(|c: char| c == ',' || c.is_control());
        match entry.trim().split_once(':').map(|(kind, name)| (kind, name.trim())) {
            Some(("user", name)) if is_name(name) => Ok(Self::User(name.to_owned())),
            Some(("group", name)) if is_name(name) => Ok(Self::Group(name.to_owned())),
            _ => Err(format!("writer \"{}\" is neither user:NAME nor group:NAME", clipped(entry.trim()))),
        }
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(formatter, "user:{name}"),
            Self::Group(name) => write!(formatter, "group:{name}"),
        }
    }
}

/// Users and groups that pass every rule.
#[derive(Debug, Clone, Default)]
pub struct Exemptions {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Exemptions {
    pub fn cover(&self, user: &User) -> bool {
        self.users.contains(&user.name) || self.groups.iter().any(|group| user.groups.contains(group))
    }
}
