//! Flags that several commands share.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{
    Args,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
};
use strum::VariantNames;

use super::{
    manifest::{self, Document},
    output,
};
use crate::{
    config::{self, Config, Exemptions, Mode, Owner, Profile, TenantEntry},
    k8s::{
        client::{Api, credentials::Credentials},
        object::syntax,
    },
    webhook::registration::{self, Endpoint, FailurePolicy},
};

#[derive(Args)]
pub struct ClusterFlags {
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, global = true, value_name = "FILE", env = "NRG_KUBECONFIG", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long, global = true, value_name = "NAME", env = "NRG_CONTEXT", help_heading = "Cluster")]
    context: Option<String>,
}

impl ClusterFlags {
    pub async fn connect(&self) -> Result<Api> {
        self.credentials().connect().await
    }

    pub fn credentials(&self) -> Credentials {
        Credentials::new(self.kubeconfig.clone(), self.context.clone())
    }
}

#[derive(Args)]
pub struct Profiles {
    /// A file that declares the owner, or has profiles to use in place of node-readiness-controller's
    #[arg(long, value_name = "FILE", env = "NRG_CONFIG")]
    config: Option<PathBuf>,
}

impl Profiles {
    pub fn load(&self) -> Result<Vec<Profile>> {
        let Config { profiles, .. } = self.load_without_warnings()?;
        profiles.iter().flat_map(Profile::warnings).for_each(|warning| output::complain("warning", &warning));
        Ok(profiles)
    }

    pub fn load_without_warnings(&self) -> Result<Config> {
        let Some(path) = &self.config else {
            return Config::parse(config::BUILT_IN.as_bytes());
        };
        let read = || {
            let config = Config::parse(&fs::read(path)?)?;
            registration::check_limits(&config.profiles)?;
            for (position, entry) in config.tenants.iter().enumerate() {
                let profiles: Vec<_> =
                    entry.profiles.iter().flatten().map(|each| Profile::clone(each)).collect();
                registration::check_limits(&profiles).with_context(|| format!("tenants[{position}]"))?;
            }
            anyhow::Ok(config)
        };
        read().with_context(|| format!("--config {}", path.display()))
    }
}

#[derive(Args)]
pub struct ChosenProfiles {
    #[command(flatten)]
    profiles: Profiles,
    /// Which of the config's profiles to use
    #[arg(long, value_name = "NAME", env = "NRG_PROFILE")]
    profile: Option<String>,
}

impl ChosenProfiles {
    pub fn all(&self) -> Result<Vec<Profile>> {
        self.among(self.known()?)
    }

    /// All profiles, including those that `--profile` leaves out.
    pub fn known(&self) -> Result<Vec<Profile>> {
        self.profiles.load()
    }

    pub fn tenants(&self) -> Result<Vec<TenantEntry>> {
        Ok(self.profiles.load_without_warnings()?.tenants)
    }

    pub fn among(&self, mut profiles: Vec<Profile>) -> Result<Vec<Profile>> {
        if let Some(name) = &self.profile {
            let known = names(&profiles);
            profiles.retain(|profile| profile.name == *name);
            ensure!(!profiles.is_empty(), "--profile {name}: no such profile; choose from {known}");
        }
        Ok(profiles)
    }

    pub fn one(&self) -> Result<Profile> {
        let mut profiles = self.all()?;
        ensure!(profiles.len() == 1, "give --profile, one of {}", names(&profiles));
        Ok(profiles.remove(0))
    }
}

fn names(profiles: &[Profile]) -> String {
    profiles.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(", ")
}

#[derive(Args)]
pub struct FileFlags {
    /// A YAML or JSON file, a folder of them, or - for standard input; repeatable. A folder is read with
    /// its subfolders, as by kubectl -R, but for names that start with a dot
    #[arg(short, long, value_name = "FILE|DIR|-", required = true)]
    filename: Vec<PathBuf>,
}

impl FileFlags {
    pub fn read(&self) -> Result<Vec<Document>> {
        manifest::read(&self.filename, &|path| {
            output::complain("warning", &format!("{}: skipped, as it is not a file", path.display()));
        })
    }
}

#[derive(Args)]
pub struct Exempt {
    /// A user who passes every rule; repeatable [env, comma-separated: NRG_EXEMPT_USER]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    #[arg(long, value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    exempt_user: Vec<String>,
    /// A group that passes every rule; repeatable [env, comma-separated: NRG_EXEMPT_GROUP]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    #[arg(long, value_name = "GROUP", value_parser = NonEmptyStringValueParser::new())]
    exempt_group: Vec<String>,
}

impl Exempt {
    pub fn load(&self) -> Exemptions {
        Exemptions {
            users: flags_or_env(&self.exempt_user, "NRG_EXEMPT_USER"),
            groups: flags_or_env(&self.exempt_group, "NRG_EXEMPT_GROUP"),
        }
    }
}

/// The flags' values, or else the variable's, split at commas. clap's own delimiter would also split a flag's
/// value, and a user may be called `CN=a,O=b`.
fn flags_or_env(flags: &[String], variable: &str) -> Vec<String> {
    if !flags.is_empty() {
        return flags.to_vec();
    }
    let list = env::var(variable).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[derive(Args)]
pub struct WhileDown {
    /// Whether a stranger's installs, changes of owner and attempts to lead are refused while the guard is down
    #[arg(long, value_name = "POLICY", env = "NRG_FAILURE_POLICY", default_value = "Fail", ignore_case = true,
        value_parser = PossibleValuesParser::new(FailurePolicy::VARIANTS).try_map(|name| name.parse::<FailurePolicy>()))]
    pub failure_policy: FailurePolicy,
}

pub fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(Mode::VARIANTS).try_map(|name| name.parse::<Mode>())
}

pub fn url(text: &str) -> Result<Endpoint, &'static str> {
    let is_https = text.parse::<hyper::Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"));
    let is_valid = is_https && !text.contains(['?', '#', '@']);
    is_valid.then(|| Endpoint::under(text)).ok_or("give https://HOST[:PORT], without user, query or fragment")
}

pub fn service(text: &str) -> Result<Endpoint, &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if syntax::is_dns_label(namespace) && syntax::is_dns_label(name) => {
            Ok(Endpoint::Service {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
                path: registration::PATH.to_owned(),
            })
        }
        _ => Err("give NAMESPACE/NAME"),
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    syntax::is_dns_label(text).then(|| text.to_owned()).ok_or(syntax::DNS_LABEL_RULE)
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    syntax::is_dns_subdomain(text)
        .then(|| text.to_owned())
        .ok_or("use lower-case letters, digits, '-' and '.'")
}

pub fn label_value(text: &str) -> Result<String, String> {
    let rule = || format!("not a valid label value; {}", syntax::LABEL_VALUE_RULE);
    syntax::is_label_value(text).then(|| text.to_owned()).ok_or_else(rule)
}

pub fn owner(text: &str) -> Result<Owner, String> {
    label_value(text).map(|value| Owner::new(&value))
}

pub fn refuse_placeholder(profile: &Profile, owner: &Owner) -> Result<()> {
    ensure!(
        !profile.placeholder_owners.contains(owner),
        "\"{owner}\" is a placeholder that means \"unclaimed\"; choose another name"
    );
    Ok(())
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().map(Duration::from_secs).ok();
    let parsed = parsed.or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    parsed.ok_or("give a duration such as 5s, 2m or 48h")
}
