//! From a tenant's Secret to a running engine, again whenever the Secret changes or an attempt fails.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio::time::{sleep, timeout};

use super::registration::OwnRegistration;
use crate::{
    client::Api,
    engine::{Engine, Host, Settings},
    fleet::{
        Shared, Tenant,
        enrolment::{self, Candidate, Registrant},
        secrets::{RequestedMode, TenantSecret},
        tenant::Progress,
    },
    policy::Mode,
    reconcile::{Action, Context, Halt, Outcome, Reconciler, Runner},
    tasks::Tasks,
};

/// A tenant that hangs gives its place in the queue up after this long.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A registration has to stay gone for this long, as some replica's write may have been under way.
const STAYS_GONE_FOR: Duration = Duration::from_secs(1);
/// This finds an engine that has stopped, even if no review does.
const LONGEST_REST: Duration = Duration::from_mins(1);

struct TenantReconciler {
    fleet: Arc<Shared>,
    tenant: Arc<Tenant>,
    path: String,
    /// What runs was made from this Secret and this path.
    applied: Option<(Arc<TenantSecret>, String)>,
}

pub fn start(fleet: &Arc<Shared>, tenant: &Arc<Tenant>, tasks: &mut Tasks) {
    let runner = Runner::reporting(tenant.condition.clone())
        .on(tenant.secret.subscribe())
        .on(tenant.demand.subscribe())
        .on(fleet.keys.clone());
    let (fleet, tenant) = (Arc::clone(fleet), Arc::clone(tenant));
    tasks.spawn("tenant", runner.run(TenantReconciler { fleet, tenant, path: String::new(), applied: None }));
}

impl Reconciler for TenantReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let secret = Arc::clone(&self.tenant.secret.borrow());
        self.path =
            self.fleet.keys.borrow().path(&self.tenant.name).ok_or(Halt::Unknown(Action::AwaitChange))?;
        if self.tenant.engine().is_some_and(|engine| engine.tasks().failure().is_some()) {
            self.tenant.stop_engine();
        }
        let wanted = Some((Arc::clone(&secret), self.path.clone()));
        let is_running =
            self.tenant.engine().is_some() || self.tenant.status.borrow().progress == Progress::Off;
        if self.applied != wanted || !is_running {
            self.applied = None;
            let outcome = self.in_turn(self.apply(&secret)).await;
            self.tenant.status.send_modify(|status| status.attempts += 1);
            outcome?;
            self.applied = wanted;
        }
        Ok(Action::Requeue(LONGEST_REST))
    }
}

impl TenantReconciler {
    /// Only so many tenants connect at once, but one that has sent a review does not wait.
    async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let mut demand = self.tenant.demand.subscribe();
        let slot = tokio::select! {
            slot = self.fleet.connecting.acquire() => slot.ok(),
            _ = demand.wait_for(|last| last.is_some_and(|then| then.elapsed() < LONGEST_TURN)) => None,
        };
        let mut work = Box::pin(work);
        let early = timeout(LONGEST_TURN, &mut work).await;
        drop(slot);
        if let Ok(outcome) = early { outcome } else { work.await }
    }

    async fn apply(&self, secret: &TenantSecret) -> Result<()> {
        let (requested, api) = (secret.requested_mode()?, secret.connect().await?);
        match requested {
            RequestedMode::Off => self.switch_off(&api).await,
            RequestedMode::Mode(mode) => self.start(&api, Some(mode)).await,
            RequestedMode::None => self.start(&api, None).await,
        }
    }

    async fn switch_off(&self, api: &Api) -> Result<()> {
        let (Shared { host, registration, .. }, name) = (&*self.fleet, &self.tenant.name);
        self.tenant.stop_engine();
        while enrolment::unregister(api, name, &registration.name).await? {
            sleep(STAYS_GONE_FOR).await;
        }
        enrolment::forget(host, name).await?;
        self.tenant.advance(Progress::Off);
        Ok(())
    }

    async fn start(&self, api: &Api, named: Option<Mode>) -> Result<()> {
        let (Shared { host, settings, registration, .. }, name) = (&*self.fleet, &self.tenant.name);
        let cluster = enrolment::identify(api).await?;
        let registered = Registrant::read(api, &registration.name).await?;
        self.claim(&cluster, &registered)?;
        let candidate = Candidate { api, tenant: name, cluster: &cluster, registered: &registered };
        let held = candidate.enrol(host, &settings.profiles, named.is_some()).await?;
        // Again, as another Secret may have taken the cluster over meanwhile.
        self.claim(&cluster, &registered)?;

        let mode = match named.unwrap_or(settings.mode) {
            Mode::Deny if held.is_some() => Mode::Warn,
            mode => mode,
        };
        let registration = Some(OwnRegistration {
            endpoint: registration.endpoint.joined(&self.path),
            ..registration.clone()
        });
        let mut host: Host = host.clone();
        host.state_prefix = enrolment::state_name(name) + ".";
        let engine =
            Arc::new(Engine::start(api.clone(), host, Settings { mode, registration, ..settings.clone() }));
        self.tenant.status.send_modify(|status| status.engine = Some(engine));
        self.tenant.advance(Progress::Running { held });
        // Its first lists are part of its turn.
        self.tenant.await_lists(LONGEST_TURN).await;
        Ok(())
    }

    /// Of two Secrets for one cluster, the one that its registration names goes first, and else the earlier to ask.
    fn claim(&self, cluster: &str, registered: &Registrant) -> Result<()> {
        let keys = *self.fleet.keys.borrow();
        let incumbent = if let Registrant::Url(path) = registered { keys.tenant(path) } else { None };
        let all = self.fleet.enrolled();
        for other in all.values().map(|each| &each.tenant).filter(|other| other.name != self.tenant.name) {
            let (has_it, may_have_it) = {
                let status = other.status.borrow();
                let is_unknown = status.cluster.is_none() && status.attempts == 0;
                (status.cluster.as_deref() == Some(cluster), is_unknown && incumbent == Some(&other.name))
            };
            if has_it && incumbent == Some(&self.tenant.name) {
                other.stop_engine();
                other.hurry();
            } else if has_it || may_have_it {
                bail!("it is the same cluster as {}", other.name);
            }
        }
        self.tenant.status.send_if_modified(|status| {
            status.cluster = Some(cluster.to_owned());
            false
        });
        Ok(())
    }
}
