//! Which CAs go into the `caBundle` of a registration that the guard keeps.

use std::time::Duration;

use k8s_openapi::{ByteString, api::admissionregistration::v1::WebhookClientConfig};

use tokio::time::Instant;

use super::{
    Trust,
    pem::{self, Certificate},
};
use crate::runtime::{Action, Halt};

/// Another replica's CAs stay beside this one's own for this long. By then all have the same files, or have gone.
const HANDOVER: Duration = Duration::from_mins(5);
const MOST_INHERITED: usize = 4;

pub fn of(client: &WebhookClientConfig) -> Vec<Certificate> {
    client.ca_bundle.as_ref().and_then(|bundle| pem::certificates(&bundle.0).ok()).unwrap_or_default()
}

#[derive(Default)]
pub struct Authorities {
    /// The stored CAs that are not this replica's own, each with the time until which it is kept. `None` at the start.
    inherited: Option<Vec<(Certificate, Instant)>>,
    /// What this replica offered the last time.
    own: Vec<Certificate>,
}

impl Authorities {
    /// The `caBundle` to write, given the `present` one. `None` if someone else is to inject it, and has not yet.
    pub fn bundle(&mut self, trust: &Trust, present: Option<ByteString>) -> Result<Option<ByteString>, Halt> {
        let own = match trust {
            Trust::Pending => return Err(Halt::Unknown(Action::AwaitChange)),
            Trust::Injected => return Ok(present),
            Trust::Authorities(own) => own,
        };
        let present = present.and_then(|bundle| pem::certificates(&bundle.0).ok()).unwrap_or_default();
        // A replica that got new files sooner adds its CA to the others. A bundle without them is someone's edit.
        let is_a_replicas = self.inherited.is_none() || own.iter().all(|each| present.contains(each));
        let now = Instant::now();
        let inherited = self.inherited.get_or_insert_default();
        inherited.retain(|(each, _)| present.contains(each) && !own.contains(each));
        for other in present.iter().filter(|each| is_a_replicas && !own.contains(each)) {
            if inherited.len() < MOST_INHERITED && inherited.iter().all(|(each, _)| each != other) {
                let was_own = self.own.contains(other);
                inherited.push((other.clone(), if was_own { now } else { now + HANDOVER }));
            }
        }
        self.own.clone_from(own);
        let kept = inherited.iter().filter(|(_, until)| now < *until).map(|(each, _)| each);
        Ok(Some(pem::encode(&own.iter().chain(kept).cloned().collect::<Vec<_>>())))
    }

    /// How long until an inherited CA is dropped.
    pub fn next_change(&self) -> Option<Duration> {
        let times_left =
            self.inherited.iter().flatten().map(|(_, until)| until.duration_since(Instant::now()));
        times_left.filter(|time| !time.is_zero()).min()
    }
}
