//! Stores each tenant's state beside its enrolment, for `fleet status`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    fleet::{Shared, State, enrolment, tenant::Published},
    reconcile::{Action, Context, Duty, Outcome, Reconciler, Runner},
    tasks::Tasks,
};

/// This also bounds the writes that a flapping tenant causes.
const INTERVAL: Duration = Duration::from_secs(3);

struct StatusReconciler {
    fleet: Arc<Shared>,
    published: BTreeMap<String, Published>,
}

pub fn start(fleet: &Arc<Shared>, tasks: &mut Tasks) {
    let runner = Runner::reporting(fleet.host.conditions.of(Duty::Tenant, "")).led_by(&fleet.host.election);
    tasks.spawn(
        "statuses",
        runner.run(StatusReconciler { fleet: Arc::clone(fleet), published: BTreeMap::new() }),
    );
}

impl Reconciler for StatusReconciler {
    async fn reconcile(&mut self, context: &mut Context) -> Outcome {
        let Self { fleet, published } = self;
        published.retain(|name, _| fleet.enrolled().contains_key(name));
        // Every tenant passes through `starting` at each restart, which is no news.
        let settled = fleet.reports().into_iter().filter(|report| report.state != State::Starting);
        let news: Vec<_> = settled
            .map(|report| Published::new(report, fleet.host.clock.now()))
            .filter(|status| published.get(&status.name).is_none_or(|known| !known.is_like(status)))
            .collect();
        if !news.is_empty() {
            // Another replica's view is what is stored meanwhile.
            context.require_leader().await.inspect_err(|_| published.clear())?;
        }
        for status in news {
            enrolment::publish(&fleet.host, &status).await?;
            published.insert(status.name.clone(), Published { cause: None, ..status });
        }
        Ok(Action::Requeue(INTERVAL))
    }
}
