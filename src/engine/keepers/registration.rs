//! Writes the guard's own registration, and undoes edits to it.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    mirror::{Kept, Mirrored, Sight, mirror},
    policy,
};
use crate::{
    client::ApiError,
    engine::{Cluster, Duty, election},
    object::{Kind, Labels, ObjectRef},
    registration::{Endpoint, Guarded, Registration, platform_marks},
    sync::lock,
    tasks::Tasks,
    tls::{
        Trust,
        pem::{self, Certificate},
    },
};

/// How long the CAs found at the start stay beside the guard's own, for the replicas that it replaces.
const HANDOVER: Duration = Duration::from_mins(5);
const MOST_INHERITED: usize = 4;
/// After this many writes in a minute someone is fighting back, and the pause grows.
const BURST: usize = 10;
const AFTER_A_WRITE: Duration = Duration::from_millis(200);
const IN_TROUBLE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct OwnRegistration {
    pub name: String,
    /// Behind a URL the object is the guard's to create. Behind a Service it is the chart's.
    pub endpoint: Endpoint,
    pub trust: watch::Receiver<Trust>,
}

impl OwnRegistration {
    /// Makes something of the registration that the cluster should have now, without its CAs.
    pub(super) fn describe<T>(&self, cluster: &Cluster, make: impl FnOnce(Registration<'_>) -> T) -> T {
        let Cluster { caches, settings, .. } = cluster;
        let snapshots: Vec<_> = caches.iter().map(|cache| cache.snapshot()).collect();
        let guarded = caches.iter().zip(&snapshots).map(|(cache, known)| Guarded {
            profile: &cache.profile,
            record: Some(&known.record),
            controllers: &known.existing,
            settled_gates: &known.settled_gates,
        });
        let (Self { name, endpoint, .. }, mode, exemptions) = (self, settings.mode, &settings.exemptions);
        make(Registration { name, endpoint, ca_bundle: None, mode, guarded: guarded.collect(), exemptions })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Registered {
    /// The cluster has the registration that this replica wants.
    pub is_as_wanted: bool,
    /// It has done what it could since its start, so readiness need wait no longer.
    pub has_settled: bool,
}

pub(super) type Stored = Kept<Vec<ValidatingWebhook>>;

struct Keeper {
    cluster: Arc<Cluster>,
    keeping: OwnRegistration,
    object: ObjectRef,
    stored: watch::Receiver<Mirrored<Stored>>,
    inherited: Option<Vec<Certificate>>,
    writes: VecDeque<Instant>,
}

/// How things stand after a step.
enum Standing {
    AsWanted,
    /// For a watch or the certificate.
    Waiting,
    Written,
    AnothersTurn,
    Missing,
    Failed(ApiError),
}

pub fn start(cluster: &Arc<Cluster>, keeping: OwnRegistration, tasks: &mut Tasks) {
    let object = ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, &keeping.name);
    let (stored, watch) = mirror(&cluster.api, &object);
    tasks.spawn("registration watch", watch);
    policy::start(cluster, &keeping, stored.clone(), tasks);
    let cluster = Arc::clone(cluster);
    tasks.spawn(
        "registration",
        Keeper { cluster, keeping, object, stored, inherited: None, writes: VecDeque::new() }.run(),
    );
}

impl Keeper {
    async fn run(mut self) -> Infallible {
        let mut changes = self.cluster.changes();
        self.cluster.listed().await;
        self.cluster.records_attempted().await;
        loop {
            let standing = Box::pin(self.step()).await;
            self.report(&standing);
            match standing {
                Standing::Written => {
                    sleep(if self.writes.len() < BURST { AFTER_A_WRITE } else { IN_TROUBLE }).await;
                }
                Standing::AnothersTurn => sleep(election::RETRY).await,
                Standing::Failed(_) => tokio::select! {
                    () = sleep(IN_TROUBLE) => {}
                    Ok(()) = self.stored.changed() => sleep(AFTER_A_WRITE).await,
                },
                Standing::AsWanted | Standing::Waiting | Standing::Missing => tokio::select! {
                    Ok(()) = self.stored.changed() => {}
                    Ok(()) = self.keeping.trust.changed() => {}
                    Ok(()) = changes.changed() => {}
                    () = sleep(HANDOVER / 5) => {}
                },
            }
        }
    }

    async fn step(&mut self) -> Standing {
        let stored = match self.stored.borrow_and_update().sight() {
            Sight::NotYet => return Standing::Waiting,
            Sight::Lost(error) => return Standing::Failed(error),
            Sight::Absent => None,
            Sight::Present(stored) => Some(stored),
        };
        let is_first = self.inherited.is_none();
        let Some(wanted) = self.wanted(stored.as_ref()) else { return Standing::Waiting };
        let is_as_wanted = stored.as_ref().is_some_and(|stored| {
            Some(&stored.spec) == wanted.webhooks.as_ref() && is_marked(stored, &wanted)
        });
        let is_missing = stored.is_none() && matches!(self.keeping.endpoint, Endpoint::Service { .. });
        let has_work = !is_as_wanted && !is_missing;
        let is_leader = (is_first || has_work) && self.cluster.host.election.is_leader().await;
        match (has_work, is_leader) {
            (false, _) if is_missing => Standing::Missing,
            (false, _) => Standing::AsWanted,
            (true, false) => Standing::AnothersTurn,
            (true, true) => {
                self.write(stored, wanted).await.map_or_else(Standing::Failed, |()| Standing::Written)
            }
        }
    }

    fn wanted(&mut self, stored: Option<&Stored>) -> Option<ValidatingWebhookConfiguration> {
        let mut webhooks = stored.into_iter().flat_map(|stored| &stored.spec);
        let present = webhooks.find_map(|webhook| webhook.client_config.ca_bundle.clone());
        let ca_bundle = self.bundle(present)?;
        Some(self.keeping.describe(&self.cluster, |registration| {
            Registration { ca_bundle: ca_bundle.0, ..registration }.configuration()
        }))
    }

    /// `None` while the guard has no CA yet.
    fn bundle(&mut self, present: Option<ByteString>) -> Option<Bundle> {
        let mut authorities = match &*self.keeping.trust.borrow_and_update() {
            Trust::Pending => return None,
            Trust::Injected => {
                self.inherited = Some(Vec::new());
                return Some(Bundle(present));
            }
            Trust::Authorities(own) => own.clone(),
        };
        let present = present.and_then(|bundle| pem::certificates(&bundle.0).ok()).unwrap_or_default();
        let inherited =
            self.inherited.get_or_insert_with(|| present.iter().take(MOST_INHERITED).cloned().collect());
        let is_handing_over = self.cluster.host.clock.uptime() < HANDOVER;
        inherited.retain(|each| is_handing_over && present.contains(each));
        let others: Vec<_> = inherited.iter().filter(|each| !authorities.contains(each)).cloned().collect();
        authorities.extend(others);
        Some(Bundle(Some(pem::encode(&authorities))))
    }

    async fn write(
        &mut self,
        stored: Option<Stored>,
        wanted: ValidatingWebhookConfiguration,
    ) -> Result<(), ApiError> {
        self.writes.retain(|then| then.elapsed() < Duration::from_mins(1));
        self.writes.push_back(Instant::now());
        let api = &self.cluster.api;
        let Some(stored) = stored else {
            api.apply(&self.object, json!(wanted)).await?;
            tracing::warn!(registration = self.object.name, "the registration was missing; created it");
            return Ok(());
        };
        // A merge patch replaces the whole list, where an apply would keep others' entries.
        let [labels, annotations] = marks(&wanted);
        let change =
            json!({"metadata": {"labels": labels, "annotations": annotations}, "webhooks": wanted.webhooks});
        if api.swap(&self.object, &stored.metadata.resource_version, change).await? {
            tracing::info!(registration = self.object.name, "wrote the registration");
        }
        Ok(())
    }

    fn report(&self, standing: &Standing) {
        let (outcome, has_settled) = match standing {
            Standing::AsWanted | Standing::AnothersTurn => (Some(Ok(())), true),
            Standing::Waiting | Standing::Written => (None, false),
            Standing::Missing => {
                let cause = format!(
                    "{} does not exist, so nothing is guarded; `helm upgrade` or `kubectl apply` brings it back",
                    self.object
                );
                (Some(Err(cause)), true)
            }
            Standing::Failed(error) => {
                (Some(Err(error.to_string())), error.status().is_some_and(|code| code < 500))
            }
        };
        if let Some(outcome) = outcome {
            self.cluster
                .conditions
                .of(Duty::Registration, "")
                .set(outcome.err().map(|cause| crate::reconcile::FailureReason::Invalid.because(cause)));
        }
        let mut registered = lock(&self.cluster.registered);
        registered.is_as_wanted = matches!(standing, Standing::AsWanted);
        registered.has_settled |= has_settled;
    }
}

/// Empty while whoever injects it has not.
struct Bundle(Option<ByteString>);

/// The object's other labels are the chart's business.
fn marks(wanted: &ValidatingWebhookConfiguration) -> [Labels; 2] {
    let [labels, _] = platform_marks();
    [labels, wanted.metadata.annotations.clone().unwrap_or_default()]
}

fn is_marked(stored: &Stored, wanted: &ValidatingWebhookConfiguration) -> bool {
    let has =
        |present: &Labels, marks: &Labels| marks.iter().all(|(key, value)| present.get(key) == Some(value));
    let [labels, annotations] = marks(wanted);
    has(&stored.metadata.labels, &labels) && has(&stored.metadata.annotations, &annotations)
}
