//! The page at `/metrics`. Gauges are computed at each scrape, so they cannot go stale.

use std::{collections::BTreeMap, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use strum::VariantArray;

use super::{Clusters, Guard};
use crate::{
    cluster::{Engine, Snapshot},
    fleet::{Fleet, TenantState},
    rules::installations,
    runtime::{Duty, Failure},
};

pub fn page(service: Arc<Guard>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("node_readiness_guard");
    let mut page = String::new();
    service.host.counters.clone().register(&mut registry);
    registry.register_collector(Box::new(Gauges(service)));
    prometheus_text::encode(&mut page, &registry)?;
    Ok(page)
}

struct Gauges(Arc<Guard>);

impl fmt::Debug for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Gauges")
    }
}

type Samples = Vec<(Vec<(&'static str, String)>, f64)>;
type Gauge = (&'static str, &'static str, fn(&Engine) -> Samples);

const PER_ENGINE: &[Gauge] = &[
    ("owner_recorded", "Whether an owner is recorded.", |engine| {
        per_profile(engine, |known| known.inventory.record.owner.iter().count())
    }),
    ("installations", "Installations that exist, foreign ones included.", |engine| {
        per_profile(engine, |known| installations(&known.inventory.controllers).len())
    }),
    ("foreign_installations", "Installations that are not the owner's.", |engine| {
        per_profile(engine, |known| {
            installations(&known.inventory.controllers)
                .iter()
                .filter(|each| known.inventory.record.is_foreign(each))
                .count()
        })
    }),
    ("live_leaders", "Live leader Leases of one name: the most, if there are several names.", |engine| {
        let most = |known: &Snapshot| {
            known
                .leaders
                .chunk_by(|one, next| one.name == next.name)
                .map(<[_]>::len)
                .max()
                .unwrap_or_default()
        };
        // A stale cache shows no renewals, so a zero would be a guess.
        let is_stale = engine.caches().iter().any(|cache| cache.interruption().is_some());
        if is_stale { Samples::new() } else { per_profile(engine, most) }
    }),
    ("rivals", "Identities that have shown themselves to be a copy of the controller.", |engine| {
        per_profile(engine, |known| known.learnt.rivals.len())
    }),
    ("fence_given_way", "Whether the fence has failed open, and admits a copy with a warning.", |engine| {
        per_profile(engine, |known| known.learnt.fence.has_failed_open().into())
    }),
    ("watch_age_seconds", "Time since each watch last gave a sign of life.", watch_ages),
    ("registered", "Whether the cluster has the registration that the guard wants.", |engine| {
        Vec::from_iter(engine.is_registered().map(|is_registered| (Vec::new(), is_registered.into())))
    }),
    ("reachable", "Whether the guard's own dry run comes back through the API server.", |engine| {
        Vec::from_iter(engine.is_reachable().map(|is_reachable| (Vec::new(), is_reachable.into())))
    }),
];

fn failing(conditions: BTreeMap<Duty, Option<Failure>>) -> Samples {
    conditions
        .into_iter()
        .map(|(duty, cause)| (vec![("duty", duty.name().to_owned())], cause.is_some().into()))
        .collect()
}

fn count(number: usize) -> f64 {
    u32::try_from(number).unwrap_or(u32::MAX).into()
}

fn per_profile(engine: &Engine, measure: fn(&Snapshot) -> usize) -> Samples {
    // Before the first list, a zero would be a guess.
    let listed = engine.caches().iter().filter(|cache| cache.has_listed());
    let value = |snapshot| count(measure(&snapshot));
    listed.map(|cache| (vec![("profile", cache.profile.name.clone())], value(cache.snapshot()))).collect()
}

fn watch_ages(engine: &Engine) -> Samples {
    let mut samples = Samples::new();
    for cache in engine.caches() {
        samples.extend(cache.ages().into_iter().map(|(kind, age)| {
            (
                vec![("profile", cache.profile.name.clone()), ("kind", kind.name().to_owned())],
                age.as_secs_f64(),
            )
        }));
    }
    samples
}

impl Clusters {
    /// One gauge's samples for all engines. In a fleet, each has the label `tenant`.
    fn samples(&self, measure: fn(&Engine) -> Samples) -> Samples {
        let fleet = match self {
            Self::One(engine) => return measure(engine),
            Self::Fleet(fleet) => fleet,
        };
        let mut all = Samples::new();
        for tenant in fleet.tenants() {
            let mut samples = tenant.engine().map(|engine| measure(&engine)).unwrap_or_default();
            for (labels, _) in &mut samples {
                labels.push(("tenant", tenant.name.clone()));
            }
            all.extend(samples);
        }
        all
    }
}

fn gauge(encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str, samples: Samples) -> fmt::Result {
    let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in samples {
        let mut series = gauge.encode_family(&labels)?;
        // A count is written as an integer.
        match value.to_string().parse::<i64>() {
            Ok(count) => series.encode_gauge(&count)?,
            Err(_) => series.encode_gauge(&value)?,
        }
    }
    Ok(())
}

fn tenant_states(encoder: &mut DescriptorEncoder<'_>, fleet: &Fleet) -> fmt::Result {
    let reports = fleet.reports();
    let label = |state: TenantState| ("state", <&str>::from(state).to_owned());
    let totals = TenantState::VARIANTS.iter().map(|state| {
        (vec![label(*state)], count(reports.iter().filter(|each| each.state == *state).count()))
    });
    gauge(encoder, "tenants", "Tenants in each state.", totals.collect())?;
    let states = reports.into_iter().map(|each| {
        let reason = each.reason.map(|reason| ("reason", reason.code().to_owned()));
        ([label(each.state), ("tenant", each.name)].into_iter().chain(reason).collect(), 1.0)
    });
    gauge(encoder, "tenant_state", "1, for the state that each tenant is in.", states.collect())
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Guard { clusters, host, certificate, dropped_lines, .. } = &*self.0;
        for (name, help, measure) in PER_ENGINE {
            gauge(&mut encoder, name, help, clusters.samples(*measure))?;
        }
        let duties =
            [clusters.samples(|engine| failing(engine.conditions())), failing(host.conditions.by_duty())]
                .concat();
        gauge(&mut encoder, "failing", "Whether the last attempt at a duty failed.", duties)?;
        if let Clusters::Fleet(fleet) = clusters {
            tenant_states(&mut encoder, fleet)?;
        }
        let tasks = count(tokio::runtime::Handle::current().metrics().num_alive_tasks());
        gauge(
            &mut encoder,
            "tasks",
            "Tasks that are alive, connections included.",
            vec![(Vec::new(), tasks)],
        )?;

        let name = "log_lines_dropped";
        let help = "Log lines that nobody read in time, or that could not be written.";
        let mut counter = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        counter.encode_counter::<NoLabelSet, _, u64>(&(dropped_lines.count() as u64), None)?;

        let name = "certificate_expiry_timestamp_seconds";
        let help = "When the serving certificate expires.";
        let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        certificate.current().map_or(Ok(()), |pair| gauge.encode_gauge(&pair.validity.not_after))
    }
}
