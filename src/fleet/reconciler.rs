//! Turns a tenant's Secret into a running engine. It runs again when the Secret changes or an attempt fails.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::time::{sleep, timeout};

use super::{
    SharedFleet, Tenant, TenantTerms,
    departure::Departure,
    enrolment::{Enrolling, SwitchedOff},
    inspection,
    registrant::{self, FoundRegistration},
    secrets::TenantSecret,
    store,
    tenant::{Progress, Running},
};
use crate::{
    cluster::OwnRegistration,
    config::{Mode, RequestedMode},
    k8s::client::Api,
    runtime::{Action, Context, Halt, Outcome, Reconciler, Runner, SLOT_HELD_FOR, Tasks, in_slot},
};

/// After removing a registration, check again this much later. Another replica's write may have been under way.
const STAYS_GONE_FOR: Duration = Duration::from_secs(1);
/// How often to check whether the engine has stopped.
const LONGEST_REST: Duration = Duration::from_mins(1);
const WHILE_UNREGISTERED: Duration = Duration::from_secs(5);
/// The old engine goes on judging for up to this long, while a new one makes its first lists.
const LONGEST_OVERLAP: Duration = Duration::from_secs(5);
/// For this many attempts, a tenant waits for another with the same UID to register. It then sees whether they are
/// one cluster.
const COURTEOUS_ATTEMPTS: u64 = 5;

struct TenantReconciler {
    fleet: Arc<SharedFleet>,
    tenant: Arc<Tenant>,
    /// The Secret and the path that the running engine was made from.
    applied: Option<(Arc<TenantSecret>, String)>,
    /// The last engine's plan, and its client.
    last: Option<(Plan, Api)>,
}

/// The settings that need a new engine when they change. New credentials do not.
#[derive(PartialEq, Eq)]
struct Plan {
    path: String,
    registration: String,
    subject: String,
    terms: TenantTerms,
}

pub fn start(fleet: &Arc<SharedFleet>, tenant: &Arc<Tenant>, tasks: &mut Tasks) {
    let runner = Runner::reporting(tenant.condition.clone())
        .on(tenant.secret.subscribe())
        .on(tenant.demand.subscribe())
        .on(fleet.preloaded.has_loaded.subscribe())
        .on(fleet.keys.clone());
    let fleet = Arc::clone(fleet);
    let tenant = Arc::clone(tenant);
    tasks.spawn("tenant", runner.run(TenantReconciler { fleet, tenant, applied: None, last: None }));
}

impl Reconciler for TenantReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        if !*self.fleet.preloaded.has_loaded.borrow() {
            return Err(Halt::Unknown(Action::AwaitChange));
        }
        let secret = Arc::clone(&self.tenant.secret.borrow());
        let path =
            self.fleet.keys.borrow().path(&self.tenant.name).ok_or(Halt::Unknown(Action::AwaitChange))?;
        if self.tenant.engine().is_some_and(|engine| engine.tasks().failure().is_some()) {
            self.tenant.stop_engine();
        }
        let wanted = Some((Arc::clone(&secret), path));
        // If the registration keeps naming another path, there may be a second Secret for this cluster. So check
        // again.
        let is_in_order = self.tenant.engine().map_or(secret.is_off(), |engine| !engine.is_displaced());
        if self.applied != wanted || !is_in_order {
            self.applied = None;
            let fleet = Arc::clone(&self.fleet);
            let tenant = Arc::clone(&self.tenant);
            let outcome = with_a_slot(&fleet, &tenant, Box::pin(self.apply(&secret))).await;
            tenant.status.send_modify(|status| status.attempts += 1);
            outcome?;
            self.applied = wanted;
        }
        let is_unregistered = self.tenant.engine().is_some_and(|engine| engine.is_registered() != Some(true));
        Ok(Action::Requeue(if is_unregistered { WHILE_UNREGISTERED } else { LONGEST_REST }))
    }
}

/// Runs `work` once a slot for connecting is free. A tenant that has just sent a review does not wait.
async fn with_a_slot<T>(fleet: &SharedFleet, tenant: &Tenant, work: impl Future<Output = T> + Unpin) -> T {
    let mut demand = tenant.demand.subscribe();
    let slot = tokio::select! {
        slot = fleet.connecting.acquire() => slot.ok(),
        _ = demand.wait_for(|last| last.is_some_and(|then| then.elapsed() < SLOT_HELD_FOR)) => None,
    };
    in_slot(slot, work).await
}

impl TenantReconciler {
    async fn apply(&mut self, secret: &TenantSecret) -> Result<()> {
        match secret.requested_mode()? {
            Some(RequestedMode::Off) => {
                let outcome = self.switch_off(secret).await;
                self.tenant.advance(Progress::Off);
                outcome
            }
            Some(RequestedMode::On(mode)) => self.start(secret, Some(mode)).await,
            None => self.start(secret, None).await,
        }
    }

    /// Removes the registration, with the Secret's credentials or the last that worked. The tenant's reviews pass
    /// already.
    async fn switch_off(&self, secret: &TenantSecret) -> Result<()> {
        let SharedFleet { host, registration, .. } = &*self.fleet;
        let name = &self.tenant.name;
        // Only a look at the cluster can tell whether it is to be held when it is switched on again.
        self.fleet.preloaded.forget(&store::state_name(name));
        self.tenant.status.send_modify(|status| status.enrolment = None);
        let mut outcome = Ok(SwitchedOff::StillRegistered);
        for api in secret.connect().await.ok().iter().chain(self.last.as_ref().map(|(_, api)| api)) {
            let remove = async {
                while registrant::unregister(api, &registration.name, name).await? {
                    sleep(STAYS_GONE_FOR).await;
                }
                anyhow::Ok(SwitchedOff::Unregistered)
            };
            outcome = remove.await;
            if outcome.is_ok() {
                break;
            }
        }
        store::switch_off(host, name, *outcome.as_ref().unwrap_or(&SwitchedOff::StillRegistered)).await?;
        outcome.map(drop)
    }

    async fn start(&mut self, secret: &TenantSecret, named: Option<Mode>) -> Result<()> {
        let fleet = &*self.fleet;
        let tenant = &*self.tenant;
        let api = secret.connect().await?;
        let cluster = inspection::cluster_uid(&api).await?;
        let registered =
            FoundRegistration::find(&api, &fleet.registration.name, &tenant.name, &fleet.crds()).await?;
        self.claim(&api, &cluster, &registered).await?;
        let candidate = Enrolling {
            tenant: &tenant.name,
            cluster: &cluster,
            named,
            registered_as: registered.subject(),
            is_denying: registered.is_denying_for(&fleet.registration.endpoint, &tenant.name),
        };
        let profiles = fleet.profiles_of(secret.entry);
        let enrolment = store::enrol(&fleet.host, &api, &registered, candidate, profiles).await?;
        let subject = enrolment.subject();
        let terms = fleet.terms(secret, enrolment.held.is_some());
        tenant.status.send_modify(|status| status.enrolment = Some(enrolment.clone()));
        let path = fleet.keys.borrow().path(&subject).unwrap_or_default();
        let plan = Plan { path, registration: registered.name, subject: subject.clone(), terms };
        match &self.last {
            Some((last, warm)) if *last == plan && tenant.engine().is_some() => warm.switch_to(&api),
            _ => {
                let registration = OwnRegistration {
                    name: plan.registration.clone(),
                    endpoint: fleet.registration.endpoint.joined(&plan.path),
                    ..fleet.registration.clone()
                };
                let engine = fleet.start_engine(api.clone(), &subject, terms, Some(registration));
                for name in [&subject, &tenant.name] {
                    fleet.preloaded.forget(&store::state_name(name));
                }
                if tenant.engine_of(&subject).is_some() {
                    drop(timeout(LONGEST_OVERLAP, engine.synced()).await);
                }
                tenant.run(Running { engine, subject: subject.clone() });
                if let Some((former, api)) =
                    self.last.replace((plan, api)).filter(|(last, _)| last.subject != subject)
                {
                    tenant.mark_former(&former.subject);
                    Departure::Replaced { subject: former.subject, api }.schedule(&self.fleet, tenant);
                }
            }
        }
        tenant.advance(Progress::Running { held: enrolment.held });
        // The first lists are the heavy part of connecting, so the slot is held for them too.
        tenant.await_lists(SLOT_HELD_FOR).await;
        Ok(())
    }

    /// Fails if another Secret leads to the same cluster. The one that the registration names keeps it.
    async fn claim(&self, api: &Api, cluster: &str, registered: &FoundRegistration) -> Result<()> {
        let tenant = &*self.tenant;
        let keys = *self.fleet.keys.borrow();
        let incumbent = registered.path().and_then(|path| self.fleet.tenant_at(keys.subject(path)?));
        if let Some(other) = incumbent.filter(|other| other.name != tenant.name && !other.is_off()) {
            let secret = Arc::clone(&other.secret.borrow());
            if let Ok(theirs) = secret.connect().await
                && registered.check_for_same_cluster(api, &theirs, &tenant.name).await?
            {
                tenant.stop_engine();
                bail!("it is the same cluster as {}", other.name);
            }
        }
        let all = self.fleet.enrolled();
        if registered.endpoint.is_none() && tenant.status.borrow().attempts < COURTEOUS_ATTEMPTS {
            for other in all.values().map(|each| &each.tenant).filter(|other| other.name != tenant.name) {
                ensure!(!other.is_about_to_register(cluster), "it may be the same cluster as {}", other.name);
            }
        }
        tenant.status.send_if_modified(|status| {
            status.cluster = Some(cluster.to_owned());
            false
        });
        Ok(())
    }
}
