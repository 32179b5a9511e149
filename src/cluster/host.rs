//! What an engine has from the process that runs it.

use crate::{
    k8s::client::Api,
    runtime::{Clock, Conditions, Duty, Election, Failure, Runner, Tasks},
    telemetry::counters::Counters,
};
use std::sync::Arc;

/// What an engine has from the process that runs it.
#[derive(Clone)]
pub struct Host {
    /// Where the replicas keep the state that they share. It need not be the guarded cluster.
    pub api: Api,
    pub namespace: String,
    pub clock: Clock,
    pub counters: Counters,
    /// Starts the names of the Leases that hold an engine's shared state.
    pub state_prefix: String,
    pub election: Arc<Election>,
    /// These are the whole process's.
    pub conditions: Conditions,
    /// The guarded cluster is a tenant, which may neither see nor burden the cluster behind `api`.
    pub is_fleet_tenant: bool,
}

impl Host {
    /// Replicas of the same `group` take turns at writing.
    pub fn new(api: Api, namespace: String, group: &str, clock: Clock, tasks: &mut Tasks) -> Self {
        let conditions = Conditions::default();
        let election =
            Arc::new(Election::new(api.clone(), &namespace, group, clock, conditions.of(Duty::Election, "")));
        tasks.spawn("election", Runner::default().run(Arc::clone(&election)));
        Self {
            api,
            namespace,
            clock,
            counters: Counters::default(),
            state_prefix: "node-readiness-guard-".to_owned(),
            election,
            conditions,
            is_fleet_tenant: false,
        }
    }

    pub fn for_tenant(&self, state_prefix: String) -> Self {
        Self { api: self.api.rate_limited(), state_prefix, is_fleet_tenant: true, ..self.clone() }
    }

    /// Gives as much of a failure as the guarded cluster's users may read.
    pub fn disclose(&self, failure: impl Into<Failure>) -> String {
        let Failure { reason, cause } = failure.into();
        if self.is_fleet_tenant { reason.code().to_owned() } else { cause }
    }
}
