//! From a tenant's Secret to a running engine, again whenever the Secret changes or an attempt fails.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Shared, State, Tenant,
    enrolment::{self, Candidate, Registrant},
    secrets::{RequestedMode, TenantSecret},
    tenant::Progress,
};
use crate::{
    client::Api,
    engine::{Engine, Host, Settings},
    policy::Mode,
    reconcilers::registration::OwnRegistration,
};

/// A tenant that hangs gives its place in the queue up after this long.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_MILLISECONDS: std::ops::Range<u64> = 2000..5000;

pub async fn follow(
    fleet: Arc<Shared>,
    tenant: Arc<Tenant>,
    mut secrets: watch::Receiver<Arc<TenantSecret>>,
) -> Infallible {
    let mut keys = fleet.keys.clone();
    loop {
        let secret = Arc::clone(&secrets.borrow_and_update());
        let path = keys.borrow_and_update().path(&tenant.name);
        let run = async {
            let Some(path) = path else { return pending().await };
            Lifecycle { fleet: &fleet, tenant: &tenant, path }.run(&secret).await
        };
        tokio::select! {
            Ok(()) = secrets.changed() => {}
            Ok(()) = keys.changed() => {}
            never = run => return never,
        }
    }
}

struct Lifecycle<'a> {
    fleet: &'a Shared,
    tenant: &'a Tenant,
    path: String,
}

impl Lifecycle<'_> {
    async fn run(&self, secret: &TenantSecret) -> Infallible {
        self.tenant.advance(Progress::Starting);
        let slot = tokio::select! {
            slot = self.fleet.connecting.acquire() => slot.ok(),
            () = self.tenant.demand.notified() => None,
        };
        sleep(Duration::from_millis(fastrand::u64(..50))).await;
        let take_turn = async {
            let started = async {
                while self.tenant.report().state == State::Starting {
                    sleep(LONGEST_TURN / 20).await;
                }
            };
            drop((timeout(LONGEST_TURN, started).await, slot));
        };
        tokio::join!(take_turn, self.persist(secret)).1
    }

    async fn persist(&self, secret: &TenantSecret) -> Infallible {
        let (requested, api) = match (secret.requested_mode(), Box::pin(secret.connect()).await) {
            (Ok(requested), Ok(api)) => (requested, api),
            (Err(error), _) | (_, Err(error)) => {
                self.tenant.advance(Progress::Invalid(format!("{error:#}")));
                return pending().await;
            }
        };
        loop {
            let Err(error) = match requested {
                RequestedMode::Off => Box::pin(self.switch_off(&api)).await,
                RequestedMode::Mode(mode) => self.guard(&api, Some(mode)).await,
                RequestedMode::None => self.guard(&api, None).await,
            };
            self.tenant.advance(Progress::Failed(format!("{error:#}")));
            sleep(SHORTEST_PAUSE).await;
            drop(
                timeout(
                    Duration::from_millis(fastrand::u64(PAUSE_MILLISECONDS)),
                    self.tenant.demand.notified(),
                )
                .await,
            );
        }
    }

    async fn switch_off(&self, api: &Api) -> Result<Infallible> {
        let (Shared { host, registration, .. }, name) = (self.fleet, &self.tenant.name);
        self.tenant.stop_engine();
        // Until it stays gone: a write of some replica's may have been under way.
        while enrolment::unregister(api, name, &registration.name).await? {
            sleep(2 * SHORTEST_PAUSE).await;
        }
        enrolment::forget(host, name).await?;
        self.tenant.advance(Progress::Off);
        pending().await
    }

    async fn guard(&self, api: &Api, named: Option<Mode>) -> Result<Infallible> {
        let engine = Box::pin(self.start(api, named)).await?;
        let mut status = self.tenant.status.subscribe();
        let cause = tokio::select! {
            cause = engine.tasks().failed() => cause,
            _ = status.wait_for(|now| now.engine.is_none()) => "another Secret for the same cluster took over".to_owned(),
        };
        self.tenant.stop_engine();
        Err(anyhow!(cause))
    }

    async fn start(&self, api: &Api, named: Option<Mode>) -> Result<Arc<Engine>> {
        let (Shared { host, settings, registration, .. }, name) = (self.fleet, &self.tenant.name);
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
        self.tenant.status.send_modify(|status| status.engine = Some(Arc::clone(&engine)));
        self.tenant.advance(Progress::Running { held });
        Ok(engine)
    }

    /// Of two Secrets for one cluster, the one that its registration names goes first, and else the earlier to ask.
    fn claim(&self, cluster: &str, registered: &Registrant) -> Result<()> {
        let keys = *self.fleet.keys.borrow();
        let incumbent = if let Registrant::Url(path) = registered { keys.tenant(path) } else { None };
        let all = self.fleet.enrolled();
        for other in all.values().map(|each| &each.tenant).filter(|other| other.name != self.tenant.name) {
            let (has_it, may_have_it) = {
                let status = other.status.borrow();
                let is_unknown = status.cluster.is_none() && status.progress == Progress::Starting;
                (status.cluster.as_deref() == Some(cluster), is_unknown && incumbent == Some(&other.name))
            };
            if has_it && incumbent == Some(&self.tenant.name) {
                other.stop_engine();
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
