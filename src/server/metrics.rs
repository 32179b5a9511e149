//! The page at `/metrics`. Gauges are computed at each scrape, so they cannot go stale.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use super::Service;
use crate::{
    engine::{Engine, Snapshot},
    policy::{fence::Phase, installations},
};

pub fn page(service: Arc<Service>) -> Result<String, fmt::Error> {
    let (mut registry, mut page) = (Registry::with_prefix("node_readiness_guard"), String::new());
    service.counters.clone().register(&mut registry);
    registry.register_collector(Box::new(Gauges(service)));
    prometheus_text::encode(&mut page, &registry)?;
    Ok(page)
}

struct Gauges(Arc<Service>);

impl fmt::Debug for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Gauges")
    }
}

type Samples = Vec<(Vec<(&'static str, String)>, f64)>;
type Gauge = (&'static str, &'static str, fn(&Engine) -> Samples);

const PER_ENGINE: &[Gauge] = &[
    ("owner_recorded", "Whether an owner is recorded.", |engine| {
        per_profile(engine, |known| known.record.owner.iter().count())
    }),
    ("installations", "Installations that exist, foreign ones included.", |engine| {
        per_profile(engine, |known| installations(&known.existing).len())
    }),
    ("foreign_installations", "Installations that are not the owner's.", |engine| {
        per_profile(engine, |known| {
            installations(&known.existing)
                .iter()
                .filter(|each| known.record.is_foreign(&each.installation))
                .count()
        })
    }),
    ("live_leaders", "Leader Leases that were renewed within their duration.", |engine| {
        per_profile(engine, |known| known.leaders.len())
    }),
    ("rivals", "Identities that have shown themselves to be a copy of the controller.", |engine| {
        per_profile(engine, |known| known.recent.rivals.len())
    }),
    (
        "fence_given_way",
        "Whether copies are only warned, because none of the owner's identities leads.",
        |engine| per_profile(engine, |known| (known.recent.fence != Phase::Up).into()),
    ),
    ("watch_age_seconds", "Time since each watch last gave a sign of life.", watch_ages),
    ("registered", "Whether the cluster has the registration that the guard wants.", |engine| {
        Vec::from_iter(engine.is_registered().map(|is_registered| (Vec::new(), is_registered.into())))
    }),
    ("failing", "Whether the last attempt at a duty failed.", |engine| {
        let duties = engine.troubles().into_iter();
        duties.map(|(duty, cause)| (vec![("duty", duty.name().to_owned())], cause.is_some().into())).collect()
    }),
];

fn per_profile(engine: &Engine, count: fn(&Snapshot) -> usize) -> Samples {
    // Before the first list, a zero would be a guess.
    let listed = engine.caches().iter().filter(|cache| cache.has_listed());
    let value = |snapshot| u32::try_from(count(&snapshot)).unwrap_or(u32::MAX).into();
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

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Service { engine, certificate, dropped_lines, .. } = &*self.0;
        for (name, help, samples) in PER_ENGINE {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in samples(engine) {
                let mut series = gauge.encode_family(&labels)?;
                // A count is written as an integer.
                match value.to_string().parse::<i64>() {
                    Ok(count) => series.encode_gauge(&count)?,
                    Err(_) => series.encode_gauge(&value)?,
                }
            }
        }

        let (name, help) =
            ("log_lines_dropped", "Log lines that were dropped because nobody read them in time.");
        let mut counter = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        counter.encode_counter::<NoLabelSet, _, u64>(&(dropped_lines.dropped_lines() as u64), None)?;

        let (name, help) = ("certificate_expiry_timestamp_seconds", "When the serving certificate expires.");
        let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        certificate.current().map_or(Ok(()), |pair| gauge.encode_gauge(&pair.validity.not_after))
    }
}
