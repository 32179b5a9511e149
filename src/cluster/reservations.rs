//! The compare-and-swap that lets exactly one of several racing installations in, on any replica.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, sleep, timeout},
};

use super::{Api, ApiError, Live, Watched};
use crate::{
    object::{Kind, Meta, ObjectRef},
    policy::{
        Controller, Record,
        reservation::{Hold, Reservation, TIME_TO_APPEAR},
    },
};

const ANNOTATION: &str = "node-readiness-guard/reservation";
/// How long a rival waits for a pending holder to appear, or to turn out to have come and gone.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

pub struct Reservations {
    pub api: Api,
    pub live: Arc<Live>,
    pub namespace: String,
}

impl Reservations {
    fn lease(&self, watched: &Watched) -> ObjectRef {
        let name = format!("node-readiness-guard-{}", watched.profile.name);
        ObjectRef { kind: Kind::Lease, namespace: self.namespace.clone(), name }
    }

    /// Says what stands in the arrival's way, and writes nothing.
    pub async fn peek(
        &self,
        watched: &Watched,
        record: &Record,
        arriving: &Controller,
    ) -> Result<Hold, ApiError> {
        Ok(self.settled(watched, record, arriving).await?.0)
    }

    /// `Hold::Free` means that the arrival now holds the reservation.
    pub async fn take(
        &self,
        watched: &Watched,
        record: &Record,
        arriving: &Controller,
    ) -> Result<Hold, ApiError> {
        let lease = self.lease(watched);
        loop {
            let (hold, stored) = self.settled(watched, record, arriving).await?;
            if hold != Hold::Free {
                return Ok(hold);
            }
            let Some(stored) = &*stored else {
                self.api.ensure_exists(&lease).await?;
                continue;
            };
            let sightings = watched.sightings();
            let reservation =
                Reservation { holder: arriving.clone(), admitted: Timestamp::now(), seen: false };
            if let Some(written) = swap(&self.api, stored, &reservation).await? {
                let marking = mark_when_seen(self.api.clone(), written, reservation, sightings);
                tokio::spawn(timeout(TIME_TO_APPEAR.unsigned_abs(), marking));
                return Ok(Hold::Free);
            }
        }
    }

    async fn settled(
        &self,
        watched: &Watched,
        record: &Record,
        arriving: &Controller,
    ) -> Result<(Hold, Arc<Option<Meta>>), ApiError> {
        let began = Instant::now();
        loop {
            let stored = self.live.metadata(self.lease(watched)).await?;
            // A reservation that someone has mangled must not keep everyone out for good.
            let text = Option::as_ref(&stored).and_then(|lease| lease.annotation(ANNOTATION));
            let reservation = text.and_then(|text| serde_json::from_str::<Reservation>(text).ok());
            let Some(reservation) =
                reservation.filter(|each| Kind::APPS.contains(&each.holder.workload.kind))
            else {
                return Ok((Hold::Free, stored));
            };
            let live = self.live.controller(&watched.profile, &reservation.holder.workload).await?;
            match reservation.against(arriving, live.as_ref(), record, Timestamp::now()) {
                Hold::Pending(_) if began.elapsed() < PATIENCE => sleep(POLL).await,
                hold => return Ok((hold, stored)),
            }
        }
    }
}

/// `None` if the Lease is no longer as it was read.
async fn swap(api: &Api, read: &Meta, reservation: &Reservation) -> Result<Option<Meta>, ApiError> {
    let change = json!({
        "metadata": {"annotations": {ANNOTATION: serde_json::to_string(reservation)?}},
        "spec": {"holderIdentity": reservation.holder.workload.to_string()},
    });
    api.swap(&read.to_ref(Kind::Lease), &read.resource_version, change).await
}

/// This is what lets an uninstall be followed at once by an install elsewhere.
async fn mark_when_seen(
    api: Api,
    lease: Meta,
    mut reservation: Reservation,
    mut sightings: Receiver<Controller>,
) {
    while !reservation.seen {
        match sightings.recv().await {
            Ok(controller) => reservation.seen = reservation.names(&controller),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
    while let Err(error) = swap(&api, &lease, &reservation).await {
        tracing::warn!(cause = error.to_string(), "cannot mark the reservation as seen");
        sleep(PATIENCE).await;
    }
}
