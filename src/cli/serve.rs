//! `serve`: runs the webhook for one cluster.

use anyhow::Result;

use super::{Exit, options, serving::ServeFlags};
use crate::webhook::registration::Endpoint;

/// Answer the API server's admission reviews
#[derive(clap::Args)]
#[command(after_help = "Examples:
  node-readiness-guard serve --mode warn
  node-readiness-guard serve --listen 127.0.0.1:8443 --tls-cert tls.crt --tls-key tls.key
  node-readiness-guard serve --config owner.yaml --register-url https://guard.example.com:10250")]
pub struct Serve {
    /// Keep the webhooks of an existing registration pointed at this Service, on port 443
    #[arg(long, value_name = "NS/NAME", env = "NRG_REGISTER_SERVICE", value_parser = options::service)]
    register_service: Option<Endpoint>,
    /// Create and manage a registration that points at this address
    #[arg(long, value_name = "BASE", env = "NRG_REGISTER_URL", value_parser = options::url, conflicts_with = "register_service")]
    register_url: Option<Endpoint>,
    #[command(flatten)]
    serving: ServeFlags,
}

impl Serve {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        self.serving.run(cluster, self.register_url.or(self.register_service), None).await
    }
}
