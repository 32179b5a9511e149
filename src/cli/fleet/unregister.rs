//! `fleet unregister`

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Round;
use crate::{
    cli::{Outcome, options, output},
    fleet::{enrolment, secrets::TenantSecret},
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
    pub async fn run(self, cluster: &options::Cluster) -> Result<Outcome> {
        let mut rows =
            self.round.visit(cluster, async |tenant| (self.unregister(&tenant).await, tenant.name)).await?;
        rows.sort_by(|(one, a), (other, b)| (one.is_ok(), a).cmp(&(other.is_ok(), b)));
        let cells = rows.iter().map(|(outcome, name)| match outcome {
            Ok(done) => vec![name.clone(), done.clone()],
            Err(error) => vec![name.clone(), format!("failed: {error:#}")],
        });
        output::print(&output::table(&["TENANT", "OUTCOME"], cells, "No Secret matches."))?;
        Ok(if rows.iter().all(|(outcome, _)| outcome.is_ok()) { Outcome::Fine } else { Outcome::Refused })
    }

    async fn unregister(&self, tenant: &TenantSecret) -> Result<String> {
        let api = tenant.connect().await?;
        let remove = || enrolment::unregister(&api, &tenant.name, &self.round.registration);
        if !remove().await? {
            return Ok(format!("not registered at {}", api.server()));
        }
        tokio::time::sleep(STAYS_GONE_FOR).await;
        ensure!(!remove().await?, "its registration came back; stop `fleet serve` first");
        Ok(format!("unregistered at {}", api.server()))
    }
}
