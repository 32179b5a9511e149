//! Flags that several commands share.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Args, builder::NonEmptyStringValueParser};

use crate::{
    cluster::Api,
    object::syntax,
    policy::{Exemptions, Profile, config},
};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, global = true, value_name = "FILE", env = "NRG_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long, global = true, value_name = "NAME", env = "NRG_CONTEXT")]
    context: Option<String>,
}

impl Cluster {
    pub async fn connect(&self) -> Result<Api> {
        Api::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

#[derive(Args)]
pub struct Profiles {
    /// Profiles to use in place of node-readiness-controller's
    #[arg(long, value_name = "FILE", env = "NRG_CONFIG")]
    config: Option<PathBuf>,
}

impl Profiles {
    pub fn load(&self) -> Result<Vec<Profile>> {
        let Some(path) = &self.config else {
            return config::parse(config::BUILT_IN.as_bytes());
        };
        let read = || config::parse(&fs::read(path)?);
        read().with_context(|| format!("--config {}", path.display()))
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

/// Not clap's delimiter, which would also split a flag's value: a user may be called `CN=a,O=b`.
fn flags_or_env(flags: &[String], variable: &str) -> Vec<String> {
    if !flags.is_empty() {
        return flags.to_vec();
    }
    let list = env::var(variable).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    syntax::is_dns_label(text).then(|| text.to_owned()).ok_or(syntax::DNS_LABEL_RULE)
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    syntax::is_dns_subdomain(text)
        .then(|| text.to_owned())
        .ok_or("use lower-case letters, digits, '-' and '.'")
}
