//! `fleet unregister`: removes this release's registration from each tenant.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Round;
use crate::{
    cli::{Exit, options, output},
    fleet::{overview::FleetOverview, registrant, secrets::TenantSecret},
    k8s::client::Api,
};

/// A guard that is running puts a registration back sooner than this.
const STAYS_GONE_FOR: Duration = Duration::from_secs(2);

/// Remove every tenant's registration and policy, once the guard has stopped; the records stay
#[derive(clap::Args)]
pub struct Unregister {
    #[command(flatten)]
    round: Round,
}

impl Unregister {
    pub async fn run(self, cluster: &options::ClusterFlags) -> Result<Exit> {
        let visit = async |tenant: TenantSecret, stored: &FleetOverview| {
            (self.visit(&tenant, stored).await, tenant.name)
        };
        let mut rows = self.round.visit(cluster, [].into(), visit).await?;
        rows.sort_by(|(one, a), (other, b)| (one.is_ok(), a).cmp(&(other.is_ok(), b)));
        let cells = rows.iter().map(|(outcome, name)| match outcome {
            Ok(done) => vec![name.clone(), done.clone()],
            Err(error) => vec![name.clone(), format!("failed: {error:#}")],
        });
        output::print(&output::table(&["TENANT", "OUTCOME"], cells, "No Secret matches."))?;
        Ok(if rows.iter().all(|(outcome, _)| outcome.is_ok()) { Exit::Fine } else { Exit::Refused })
    }

    /// Unregisters one tenant. A Secret that no guard could ever use has left nothing behind, so its failure is
    /// only noted.
    async fn visit(&self, tenant: &TenantSecret, stored: &FleetOverview) -> Result<String> {
        let is_registered = stored.is_registered(&tenant.name);
        let api = tenant.connect().await;
        let was_off =
            tenant.is_off() || stored.statuses.get(&tenant.name).is_some_and(|it| it.state == "off");
        let needs_nothing =
            if was_off { is_registered != Some(true) } else { api.is_err() && is_registered == Some(false) };
        match async { self.unregister(&api?, tenant).await }.await {
            Err(error) if needs_nothing => Ok(format!("not registered, and skipped: {error:#}")),
            outcome => outcome,
        }
    }

    async fn unregister(&self, api: &Api, tenant: &TenantSecret) -> Result<String> {
        let remove = || registrant::unregister(api, &self.round.registration, &tenant.name);
        if !remove().await? {
            return Ok(format!("not registered at {}", api.server()));
        }
        tokio::time::sleep(STAYS_GONE_FOR).await;
        ensure!(!remove().await?, "its registration came back; stop `fleet serve` first");
        Ok(format!("unregistered at {}", api.server()))
    }
}
