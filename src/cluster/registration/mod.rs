//! Keeps the guard's own registration, and undoes edits to it.
//!
//! It watches the stored object, builds the wanted one from the cache, and writes that if they differ. The `probe`
//! decides whether it may fail closed, `token` gives it its path, and `admission_policy` keeps the policy beside
//! it.

mod admission_policy;
pub mod probe;
pub mod token;

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde_json::json;
use tokio::sync::watch;

use self::{probe::Reachability, token::PathToken};
use super::Cluster;
use crate::{
    k8s::{
        client::ApiError,
        object::{Kind, Labels, ObjectRef},
    },
    runtime::{
        self, Action, Cached, Content, Context, Duty, FailureReason, Halt, Outcome, Outline, Overwrite,
        Reconciler, Runner, Stored, StoredRegistration, Tasks, Webhooks,
    },
    text::clipped,
    tls::{
        Laggards, Lagging, Trust,
        bundle::{self, Authorities},
    },
    webhook::registration::{Endpoint, FailurePolicy, GuardedProfile, Registration, platform_marks},
};

#[derive(Clone)]
pub struct OwnRegistration {
    pub name: String,
    /// The guard's `--registration`. In a fleet's tenant, `name` may have to be the default one.
    pub release: String,
    /// Where the API server is to call. With a URL the guard creates the registration. With a Service the chart
    /// does.
    pub endpoint: Endpoint,
    pub trust: watch::Receiver<Trust>,
    pub laggards: Laggards,
}

impl OwnRegistration {
    /// Describes the registration that the cluster should have now, without its CAs, and passes that to `make`.
    pub(super) fn describe<T>(&self, cluster: &Cluster, make: impl FnOnce(Registration<'_>) -> T) -> T {
        let Cluster { caches, settings, .. } = cluster;
        let snapshots: Vec<_> = caches.iter().map(|cache| cache.snapshot()).collect();
        let guarded =
            snapshots.iter().map(|known| GuardedProfile::kept(&known.inventory, &known.settled_gates));
        let Self { name, endpoint, .. } = self;
        make(Registration {
            name,
            release: &self.release,
            endpoint,
            ca_bundle: None,
            mode: settings.mode,
            failure_policy: settings.failure_policy,
            guarded: guarded.collect(),
            exemptions: &settings.exemptions,
            is_kept: true,
            own_user: None,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RegistrationStatus {
    /// True if the cluster has the registration that this replica wants.
    pub is_as_wanted: bool,
    /// True once this replica has written the registration or found that it cannot. Readiness waits for this.
    pub has_settled: bool,
    pub is_anothers: bool,
}

/// The registration that the cluster should have.
struct Wanted {
    object: ValidatingWebhookConfiguration,
    /// The hash of its webhooks.
    webhooks: Content,
}

struct RegistrationReconciler {
    cluster: Arc<Cluster>,
    own: OwnRegistration,
    object: ObjectRef,
    stored: Cached<StoredRegistration>,
    authorities: Authorities,
    /// Held while the stored `caBundle` lacks a CA that this replica offers.
    lagging: Option<Lagging>,
    /// `None` for a fleet's tenant, whose path has a token already.
    token: Option<Arc<PathToken>>,
    /// The guard's own user name. `None` until it has asked, and empty if the API server will not say.
    own_user: Option<String>,
    is_as_wanted: bool,
}

pub(in crate::cluster) fn start(
    cluster: &Arc<Cluster>,
    own: OwnRegistration,
    tasks: &mut Tasks,
) -> Option<Arc<PathToken>> {
    let object = ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, &own.name);
    let stored = runtime::cache(&cluster.api, &object, tasks);
    let token = (!cluster.host.is_fleet_tenant)
        .then(|| Arc::new(PathToken::new(own.endpoint.clone(), stored.clone())));
    admission_policy::start(cluster, &own, &stored, tasks);
    probe::start(cluster, own.endpoint.clone(), stored.clone(), tasks);
    let runner = Runner::reporting(cluster.conditions.of(Duty::Registration, ""))
        .on(stored.clone())
        .on(own.trust.clone())
        .on(cluster.changes())
        .on(cluster.reachability.subscribe())
        // `require_evidence_read` waits for this one. Each run builds all the CEL, so no other duty should cause one.
        .on_each(cluster.conditions.changes_of(&[Duty::Fence]))
        .led_by(&cluster.host.election);
    let cluster = Arc::clone(cluster);
    let authorities = Authorities::default();
    let reconciler = RegistrationReconciler {
        cluster,
        own,
        object,
        stored,
        authorities,
        lagging: None,
        token: token.clone(),
        own_user: None,
        is_as_wanted: false,
    };
    tasks.spawn("registration", runner.run(reconciler));
    token
}

impl Reconciler for RegistrationReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        self.is_as_wanted = false;
        self.lagging = self.lacks_an_offered_ca().then(|| self.own.laggards.join());
        let slots = Arc::clone(&self.cluster.host.registering);
        let slot = slots.acquire().await.ok();
        let outcome = runtime::in_slot(slot, Box::pin(self.converge(context))).await;
        let has_settled = match &outcome {
            Ok(_) => self.is_as_wanted,
            Err(Halt::Unknown(_)) => false,
            Err(Halt::NotLeader | Halt::Throttled(_)) => true,
            Err(Halt::Failed(failure)) => !failure.is_outage(),
        };
        // Take the lead before turning ready, so that a rollout's new settings win.
        if has_settled && !self.cluster.registration.borrow().has_settled {
            drop(context.require_leader().await);
        }
        let is_anothers = matches!(self.stored.borrow().fresh(), Ok(Some(stored)) if stored.spec.outlines.iter().any(|each| self.other_guard(each).is_some()));
        self.cluster.registration.send_if_modified(|status| {
            let now = RegistrationStatus {
                is_as_wanted: self.is_as_wanted,
                has_settled: has_settled || status.has_settled,
                is_anothers,
            };
            std::mem::replace(status, now) != now
        });
        outcome
    }
}

impl RegistrationReconciler {
    async fn converge(&mut self, context: &mut Context) -> Outcome {
        self.cluster.require_inventory()?;
        self.cluster.require_evidence_read()?;
        if self.own_user.is_none() {
            self.own_user = Some(match self.cluster.api.caller().await {
                Err(error) if error.is_lasting() => String::new(),
                caller => caller?.name,
            });
        }
        let stored = self.stored.borrow().fresh()?.cloned();
        let Webhooks { outlines, content: stored_webhooks } =
            stored.as_ref().map(|it| it.spec.clone()).unwrap_or_default();
        let webhooks = &*outlines;
        let present = webhooks.iter().find_map(|webhook| webhook.client_config.ca_bundle.clone());
        let ca_bundle = self.authorities.bundle(&self.own.trust.borrow(), present)?;
        let is_wiped = webhooks.is_empty()
            || (ca_bundle.is_some()
                && webhooks.iter().any(|webhook| webhook.client_config.ca_bundle.is_none()));
        let own_user = self.own_user.as_deref().filter(|name| !name.is_empty());
        let endpoint =
            self.token.as_ref().map_or_else(|| self.own.endpoint.clone(), |token| token.endpoint());
        let describe = |failure_policy| {
            let ca_bundle = ca_bundle.clone();
            let object = self.own.describe(&self.cluster, |all| {
                Registration { endpoint: &endpoint, ca_bundle, failure_policy, own_user, ..all }
                    .configuration()
            });
            Wanted { webhooks: Webhooks::content_of(object.webhooks.as_deref().unwrap_or_default()), object }
        };
        let failure_policy = self.failure_policy(webhooks);
        let wanted = describe(failure_policy);
        let version = stored.as_ref().map(|stored| stored.metadata.resource_version.as_str());
        if stored.is_none() && !self.own.endpoint.puts_registration_back() {
            let cause = format!(
                "{} does not exist, so nothing is guarded; `helm upgrade` or `kubectl apply` brings it back",
                self.object
            );
            return Err(FailureReason::NotFound.because(cause).into());
        }
        let is_stored = |wanted: &Wanted| {
            wanted.webhooks == stored_webhooks
                && stored.as_ref().is_some_and(|stored| has_marks(stored, &wanted.object))
        };
        let is_in_sync = is_stored(&wanted);
        // The failure policy does not count here, so that neither readiness nor the gauge waits for the probe.
        self.is_as_wanted = is_in_sync
            || (stored_policy(webhooks) != failure_policy && is_stored(&describe(stored_policy(webhooks))));
        let Wanted { object: wanted, webhooks: wanted_webhooks } = wanted;
        let found = content(
            stored_webhooks,
            stored.as_ref().map(|it| [&it.metadata.labels, &it.metadata.annotations]),
            &wanted,
        );
        if is_in_sync {
            context.contest.mark_in_sync(found);
        } else {
            if webhooks.is_empty() {
                self.cluster.set_reachability(Reachability::Pending);
            }
            let author = webhooks.first().and_then(|first| self.other_guard(first));
            let overwrite = Overwrite {
                is_urgent: is_wiped,
                author,
                wanted: Some(content(wanted_webhooks, Some(marks(&wanted).each_ref()), &wanted)),
                ..Overwrite::of(&self.cluster.api, &self.object, found)
            };
            context.overwrite(overwrite, self.write(version, wanted)).await?;
        }
        Ok(self.authorities.next_change().map_or(Action::AwaitChange, Action::Requeue))
    }

    /// True if the stored `caBundle` lacks an offered CA. False if it cannot be read, so a sleeping cluster delays
    /// no new certificate.
    fn lacks_an_offered_ca(&self) -> bool {
        let first = self
            .stored
            .borrow()
            .fresh()
            .ok()
            .flatten()
            .and_then(|it| it.spec.outlines.first().map(|it| bundle::of(&it.client_config)));
        first.is_some_and(|published| {
            self.own.trust.borrow().authorities().iter().any(|each| !published.contains(each))
        })
    }

    /// The failure policy to write.
    ///
    /// The registration fails closed once the API server has reached the guard, or if that cannot be known. It
    /// opens again only for an owner that is not declared, whose installs would otherwise be blocked.
    fn failure_policy(&self, stored: &[Outline]) -> FailurePolicy {
        let is_new = stored.first().is_none_or(|first| self.other_guard(first).is_some());
        let owner_depends_on_the_guard =
            self.cluster.settings.profiles.iter().any(|each| !each.is_declared());
        match *self.cluster.reachability.borrow() {
            _ if is_new || self.cluster.settings.failure_policy == FailurePolicy::Ignore => {
                FailurePolicy::Ignore
            }
            Reachability::Reachable | Reachability::Unknown => FailurePolicy::Fail,
            Reachability::Unreachable if owner_depends_on_the_guard => FailurePolicy::Ignore,
            Reachability::Unreachable | Reachability::Pending => stored_policy(stored),
        }
    }

    /// Names the other guard that this webhook calls, or `None` if it calls this one.
    fn other_guard(&self, webhook: &Outline) -> Option<String> {
        let theirs = Endpoint::of(&webhook.client_config)
            .filter(|theirs| self.own.endpoint.path_to(theirs).is_none())?;
        Some(format!("another guard, at {},", clipped(&theirs.address())))
    }

    async fn write(
        &self,
        version: Option<&str>,
        wanted: ValidatingWebhookConfiguration,
    ) -> Result<bool, ApiError> {
        let api = &self.cluster.api;
        let [labels, annotations] = marks(&wanted);
        let mut object = json!(wanted);
        // In a fleet, many of these writes wait at once.
        drop(wanted);
        let Some(version) = version else {
            api.apply(&self.object, object).await?;
            tracing::warn!(registration = self.object.name, "the registration was missing; created it");
            return Ok(true);
        };
        // A merge patch replaces the whole list, where an apply would keep others' entries.
        let mut change = json!({"metadata": {"labels": labels, "annotations": annotations}});
        change["webhooks"] = object["webhooks"].take();
        let has_written = api.swap(&self.object, version, change).await?;
        if has_written {
            tracing::info!(registration = self.object.name, "wrote the registration");
        }
        Ok(has_written)
    }
}

fn stored_policy(webhooks: &[Outline]) -> FailurePolicy {
    let is_closed =
        webhooks.iter().any(|each| each.failure_policy.as_deref() == Some(FailurePolicy::Fail.into()));
    if is_closed { FailurePolicy::Fail } else { FailurePolicy::Ignore }
}

/// The labels and annotations that the guard keeps. The object's other labels are the chart's.
fn marks(wanted: &ValidatingWebhookConfiguration) -> [Labels; 2] {
    let [platforms, _] = platform_marks(true);
    let mut labels = wanted.metadata.labels.clone().unwrap_or_default();
    labels.retain(|key, _| platforms.contains_key(key));
    [labels, wanted.metadata.annotations.clone().unwrap_or_default()]
}

/// Of a registration's labels and annotations, only those count that `wanted` has too.
fn content(
    webhooks: Content,
    metadata: Option<[&Labels; 2]>,
    wanted: &ValidatingWebhookConfiguration,
) -> Content {
    let marks = marks(wanted);
    let values =
        metadata.into_iter().flatten().zip(&marks).flat_map(|(all, own)| own.keys().map(|key| all.get(key)));
    Content::of((webhooks, values.collect::<Vec<_>>()))
}

fn has_marks(Stored { metadata, .. }: &StoredRegistration, wanted: &ValidatingWebhookConfiguration) -> bool {
    let has =
        |present: &Labels, marks: &Labels| marks.iter().all(|(key, value)| present.get(key) == Some(value));
    let [labels, annotations] = marks(wanted);
    has(&metadata.labels, &labels) && has(&metadata.annotations, &annotations)
}
