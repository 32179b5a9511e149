//! Follows the watches of Secrets: a Secret that appears enrols a tenant, and one that goes dismisses it.

use super::{Enrolled, SharedFleet, Tenant, departure::Departure, reconciler, secrets::TenantSecret, store};
use crate::{
    k8s::client::watch::Event,
    runtime::{Duty, Tasks},
    sync::lock,
};
use std::{collections::BTreeSet, sync::Arc};

impl SharedFleet {
    fn warn_of_unused_entries(&self) {
        let secrets: Vec<_> =
            self.enrolled().values().map(|each| Arc::clone(&each.tenant.secret.borrow())).collect();
        for detail in self.selection.unused_entries(&secrets) {
            tracing::warn!(detail, "check the configuration");
        }
    }

    pub(super) fn on_secret(self: &Arc<Self>, namespace: &str, event: Event<Option<TenantSecret>>) {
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
                let was_last = {
                    let mut unlisted = lock(&self.unlisted);
                    unlisted.remove(namespace).is_some() && unlisted.is_empty()
                };
                if was_last {
                    self.warn_of_unused_entries();
                    self.sweep.send_replace(());
                }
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
        let mut all = self.enrolled();
        let secret = Arc::new(secret);
        if let Some(known) = all.get(&secret.name) {
            return known.tenant.take_up(secret);
        }
        lock(&self.departed).remove(&secret.name);
        let tenant = Arc::new(Tenant::new(secret));
        let mut lifecycle = Tasks::default();
        tenant.span.in_scope(|| reconciler::start(self, &tenant, &mut lifecycle));
        all.insert(tenant.name.clone(), Enrolled { tenant, lifecycle });
    }

    fn dismiss(self: &Arc<Self>, name: &str) {
        let Some(Enrolled { tenant, .. }) = self.enrolled().remove(name) else { return };
        self.preloaded.forget(&store::state_name(name));
        if let Some(at) = self.mark_departed(name) {
            let secret = Arc::clone(&tenant.secret.borrow());
            let api = tenant.engine().map(|engine| engine.api());
            Departure::SecretGone { at, secret, api }.schedule(self, &tenant);
        }
    }
}
