//! OwnRegistration the guard's own certificate valid, shared by all replicas and trusted by the API server.
//!
//! A new CA goes into the Secret, then into the `caBundle` beside the old one, and only then does
//! a replica serve its certificate. Any replica may take any step, as each write is a compare-and-swap.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    Serving, Trust,
    authority::{Identity, is_trusted},
    pem::{self, Certificate},
    store::{Secret, StoredWebhooks},
};
use crate::{
    client::{Api, ApiError, Collection, watch::Event},
    clock::Clock,
    object::{Kind, Object, ObjectRef},
    tasks::Tasks,
};

/// For every API server to load a new `caBundle` from its watch.
const SETTLE: Duration = Duration::from_secs(5);
/// For a fleet's keepers to have written it to every tenant that is awake.
const FLEET_SETTLE: Duration = Duration::from_mins(1);
/// The watches do the real work. This catches what they miss.
const LONGEST_REST: Duration = Duration::from_mins(1);
/// Keeps a fight with another writer, such as a GitOps tool, from becoming a flood.
const SHORTEST_REST: Duration = Duration::from_millis(200);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);

pub struct Managed {
    pub api: Api,
    pub secret: ObjectRef,
    /// `None` in a fleet, whose registrations are in other clusters.
    pub registration: Option<String>,
    /// Where to offer the CAs, if the guard keeps its registration. If not, it sets `caBundle` from here.
    pub keeper: Option<watch::Sender<Trust>>,
    /// Besides those in a registration that someone else wrote.
    pub names: BTreeSet<String>,
    pub lifetime: Duration,
    pub clock: Clock,
    pub serving: Arc<Serving>,
}

/// A certificate, and since when the registration has been known to trust it.
type Published = Option<(Vec<Certificate>, Instant)>;

impl Managed {
    pub fn start(self, tasks: &mut Tasks) {
        let changed = Arc::new(Notify::new());
        let secret = Collection::of(Kind::Secret, &self.secret.namespace).named(&self.secret.name);
        let registration = self
            .registration
            .iter()
            .map(|name| Collection::of(Kind::ValidatingWebhookConfiguration, "").named(name));
        for collection in registration.chain([secret]) {
            let changed = Arc::clone(&changed);
            let wake = move |event| {
                if !matches!(event, Event::Alive | Event::Interrupted(_)) {
                    changed.notify_one();
                }
            };
            tasks.spawn("certificate watch", self.api.watch(collection).run(|_: Object| (), |()| true, wake));
        }
        tasks.spawn("certificate", self.run(changed));
    }

    async fn run(self, changed: Arc<Notify>) -> Infallible {
        let mut published = None;
        loop {
            let rest = self.reconcile(&mut published).await.unwrap_or_else(|error| {
                if error.downcast_ref().is_some_and(ApiError::is_conflict) {
                    return Duration::ZERO;
                }
                tracing::warn!(cause = format!("{error:#}"), "cannot manage the certificate");
                AFTER_AN_ERROR
            });
            sleep(SHORTEST_REST).await;
            drop(timeout(rest.min(LONGEST_REST), changed.notified()).await);
        }
    }

    /// Takes the next step, and says how soon there may be another.
    async fn reconcile(&self, published: &mut Published) -> Result<Duration> {
        // In this order, a replica with an outdated Secret also has an outdated registration, and cannot patch it.
        let registered = StoredWebhooks::read(&self.api, self.registration.as_deref()).await?;
        let secret = Secret::read(&self.api, &self.secret).await?;
        // The API server's clock is the one that decides whether a certificate is valid, and all replicas share it.
        let now = self.api.time().await?.unwrap_or_else(|| self.clock.now()).as_second();
        let names =
            if self.keeper.is_some() { self.names.clone() } else { &self.names | &registered.hosts() };

        let mut identity = match secret.identity() {
            Some(identity) if identity.is_good_for(&names, now) => identity,
            outdated => {
                // A fleet has no registration here from which to learn the CAs of a Secret that was deleted.
                let mut trusted = registered.authorities();
                trusted.extend(self.keeper.iter().flat_map(|keeper| keeper.borrow().authorities().to_vec()));
                let successor = self.successor(outdated, trusted, &names, now)?;
                if secret.replace(&self.api, &successor).await? {
                    tracing::info!(?names, "issued a new CA and certificate");
                }
                return Ok(Duration::ZERO);
            }
        };
        let is_published = self.keeper.is_none() || registered.trusts(&identity.authorities[0]);
        match &self.keeper {
            Some(keeper) => {
                Trust::offer(keeper, identity.authorities.clone());
                // The wait for the API servers begins only once the keeper has written.
                published.take_if(|_| !is_published);
            }
            None => registered.publish(&self.api, &identity.authorities).await?,
        }

        let chain = identity.pair.chain();
        let since = published
            .take()
            .filter(|(known, _)| known == chain)
            .map_or_else(Instant::now, |(_, since)| since);
        *published = Some((chain.to_vec(), since));
        let present_one_works = self.serving.current().is_some_and(|present| {
            present.chain() != chain
                && names.iter().all(|name| is_trusted(&present, &identity.authorities, name, now))
        });
        let settle = if self.registration.is_some() { SETTLE } else { FLEET_SETTLE.min(self.lifetime / 6) };
        if present_one_works && let Some(rest) = settle.checked_sub(since.elapsed()) {
            published.take_if(|_| !is_published);
            return Ok(rest);
        }
        self.serving.replace(identity.pair.clone());

        if identity.has_spare_authorities(now) && since.elapsed() > 2 * settle {
            identity.authorities.truncate(1);
            secret.replace(&self.api, &identity).await?;
        }
        Ok(Duration::from_secs((identity.renewal_due() - now).unsigned_abs()))
    }

    fn successor(
        &self,
        outdated: Option<Identity>,
        published: Vec<Certificate>,
        names: &BTreeSet<String>,
        now: i64,
    ) -> Result<Identity> {
        let (mut all_names, mut earlier) = (names.clone(), Vec::new());
        if let Some(outdated) = outdated {
            // Replicas with different flags would otherwise undo each other's names.
            let inherited = outdated.pair.chain().iter().take(1).flat_map(pem::names);
            all_names.extend(inherited.filter_map(|name| super::host(&name)));
            earlier = outdated.authorities;
        }
        earlier.extend(published);
        // Only the first few are kept, and the CA of the pair in use must be among them.
        if let (Some(present), Some(name)) = (self.serving.current(), names.first()) {
            earlier.sort_by_cached_key(|each| !is_trusted(&present, std::slice::from_ref(each), name, now));
        }
        Identity::issue(&all_names, self.lifetime, earlier, now)?.verified_for(names, now)
    }
}

#[cfg(test)]
mod tests;
