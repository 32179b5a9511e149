//! The counters and histograms of reviews.
//!
//! Label values come from the configuration or from enums, never from a request, so the number of series is
//! bounded.

use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct VerdictLabels {
    pub profile: String,
    pub kind: &'static str,
    pub verdict: &'static str,
    pub reason: &'static str,
    pub mode: &'static str,
}

#[derive(Clone)]
pub struct Counters {
    pub verdicts: Family<VerdictLabels, Counter>,
    pub duration: Histogram,
    pub undecided: Counter,
    pub bad_requests: Family<[(&'static str, u16); 1], Counter>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            verdicts: Family::default(),
            // From 0.25 ms to 8 s, which is the longest that a decision may take.
            duration: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            undecided: Counter::default(),
            bad_requests: Family::default(),
        }
    }
}

impl Counters {
    pub fn register(self, registry: &mut Registry) {
        registry.register("verdicts", "Verdicts, before the mode is applied", self.verdicts);
        registry.register("review_duration_seconds", "From a review's header to its answer", self.duration);
        registry.register("undecided", "Reviews that were left to the failurePolicy", self.undecided);
        registry.register("bad_requests", "Bodies that were not read or not a review", self.bad_requests);
    }
}
