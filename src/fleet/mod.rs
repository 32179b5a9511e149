//! Tenants in, engines out: one for each kubeconfig Secret in the management cluster.

pub mod enrolment;
pub mod paths;
mod rate_limiter;
pub mod secrets;
pub mod tenant;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::{Semaphore, watch};

pub use self::tenant::{Report, State, Tenant};
use self::{
    paths::Keys,
    secrets::{Selection, TenantSecret},
};
use crate::{
    client::watch::Event,
    engine::{Host, Settings},
    object::{Kind, ObjectRef},
    reconcile::Duty,
    reconcilers::{self, path_key, registration::OwnRegistration},
    sync::lock,
    tasks::Tasks,
};

const CONNECTING_AT_ONCE: usize = 64;

/// Dropping it stops every tenant's engine, and removes nothing from any cluster.
pub struct Fleet {
    shared: Arc<Shared>,
    tasks: Tasks,
}

pub struct Shared {
    pub host: Host,
    /// What each tenant's are made from.
    pub settings: Settings,
    pub registration: OwnRegistration,
    pub keys: watch::Receiver<Keys>,
    pub connecting: Semaphore,
    enrolled: Mutex<BTreeMap<String, Enrolled>>,
    /// The watches of Secrets that have yet to list, by namespace, each with what holds it up.
    unlisted: Mutex<BTreeMap<String, String>>,
}

pub struct Enrolled {
    pub tenant: Arc<Tenant>,
    lifecycle: Tasks,
}

/// Whom a review's path names.
pub enum Caller {
    Tenant(Arc<Tenant>),
    /// The token is true, but the Secret has gone.
    Departed,
    Unknown,
    /// The fleet cannot tell yet.
    TooEarly(String),
}

impl Fleet {
    pub fn start(
        host: Host,
        settings: Settings,
        registration: OwnRegistration,
        selection: &Selection,
    ) -> Self {
        let mut tasks = Tasks::default();
        let key = ObjectRef {
            kind: Kind::Secret,
            namespace: host.namespace.clone(),
            name: format!("{}-paths", registration.name),
        };
        let watched = selection.collections();
        let shared = Arc::new(Shared {
            keys: path_key::start(&host, key, &mut tasks),
            connecting: Semaphore::new(CONNECTING_AT_ONCE),
            enrolled: Mutex::default(),
            unlisted: Mutex::new(
                watched.iter().map(|(namespace, _)| (namespace.clone(), String::new())).collect(),
            ),
            host,
            settings,
            registration,
        });
        for (namespace, secrets) in watched {
            let (fleet, selection) = (Arc::clone(&shared), selection.clone());
            let watch = shared.host.api.watch(secrets);
            let on_secret = move |event| fleet.on_secret(&namespace, event);
            tasks.spawn(
                "tenants",
                watch.run(move |secret| selection.read(secret), Option::is_some, on_secret),
            );
        }
        Self { shared, tasks }
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// What keeps it from being ready. No tenant does.
    pub fn obstacle(&self) -> Option<String> {
        let unlisted = lock(&self.shared.unlisted)
            .values()
            .max()
            .map(|cause| format!("waiting for the first list of Secrets{cause}"));
        unlisted.or_else(|| {
            (!self.shared.keys.borrow().is_loaded())
                .then(|| "waiting for the key behind the tenants' paths".to_owned())
        })
    }

    /// `path` is what follows `/validate/`.
    pub fn caller(&self, path: &str) -> Caller {
        let keys = *self.shared.keys.borrow();
        let name = keys.tenant(path);
        if let Some(tenant) =
            name.and_then(|name| Some(Arc::clone(&self.shared.enrolled().get(name)?.tenant)))
        {
            return Caller::Tenant(tenant);
        }
        match (self.obstacle(), name) {
            (Some(cause), _) => Caller::TooEarly(cause),
            (None, Some(_)) => Caller::Departed,
            (None, None) => Caller::Unknown,
        }
    }

    pub fn size(&self) -> usize {
        self.shared.enrolled().len()
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.shared.enrolled().values().map(|each| Arc::clone(&each.tenant)).collect()
    }

    pub fn reports(&self) -> Vec<Report> {
        let all: Vec<_> = self
            .shared
            .enrolled()
            .values()
            .map(|each| (Arc::clone(&each.tenant), each.lifecycle.failure()))
            .collect();
        let report = |(tenant, failure): (Arc<Tenant>, Option<String>)| match failure {
            Some(cause) => Report { name: tenant.name.clone(), state: State::Failing, cause: Some(cause) },
            None => tenant.report(),
        };
        all.into_iter().map(report).collect()
    }
}

impl Drop for Fleet {
    /// Each tenant's task holds `Shared`, which holds that task.
    fn drop(&mut self) {
        self.shared.enrolled().clear();
    }
}

impl Shared {
    pub fn enrolled(&self) -> MutexGuard<'_, BTreeMap<String, Enrolled>> {
        lock(&self.enrolled)
    }

    fn on_secret(self: &Arc<Self>, namespace: &str, event: Event<Option<TenantSecret>>) {
        let failure = if let Event::Interrupted(error) = &event { Some(error.clone().into()) } else { None };
        self.host.conditions.of(Duty::Watch, &format!("Secrets in {namespace}")).set(failure);
        match event {
            Event::Listed(all) => {
                let present: BTreeSet<_> = all.iter().flatten().map(|secret| &secret.name).collect();
                let is_watched_here =
                    |name: &str| namespace.is_empty() || name.split('/').next() == Some(namespace);
                let gone: Vec<_> = self
                    .enrolled()
                    .keys()
                    .filter(|name| is_watched_here(name) && !present.contains(name))
                    .cloned()
                    .collect();
                for name in gone {
                    self.dismiss(&name);
                }
                all.into_iter().flatten().for_each(|secret| self.enrol(secret));
                lock(&self.unlisted).remove(namespace);
            }
            Event::Written(Some(secret)) => self.enrol(secret),
            Event::Deleted(Some(secret)) => self.dismiss(&secret.name),
            Event::Interrupted(error) => {
                lock(&self.unlisted)
                    .entry(namespace.to_owned())
                    .and_modify(|cause| *cause = format!(": {error}"));
            }
            _ => {}
        }
    }

    fn enrol(self: &Arc<Self>, secret: TenantSecret) {
        let (mut all, secret) = (self.enrolled(), Arc::new(secret));
        if let Some(known) = all.get(&secret.name) {
            known
                .tenant
                .secret
                .send_if_modified(|present| std::mem::replace(present, Arc::clone(&secret)) != secret);
            return;
        }
        let (tenant, mut lifecycle) = (Arc::new(Tenant::new(secret)), Tasks::default());
        tenant.span.in_scope(|| reconcilers::tenant::start(self, &tenant, &mut lifecycle));
        all.insert(tenant.name.clone(), Enrolled { tenant, lifecycle });
    }

    fn dismiss(&self, name: &str) {
        if let Some(Enrolled { tenant, .. }) = self.enrolled().remove(name) {
            tracing::info!(parent: &tenant.span, "the tenant's Secret has gone; its registration stays");
        }
    }
}
