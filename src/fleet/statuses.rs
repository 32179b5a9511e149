//! Stores each tenant's state beside its enrolment, for `fleet status`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{SharedFleet, TenantState, store, tenant::StoredStatus};
use crate::runtime::{Action, Context, Duty, Outcome, Reconciler, Runner, Tasks};

/// The time between two rounds. It also limits the writes that a flapping tenant causes.
const INTERVAL: Duration = Duration::from_secs(3);

/// This many failures in one round look like an outage, in which trying every tenant would only add to the load.
const MOST_FAILURES: usize = 16;

struct StatusReconciler {
    fleet: Arc<SharedFleet>,
    published: BTreeMap<String, StoredStatus>,
    /// How often in a row each tenant's write has failed. Those with fewer failures go first.
    failures: BTreeMap<String, u32>,
}

pub fn start(fleet: &Arc<SharedFleet>, tasks: &mut Tasks) {
    let runner = Runner::reporting(fleet.host.conditions.of(Duty::Tenant, "")).led_by(&fleet.host.election);
    tasks.spawn(
        "statuses",
        runner.run(StatusReconciler {
            fleet: Arc::clone(fleet),
            published: BTreeMap::new(),
            failures: BTreeMap::new(),
        }),
    );
}

impl Reconciler for StatusReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let Self { fleet, published, failures } = self;
        failures.retain(|name, _| fleet.enrolled().contains_key(name));
        published.retain(|name, _| fleet.enrolled().contains_key(name));
        // Every tenant passes through `starting` at each restart, which is no news.
        let settled = fleet.reports().into_iter().filter(|report| report.state != TenantState::Starting);
        let mut news: Vec<_> = settled
            .map(|report| StoredStatus::new(report, fleet.host.clock.now()))
            .filter(|status| published.get(&status.name).is_none_or(|known| !known.is_like(status)))
            .collect();
        if !news.is_empty() {
            // While another replica leads, it stores its own view. So forget what this one has written.
            context.require_leader().await.inspect_err(|_| published.clear())?;
        }
        news.sort_by_key(|status| failures.get(&status.name).copied());
        let mut errors = Vec::new();
        for status in news {
            if let Err(error) = store::publish(&fleet.host, &fleet.release(), &status).await {
                let count = failures.entry(status.name).or_default();
                *count = count.saturating_add(1);
                errors.push(error);
            } else {
                failures.remove(&status.name);
                published.insert(status.name.clone(), StoredStatus { cause: None, ..status });
            }
            if errors.len() == MOST_FAILURES {
                break;
            }
        }
        errors.pop().map_or(Ok(Action::Requeue(INTERVAL)), |error| Err(error.into()))
    }
}
