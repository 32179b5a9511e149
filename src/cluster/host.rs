//! What an engine has from the process that runs it.

use crate::{
    k8s::client::Api,
    runtime::{Clock, Conditions, Duty, Election, Failure, Runner, Tasks},
    telemetry::counters::Counters,
};
use std::sync::Arc;
use tokio::sync::Semaphore;

/// A registration takes half a megabyte while it is built and written, and a fleet starts all its tenants at once.
const REGISTERING_AT_ONCE: usize = 8;

/// The parts that all engines of a process share.
#[derive(Clone)]
pub struct Host {
    /// The cluster where the replicas keep their shared state. In a fleet it is the management cluster.
    pub api: Api,
    pub namespace: String,
    pub clock: Clock,
    pub counters: Counters,
    /// The prefix of the names of the Leases that hold an engine's shared state.
    pub state_prefix: String,
    pub election: Arc<Election>,
    pub registering: Arc<Semaphore>,
    /// The conditions of the whole process, as opposed to one cluster's.
    pub conditions: Conditions,
    /// True if the guarded cluster is a fleet's tenant. It may then not see the errors of `api`, and its calls are
    /// rate-limited.
    pub is_fleet_tenant: bool,
}

impl Host {
    /// Starts the election, in which replicas of the same `group` take part.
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
            registering: Arc::new(Semaphore::new(REGISTERING_AT_ONCE)),
            conditions,
            is_fleet_tenant: false,
        }
    }

    pub fn for_tenant(&self, state_prefix: String) -> Self {
        Self { api: self.api.rate_limited(), state_prefix, is_fleet_tenant: true, ..self.clone() }
    }

    /// As much of a failure as the guarded cluster's users may read.
    pub fn disclose(&self, failure: impl Into<Failure>) -> String {
        let Failure { reason, cause } = failure.into();
        if self.is_fleet_tenant { reason.code().to_owned() } else { cause }
    }
}
