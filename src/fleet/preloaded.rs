//! The tenants' stored state, read with one list when a replica starts.
//!
//! A replica is not ready before it has this. So it can judge a tenant's first review whatever becomes of the
//! management cluster afterwards. A tenant's entries are dropped once its engine runs.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

use super::store::STATE_PREFIX;
use crate::{
    cluster::Host,
    k8s::{
        client::{Api, Collection},
        object::{Kind, Meta, Object},
    },
    runtime::{Action, Condition, Context, Duty, Outcome, Reconciler, Runner, Tasks},
    sync::lock,
};

pub struct Preloaded {
    /// The Leases by name, with their annotations only.
    leases: Mutex<BTreeMap<String, Meta>>,
    condition: Condition,
    pub has_loaded: watch::Sender<bool>,
}

struct PreloadReconciler {
    api: Api,
    leases: Collection,
    preloaded: Arc<Preloaded>,
}

impl Preloaded {
    pub fn start(host: &Host, tasks: &mut Tasks) -> Arc<Self> {
        let condition = host.conditions.of(Duty::Tenant, "stored state");
        let preloaded = Arc::new(Self {
            leases: Mutex::default(),
            condition: condition.clone(),
            has_loaded: watch::Sender::default(),
        });
        let leases = Collection::of(Kind::Lease, &host.namespace);
        let reconciler =
            PreloadReconciler { api: host.api.clone(), leases, preloaded: Arc::clone(&preloaded) };
        tasks.spawn("stored state", Runner::reporting(condition).run(reconciler));
        preloaded
    }

    pub fn not_ready_reason(&self) -> Option<String> {
        let cause = self.condition.failure().map(|failure| format!(": {failure}")).unwrap_or_default();
        (!*self.has_loaded.borrow()).then(|| format!("waiting for the tenants' stored state{cause}"))
    }

    pub fn lease(&self, name: &str) -> Option<Meta> {
        lock(&self.leases).get(name).cloned()
    }

    /// Drops the Leases whose names start like this.
    pub fn forget(&self, state_name: &str) {
        let of_the_tenant = state_name.to_owned()..format!("{state_name}/");
        lock(&self.leases).extract_if(of_the_tenant, |_, _| true).for_each(drop);
    }
}

impl Reconciler for PreloadReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        let select = |Object { metadata, .. }: Object| {
            let Meta { name, annotations, .. } = metadata;
            name.starts_with(STATE_PREFIX).then(|| (name, Meta { annotations, ..Meta::default() }))
        };
        let leases = self.api.list(&self.leases, select).await?;
        *lock(&self.preloaded.leases) = leases.into_iter().collect();
        self.preloaded.has_loaded.send_replace(true);
        Ok(Action::AwaitChange)
    }
}
