//! Keeps the guard's own certificate valid, shared by all replicas and trusted by the API server.
//!
//! It watches the Secret and the registration. A renewal keeps the CA. A new CA goes into the Secret, then into the
//! `caBundle` beside the old one, and only then does a replica serve its certificate. Any replica may take any
//! step, as each write is a compare-and-swap.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use tokio::{sync::watch, time::Instant};

use super::{
    ServedPair, Trust,
    authority::{StoredCertificate, is_trusted},
    bundle,
    ca_bundle::CaBundleReconciler,
    pem::{self, Certificate},
};
use crate::{
    k8s::{
        client::{Api, ApiError, CALL_DEADLINE},
        object::{Object, ObjectRef, Secret},
    },
    runtime::{
        self, Action, Clock, CompareAndSwap, Conditions, Content, Context, Duty, Outcome, Overwrite,
        Reconciler, Runner, StoredRegistration, Tasks,
    },
    tls,
    webhook::registration::Endpoint,
};

/// The time that API servers are given to load a new `caBundle`.
const SETTLE: Duration = Duration::from_secs(5);
/// The time that a fleet is given to write a new `caBundle` to every tenant that is awake.
const FLEET_SETTLE: Duration = Duration::from_mins(1);
/// The longest gap between two passes, in case a watch misses a change.
const LONGEST_REST: Duration = Duration::from_mins(1);

pub struct CertificateReconciler {
    pub api: Api,
    /// The cluster that holds the Secret. It need not be the one that has the registration.
    pub secret_api: Api,
    pub secret: ObjectRef,
    /// `None` in a fleet, whose registrations are in other clusters.
    pub registration: Option<ObjectRef>,
    /// If false, the certificate is also issued for the hosts that the registration names.
    pub keeps_registration: bool,
    /// Hands the CAs to whatever writes `caBundle`.
    pub trust: watch::Sender<Trust>,
    pub names: BTreeSet<String>,
    pub lifetime: Duration,
    pub clock: Clock,
    pub serving: Arc<ServedPair>,
    /// The certificate that the registration trusts, and when this replica first saw that.
    pub published: Option<(Vec<Certificate>, Instant)>,
}

impl Reconciler for CertificateReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let clients = self.clients().await?;
        let mut swap = CompareAndSwap::new(
            self.secret_api.clone(),
            self.secret.clone(),
            Instant::now() + 3 * CALL_DEADLINE,
        );
        let stored = swap.read::<Secret>().await?.as_ref().and_then(StoredCertificate::stored_in);
        // The API server's clock decides whether a certificate is valid, and all replicas share it.
        let now = self.api.time().await?.unwrap_or_else(|| self.clock.now()).as_second();
        let hosts = clients
            .iter()
            .filter(|_| !self.keeps_registration)
            .filter_map(|each| tls::host(&Endpoint::of(each)?.host()?));
        let names = &self.names | &hosts.collect();
        let mut trusted: Vec<_> = clients.iter().flat_map(bundle::of).collect();

        let mut identity = match stored {
            Some(identity) if identity.is_good_for(&names, now) => identity,
            outdated => {
                // If the Secret was deleted, a fleet has no registration in this cluster from which to learn the
                // old CAs. So keep those that this replica knows.
                trusted.extend_from_slice(self.trust.borrow().authorities());
                let old_authority = outdated.as_ref().map(|it| it.authorities[0].clone());
                let successor = self.successor(outdated, trusted, &names, now)?;
                let is_ca_new = old_authority.as_ref() != successor.authorities.first();
                let overwrite = Overwrite::of(&self.secret_api, &self.secret, Content::of(&swap.version));
                let overwrite = Overwrite { is_urgent: self.serving.current().is_none(), ..overwrite };
                if context.overwrite(overwrite, swap.write(successor.secret_patch())).await? {
                    let what =
                        if is_ca_new { "issued a new CA and certificate" } else { "renewed the certificate" };
                    tracing::info!(?names, "{what}");
                }
                return Ok(Action::Requeue(Duration::ZERO));
            }
        };
        context.contest.mark_in_sync(Content::of(&swap.version));
        Trust::offer(&self.trust, identity.authorities.clone());

        // The wait for the API servers begins only once the registration has the new CA.
        let chain = identity.pair.chain();
        let is_published = clients.is_empty() || trusted.contains(&identity.authorities[0]);
        self.published.take_if(|(known, _)| known != chain || !is_published);
        let since = self.published.as_ref().map_or_else(Instant::now, |(_, since)| *since);
        self.published = is_published.then(|| (chain.to_vec(), since));
        let present_one_works = self.serving.current().is_some_and(|present| {
            present.chain() != chain
                && names.iter().all(|name| is_trusted(&present, &identity.authorities, name, now))
        });
        let settle = if self.registration.is_some() { SETTLE } else { FLEET_SETTLE.min(self.lifetime / 6) };
        if present_one_works && let Some(rest) = settle.checked_sub(since.elapsed()) {
            return Ok(Action::Requeue(rest));
        }
        self.serving.replace(identity.pair.clone());

        if identity.has_spare_authorities(now) && since.elapsed() > 2 * settle {
            identity.authorities.truncate(1);
            swap.write(identity.secret_patch()).await?;
        }
        Ok(Action::Requeue(
            LONGEST_REST.min(Duration::from_secs((identity.renewal_due() - now).unsigned_abs())),
        ))
    }
}

impl CertificateReconciler {
    pub fn start(self, conditions: &Conditions, tasks: &mut Tasks) {
        let secret = runtime::cache::<Object>(&self.secret_api, &self.secret, tasks);
        let mut runner = Runner::reporting(conditions.of(Duty::Certificate, "")).on(secret);
        if let Some(object) = self.registration.clone() {
            let stored = runtime::cache(&self.api, &object, tasks);
            runner = runner.on(stored.clone());
            if !self.keeps_registration {
                let api = self.api.clone();
                let trust = self.trust.subscribe();
                CaBundleReconciler { api, object, stored, trust, unknown_since: None }
                    .start(conditions.of(Duty::Registration, ""), tasks);
            }
        }
        tasks.spawn("certificate", runner.run(self));
    }

    async fn clients(&self) -> Result<Vec<WebhookClientConfig>, ApiError> {
        let Some(object) = &self.registration else { return Ok(Vec::new()) };
        let stored: StoredRegistration = self.api.get(object).await?.unwrap_or_default();
        Ok(stored.spec.outlines.iter().map(|webhook| (*webhook.client_config).clone()).collect())
    }

    fn successor(
        &self,
        outdated: Option<StoredCertificate>,
        published: Vec<Certificate>,
        names: &BTreeSet<String>,
        now: i64,
    ) -> Result<StoredCertificate> {
        let mut all_names = names.clone();
        let mut earlier = Vec::new();
        if let Some(outdated) = outdated {
            // Keep the old certificate's names, or replicas with different flags would keep replacing each other's.
            let inherited = outdated.pair.chain().iter().take(1).flat_map(pem::names);
            all_names.extend(inherited.filter_map(|name| tls::host(&name)));
            if let Ok(renewed) = outdated.renew(&all_names, self.lifetime, now) {
                return Ok(renewed);
            }
            earlier = outdated.authorities;
        }
        earlier.extend(published);
        // The list of CAs is cut to a few, so the CA of the pair in use goes first.
        if let (Some(present), Some(name)) = (self.serving.current(), names.first()) {
            earlier.sort_by_cached_key(|each| !is_trusted(&present, std::slice::from_ref(each), name, now));
        }
        StoredCertificate::issue(&all_names, self.lifetime, earlier, now)?.verified_for(names, now)
    }
}

#[cfg(test)]
mod tests;
