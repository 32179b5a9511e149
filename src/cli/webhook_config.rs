//! `webhook-config`: prints a registration, for a guard that does not keep its own.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Exit, options, output};
use crate::{
    config::Mode,
    tls::pem,
    webhook::registration::{DEFAULT_NAME, Endpoint, GuardedProfile, Registration},
};

/// Print the ValidatingWebhookConfiguration; give it the mode, config and exemptions that `serve` has
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("endpoint").required(true), after_help = "Examples:
  node-readiness-guard webhook-config --service guard/node-readiness-guard | kubectl apply -f -
  node-readiness-guard webhook-config --url https://guard.example.com:10250 --ca-file ca.crt")]
pub struct WebhookConfig {
    /// Where the API server finds a guard outside the cluster
    #[arg(long, value_name = "BASE", group = "endpoint", value_parser = options::url)]
    url: Option<Endpoint>,
    /// The guard's Service, on port 443
    #[arg(long, value_name = "NS/NAME", group = "endpoint", value_parser = options::service)]
    service: Option<Endpoint>,
    /// The CA of the guard's certificate; leave out if the guard or cert-manager supplies it
    #[arg(long, value_name = "FILE", env = "NRG_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// The name of the ValidatingWebhookConfiguration
    #[arg(long, value_name = "NAME", env = "NRG_REGISTRATION", default_value = DEFAULT_NAME, value_parser = options::object_name)]
    registration: String,
    /// Only in deny mode is anything refused while the guard is down
    #[arg(long, env = "NRG_MODE", default_value = "deny", value_parser = options::mode())]
    mode: Mode,
    #[command(flatten)]
    while_down: options::WhileDown,
    #[command(flatten)]
    profiles: options::Profiles,
    #[command(flatten)]
    exempt: options::Exempt,
}

impl WebhookConfig {
    pub fn run(self) -> Result<Exit> {
        // Encode the certificates again, so that a private key in the same file does not end up in the cluster.
        let authorities = self.ca_file.map(|path| pem::read_certificates("--ca-file", &path)).transpose()?;
        let profiles = self.profiles.load()?;
        let registration = Registration {
            name: &self.registration,
            release: &self.registration,
            endpoint: &self.url.or(self.service).context("give --url or --service")?,
            ca_bundle: authorities.map(|authorities| pem::encode(&authorities)),
            mode: self.mode,
            failure_policy: self.while_down.failure_policy,
            guarded: profiles.iter().map(GuardedProfile::printed).collect(),
            is_kept: false,
            own_user: None,
            exemptions: &self.exempt.load(),
        };
        let unfolded = serde_saphyr::ser_options! { prefer_block_scalars: false };
        output::print(&serde_saphyr::to_string_with_options(
            &serde_json::json!(registration.configuration()),
            unfolded,
        )?)?;
        Ok(Exit::Fine)
    }
}
