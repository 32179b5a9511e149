//! `fleet`, and the flags that its commands share.

mod status;
mod unregister;

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;

use super::{Exit, options, serving::ServeFlags};
use crate::{
    config::TenantEntry,
    fleet::{
        overview::FleetOverview,
        secrets::{Selection, TenantSecret},
    },
    webhook::registration::{DEFAULT_NAME, Endpoint},
};

const TENANTS_AT_ONCE: usize = 64;

/// Guard every cluster that has a kubeconfig Secret in this one
#[derive(clap::Subcommand)]
pub enum FleetCommand {
    Serve(Box<FleetServe>),
    Status(status::FleetStatus),
    Unregister(unregister::Unregister),
}

/// Register every tenant, and answer their admission reviews
#[derive(clap::Args)]
#[command(mut_arg("config", |config| config.required(true)), after_help = "Examples:
  node-readiness-guard fleet serve --url https://guard.example.com --config owner.yaml")]
pub struct FleetServe {
    /// Where the tenants' API servers reach the guard
    #[arg(long, value_name = "BASE", env = "NRG_URL", value_parser = options::url)]
    url: Endpoint,
    #[command(flatten)]
    serving: ServeFlags,
    #[command(flatten)]
    secrets: Secrets,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tenants")]
struct Secrets {
    /// The label selector of the tenants' Secrets
    #[arg(long, value_name = "LABELS", env = "NRG_SELECTOR", default_value = "node-readiness-guard/tenant", value_parser = NonEmptyStringValueParser::new())]
    selector: String,
    /// The key that holds the kubeconfig
    #[arg(long, value_name = "KEY", env = "NRG_KUBECONFIG_KEY", default_value = "kubeconfig")]
    kubeconfig_key: String,
    /// Only Secrets whose name ends like this
    #[arg(long, value_name = "SUFFIX", env = "NRG_NAME_SUFFIX", allow_hyphen_values = true)]
    name_suffix: Option<String>,
    /// Only Secrets in this namespace; repeatable [default: all]
    #[arg(long, value_name = "NS", env = "NRG_TENANT_NAMESPACE", value_delimiter = ',', value_parser = options::namespace)]
    tenant_namespace: Vec<String>,
}

/// The flags of a command that visits each tenant once.
#[derive(clap::Args)]
struct Round {
    /// The name of the guard's ValidatingWebhookConfiguration in each tenant
    #[arg(long, value_name = "NAME", env = "NRG_REGISTRATION", default_value = DEFAULT_NAME, value_parser = options::object_name)]
    registration: String,
    #[command(flatten)]
    secrets: Secrets,
}

impl FleetCommand {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        rlimit::increase_nofile_limit(1 << 20).context("cannot raise the limit of open files")?;
        match self {
            Self::Serve(serve) => {
                serve.serving.run(cluster, Some(serve.url), Some(serve.secrets.selection())).await
            }
            Self::Status(status) => status.run(cluster).await,
            Self::Unregister(unregister) => unregister.run(cluster).await,
        }
    }
}

impl Secrets {
    fn selection(&self) -> Selection {
        let mut namespaces = self.tenant_namespace.clone();
        namespaces.sort();
        namespaces.dedup();
        let selector = self.selector.clone();
        let kubeconfig_key = self.kubeconfig_key.clone();
        Selection {
            selector,
            kubeconfig_key,
            name_suffix: self.name_suffix.clone().unwrap_or_default(),
            namespaces,
            entries: [].into(),
        }
    }
}

impl Round {
    /// Visits all tenants, several at a time. The outcomes come in no order. Progress shows only on a terminal.
    async fn visit<T>(
        &self,
        cluster: &options::ClusterFlags,
        entries: Arc<[TenantEntry]>,
        visit: impl AsyncFn(TenantSecret, &FleetOverview) -> T,
    ) -> Result<Vec<T>> {
        let api = cluster.connect().await?;
        let tenants = Selection { entries, ..self.secrets.selection() }.list(&api).await?;
        let stored = FleetOverview::read(&api).await;
        let progress = ProgressBar::new(tenants.len() as u64);
        let visits = stream::iter(tenants)
            .map(|tenant| Box::pin(visit(tenant, &stored)))
            .buffer_unordered(TENANTS_AT_ONCE);
        let outcomes = visits.inspect(|_| progress.inc(1)).collect().await;
        progress.finish_and_clear();
        Ok(outcomes)
    }
}
