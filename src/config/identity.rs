//! Users and groups, as the configuration names them: writers, the controller's identities, and exemptions.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    k8s::object::{API_SERVER, SERVICE_ACCOUNTS, User, service_account, syntax},
    text::clipped,
};

/// A user or a group, as listed in `writers` or `runsAs`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    User(String),
    Group(String),
}

/// Every user who has logged in is in this group.
const AUTHENTICATED: &str = "system:authenticated";

impl Identity {
    /// Reads `user:NAME` or `group:NAME`, whatever stars the name has. A stored record is read this way, so that
    /// an entry with a misplaced star still counts as a writer and does not leave the list empty.
    pub fn parse_stored(entry: &str) -> Result<Self, String> {
        let is_name = |name: &str| !name.is_empty() && !name.contains(|c: char| c == ',' || c.is_control());
        let shown = clipped(entry.trim());
        match entry.trim().split_once(':').map(|(kind, name)| (kind, name.trim())) {
            Some(("user", name)) if is_name(name) => Ok(Self::User(name.to_owned())),
            Some(("group", name)) if is_name(name) => Ok(Self::Group(name.to_owned())),
            _ if entry.contains(',') => Err(format!(
                "\"{shown}\" has a comma, which separates the entries of the record; list each on its own, \
                 and for a name with a comma, list one of its groups"
            )),
            // A certificate's subject, such as `CN=a,O=b`, has been split at its comma.
            _ if entry.contains('=') => Err(format!(
                "\"{shown}\" is neither user:NAME nor group:NAME; a name cannot hold a comma, so list one of its groups"
            )),
            _ => Err(format!("\"{shown}\" is neither user:NAME nor group:NAME")),
        }
    }

    pub fn name(&self) -> &str {
        let (Self::User(name) | Self::Group(name)) = self;
        name
    }

    pub fn user_name(&self) -> Option<&str> {
        if let Self::User(name) = self { Some(name) } else { None }
    }

    /// The namespace whose service account, or accounts, this identity names.
    pub fn namespace(&self) -> Option<&str> {
        let namespace = match self {
            Self::User(name) => service_account(name)?.0,
            Self::Group(name) => name.strip_prefix(SERVICE_ACCOUNTS)?.strip_prefix(':')?,
        };
        syntax::is_dns_label(namespace).then_some(namespace)
    }

    /// What a name has to start with, if this identity ends in a valid `*`.
    pub fn prefix(&self) -> Option<&str> {
        let prefix = self.name().strip_suffix('*')?;
        let matches_everyone = matches!(self, Self::Group(_)) && AUTHENTICATED.starts_with(prefix);
        (prefix.ends_with(['/', ':']) && !prefix.contains('*') && !matches_everyone).then_some(prefix)
    }

    /// An error message if the name has a `*` that is no valid wildcard. Such a star matches only itself.
    pub fn misplaced_star(&self) -> Option<String> {
        (self.name().contains('*') && self.prefix().is_none()).then(|| {
            format!(
                "\"{}\" has a misplaced *; one may only end a name, after a / or a :, and may not match everyone",
                clipped(&self.to_string())
            )
        })
    }

    pub fn is(&self, user: &User) -> bool {
        let matches = |name: &String| self.prefix().map_or(name == self.name(), |it| name.starts_with(it));
        match self {
            Self::User(_) => matches(&user.name),
            Self::Group(_) => user.groups.iter().any(matches),
        }
    }
}

impl FromStr for Identity {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let identity = Self::parse_stored(entry)?;
        identity.misplaced_star().map_or(Ok(identity), Err)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(formatter, "user:{name}"),
            Self::Group(name) => write!(formatter, "group:{name}"),
        }
    }
}

/// The parts of kube-controller-manager up to 1.37, each of which has a service account in `kube-system`.
pub const CONTROL_PLANE_ACCOUNTS: &str = "attachdetach-controller bootstrap-signer certificate-controller \
    clusterrole-aggregation-controller cronjob-controller daemon-set-controller deployment-controller \
    device-taint-eviction-controller disruption-controller endpoint-controller endpointslice-controller \
    endpointslicemirroring-controller ephemeral-volume-controller expand-controller \
    generic-garbage-collector horizontal-pod-autoscaler job-controller \
    kube-apiserver-serving-clustertrustbundle-publisher legacy-service-account-token-cleaner \
    namespace-controller node-controller persistent-volume-binder pod-garbage-collector \
    podcertificaterequestcleaner podgroup-protection-controller pv-protection-controller \
    pvc-protection-controller replicaset-controller replication-controller resource-claim-controller \
    resourcepoolstatusrequest-controller resourcequota-controller root-ca-cert-publisher route-controller \
    selinux-warning-controller service-account-controller service-cidrs-controller service-controller \
    statefulset-controller storage-version-garbage-collector storage-version-migrator-controller \
    token-cleaner ttl-after-finished-controller ttl-controller validatingadmissionpolicy-status-controller \
    volumeattributesclass-protection-controller";

pub const CONTROL_PLANE_PROGRAMS: [&str; 2] = [API_SERVER, "system:kube-controller-manager"];

/// True for the control plane's own users. They only carry out what someone else was allowed to ask for.
pub fn is_control_plane(user: &User) -> bool {
    match user.service_account() {
        Some(("kube-system", name)) => CONTROL_PLANE_ACCOUNTS.split(' ').any(|each| each == name),
        _ => CONTROL_PLANE_PROGRAMS.contains(&user.name.as_str()),
    }
}

/// Users and groups that pass every rule.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Exemptions {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Exemptions {
    pub fn cover(&self, user: &User) -> bool {
        self.users.contains(&user.name) || self.groups.iter().any(|group| user.groups.contains(group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_star_matches_whatever_follows_the_separator() {
        let user = User { name: "role/platform/login-7".to_owned(), groups: vec!["acme:ops".to_owned()] };
        for (entry, expected) in [
            ("user:role/platform/*", true),
            ("user:role/*", true),
            ("group:acme:*", true),
            ("user:role/plat/*", false),
            ("user:acme:*", false),
        ] {
            assert_eq!(entry.parse::<Identity>().unwrap().is(&user), expected, "{entry}");
        }
    }

    #[test]
    fn any_other_star_is_an_error_and_matches_nobody_else() {
        let user = User { name: "role/x".to_owned(), groups: vec![AUTHENTICATED.to_owned()] };
        for entry in
            ["user:*", "group:*", "group:system:*", "user:role*", "user:*/x", "user:*/*", "user:role/**"]
        {
            assert!(entry.parse::<Identity>().unwrap_err().contains("misplaced *"), "{entry}");
            assert!(!Identity::parse_stored(entry).unwrap().is(&user), "{entry}");
        }
    }
}
