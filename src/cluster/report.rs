//! The guard's own findings, for `status`: what it knows and the cluster does not show.

use tokio::time::Instant;

use super::{Cluster, fence::learning};
use crate::{
    config::Record,
    rules::finding::{self, Code, Finding},
    runtime::Failure,
};

impl Cluster {
    pub(super) async fn own_findings(&self, crd: &str, deadline: Instant) -> Vec<Finding> {
        let failing = self.own_conditions().into_iter().chain(self.host.conditions.by_duty()).filter_map(
            |(duty, failure)| {
                let Failure { reason, cause } = failure?;
                let detail = if self.host.is_fleet_tenant { String::new() } else { format!(": {cause}") };
                let message = format!("the guard's {} is failing ({}){detail}", duty.name(), reason.code());
                Some(Finding::new(Code::GuardTrouble, &message))
            },
        );
        let mut findings: Vec<_> = failing.collect();
        for cache in self.caches.iter().filter(|cache| cache.profile.crd == crd) {
            let shown = Record::read(&cache.profile, cache.index().crd());
            if let Some(declared) = cache.profile.declared().filter(|declared| ***declared != shown) {
                let headline = declared.headline(&cache.profile);
                let message =
                    format!("{headline} The guard's configuration says so, and the CRD does not show it.");
                findings.push(Finding::new(Code::DeclaredOwner, &message));
            }
            if cache.record().fences_by_identity() {
                learning::sync(self, cache, deadline).await;
                findings.extend(finding::fence(cache.snapshot().facts()));
            }
        }
        findings
    }
}
