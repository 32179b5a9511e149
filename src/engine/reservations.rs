//! The compare-and-swap that lets exactly one of several racing installations in, on any replica.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tokio::{
    sync::broadcast::error::RecvError,
    time::{Instant, sleep},
};

use super::{FreshReads, ProfileCache};
use crate::client::{Api, ApiError};
use crate::{
    object::{Kind, Meta, ObjectRef},
    policy::{
        Controller, Record,
        reservation::{Hold, Reservation},
    },
};

const ANNOTATION: &str = "node-readiness-guard/reservation";
/// How long a rival waits for a pending holder to appear, or to turn out to have come and gone.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Reservations {
    pub api: Api,
    pub live: Arc<FreshReads>,
    pub namespace: String,
}

impl Reservations {
    fn lease(&self, cache: &ProfileCache) -> ObjectRef {
        let name = format!("node-readiness-guard-{}", cache.profile.name);
        ObjectRef { kind: Kind::Lease, namespace: self.namespace.clone(), name }
    }

    /// Says what stands in the arrival's way, and writes nothing.
    pub async fn peek(
        &self,
        cache: &ProfileCache,
        record: &Record,
        arriving: &Controller,
    ) -> Result<Hold, ApiError> {
        Ok(self.settled(cache, record, arriving).await?.0)
    }

    /// `Hold::Free` means that the arrival now holds the reservation.
    pub async fn take(
        &self,
        cache: &ProfileCache,
        record: &Record,
        arriving: &Controller,
    ) -> Result<Hold, ApiError> {
        let lease = self.lease(cache);
        loop {
            let (hold, stored) = self.settled(cache, record, arriving).await?;
            if hold != Hold::Free {
                return Ok(hold);
            }
            let Some(stored) = &*stored else {
                self.api.ensure_exists(&lease).await?;
                continue;
            };
            let reservation =
                Reservation { holder: arriving.clone(), admitted: Timestamp::now(), seen: false };
            if swap(&self.api, stored, &reservation).await? {
                return Ok(Hold::Free);
            }
        }
    }

    /// Notes that the holder has appeared, which lets an uninstall be followed at once by an install
    /// elsewhere. Every replica does it, since the one that admitted the holder may be gone.
    pub async fn mark_sightings(self, cache: Arc<ProfileCache>) {
        let mut sightings = cache.sightings();
        let mut missed = cache.snapshot().existing;
        loop {
            let sighted = match missed.pop() {
                Some(controller) => controller,
                None => match sightings.recv().await {
                    Ok(controller) => controller,
                    Err(RecvError::Lagged(_)) => continue,
                    Err(RecvError::Closed) => return,
                },
            };
            // No second try: an unmarked reservation lapses by itself.
            if let Err(error) = self.mark(&cache, &sighted).await {
                tracing::warn!(cause = error.to_string(), "cannot mark the reservation as seen");
            }
        }
    }

    async fn mark(&self, cache: &ProfileCache, sighted: &Controller) -> Result<(), ApiError> {
        if let Some(lease) = &*self.live.metadata(self.lease(cache)).await?
            && let Some(reservation) = reservation_in(lease).filter(|each| !each.seen && each.names(sighted))
        {
            swap(&self.api, lease, &Reservation { seen: true, ..reservation }).await?;
        }
        Ok(())
    }

    async fn settled(
        &self,
        cache: &ProfileCache,
        record: &Record,
        arriving: &Controller,
    ) -> Result<(Hold, Arc<Option<Meta>>), ApiError> {
        let began = Instant::now();
        loop {
            let stored = self.live.metadata(self.lease(cache)).await?;
            let Some(reservation) = Option::as_ref(&stored).and_then(reservation_in) else {
                return Ok((Hold::Free, stored));
            };
            let live = self.live.controller(&cache.profile, &reservation.holder.workload).await?;
            match reservation.against(arriving, live.as_ref(), record, Timestamp::now()) {
                Hold::Pending(_) if began.elapsed() < PATIENCE => sleep(POLL).await,
                hold => return Ok((hold, stored)),
            }
        }
    }
}

/// False if the Lease is no longer as it was read.
async fn swap(api: &Api, read: &Meta, reservation: &Reservation) -> Result<bool, ApiError> {
    let change = json!({
        "metadata": {"annotations": {ANNOTATION: serde_json::to_string(reservation)?}},
        "spec": {"holderIdentity": reservation.holder.workload.to_string()},
    });
    api.swap(&read.to_ref(Kind::Lease), &read.resource_version, change).await
}

/// A reservation that someone has mangled counts as none: it must not keep everyone out for good.
fn reservation_in(lease: &Meta) -> Option<Reservation> {
    let reservation: Reservation = serde_json::from_str(lease.annotation(ANNOTATION)?).ok()?;
    reservation.holder.makes_installation_exist().then_some(reservation)
}
