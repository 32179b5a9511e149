//! Prometheus metrics. Label values come from the configuration or from enums, never from a request.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet, text},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    engine::{ProfileCache, Snapshot},
    policy::finding::installations,
    tls::Serving,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct VerdictLabels {
    pub profile: String,
    pub kind: &'static str,
    pub verdict: &'static str,
    pub reason: &'static str,
    pub mode: &'static str,
}

pub struct Metrics {
    registry: Registry,
    pub verdicts: Family<VerdictLabels, Counter>,
    pub duration: Histogram,
    pub undecided: Counter,
    pub bad_requests: Family<[(&'static str, u16); 1], Counter>,
}

impl Metrics {
    pub fn new(cache: Vec<Arc<ProfileCache>>, certificate: Arc<Serving>) -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("node_readiness_guard"),
            verdicts: Family::default(),
            // 0.25 ms to 8 s, the longest that a decision may take.
            duration: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            undecided: Counter::default(),
            bad_requests: Family::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("verdicts", "Verdicts, before the mode is applied", metrics.verdicts.clone());
        registry.register(
            "review_duration_seconds",
            "From a review's header to its answer",
            metrics.duration.clone(),
        );
        registry.register(
            "undecided",
            "Reviews that were left to the failurePolicy",
            metrics.undecided.clone(),
        );
        registry.register(
            "bad_requests",
            "Bodies that were not read or not a review",
            metrics.bad_requests.clone(),
        );
        registry.register_collector(Box::new(Gauges { cache, certificate }));
        metrics
    }

    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode_registry(&mut page, &self.registry)?;
        // The crate writes OpenMetrics. Prometheus's own format, which more tools read, differs here
        // only in describing a counter under its full name.
        let counters = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
        Ok(counters
            .fold(page.clone(), |page, name| page.replace(&format!(" {name} "), &format!(" {name}_total "))))
    }
}

/// Computed at each scrape, so they cannot go stale.
struct Gauges {
    cache: Vec<Arc<ProfileCache>>,
    certificate: Arc<Serving>,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Gauges")
    }
}

type Count = fn(&Snapshot) -> usize;

const PER_PROFILE: [(&str, &str, Count); 4] = [
    ("owner_recorded", "Whether the CRD records an owner.", |known| known.record.owner.iter().count()),
    ("installations", "Installations that exist, foreign ones included.", |known| {
        installations(&known.existing).len()
    }),
    ("foreign_installations", "Installations that are not the owner's.", |known| {
        installations(&known.existing)
            .iter()
            .filter(|each| known.record.is_foreign(&each.installation))
            .count()
    }),
    ("live_leaders", "Leader Leases that were renewed within their duration.", |known| known.leaders.len()),
];

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, count) in PER_PROFILE {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            // Before the first list, a zero would be a guess.
            for cache in self.cache.iter().filter(|each| each.has_listed()) {
                let value = i64::try_from(count(&cache.snapshot())).unwrap_or(i64::MAX);
                gauge.encode_family(&[("profile", cache.profile.name.as_str())])?.encode_gauge(&value)?;
            }
        }

        let help = "Time since each watch last gave a sign of life.";
        let mut gauge = encoder.encode_descriptor("watch_age_seconds", help, None, MetricType::Gauge)?;
        for cache in &self.cache {
            for (kind, age) in cache.ages() {
                let labels = [("profile", cache.profile.name.as_str()), ("kind", kind.name())];
                gauge.encode_family(&labels)?.encode_gauge(&age.as_secs_f64())?;
            }
        }

        let (name, help) = ("certificate_expiry_timestamp_seconds", "When the serving certificate expires.");
        let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        self.certificate.current().map_or(Ok(()), |pair| gauge.encode_gauge(&pair.validity.not_after))
    }
}
