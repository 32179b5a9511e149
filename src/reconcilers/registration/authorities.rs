//! Which CAs go into the `caBundle` of a registration that the guard keeps.

use std::time::Duration;

use k8s_openapi::{ByteString, api::admissionregistration::v1::WebhookClientConfig};

use crate::{
    reconcile::{Action, Halt},
    tls::{
        Trust,
        pem::{self, Certificate},
    },
};

/// The CAs found at the start stay beside the guard's own for this long, for the replicas that it replaces.
pub const HANDOVER: Duration = Duration::from_mins(5);
const MOST_INHERITED: usize = 4;

pub fn of(client: &WebhookClientConfig) -> Vec<Certificate> {
    client.ca_bundle.as_ref().and_then(|bundle| pem::certificates(&bundle.0).ok()).unwrap_or_default()
}

#[derive(Default)]
pub struct Authorities {
    inherited: Option<Vec<Certificate>>,
}

impl Authorities {
    /// The bundle is `None` while whoever injects it has not.
    pub fn bundle(
        &mut self,
        trust: &Trust,
        present: Option<ByteString>,
        uptime: Duration,
    ) -> Result<Option<ByteString>, Halt> {
        let own = match trust {
            Trust::Pending => return Err(Halt::Unknown(Action::AwaitChange)),
            Trust::Injected => return Ok(present),
            Trust::Authorities(own) => own,
        };
        let present = present.and_then(|bundle| pem::certificates(&bundle.0).ok()).unwrap_or_default();
        let inherited =
            self.inherited.get_or_insert_with(|| present.iter().take(MOST_INHERITED).cloned().collect());
        inherited.retain(|each| uptime < HANDOVER && present.contains(each));
        let others = inherited.iter().filter(|each| !own.contains(each));
        Ok(Some(pem::encode(&own.iter().chain(others).cloned().collect::<Vec<_>>())))
    }
}
