//! Judges one review: it asks the rules, fetches any fact that they need, and asks again.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout_at};

use super::{Cluster, ProfileCache, Snapshot, fence::learning, reservation};
use crate::{
    config::Mode,
    k8s::{
        client::{ApiError, Cause},
        object::Binding,
    },
    rules::{
        Change, Controller, Request, Verdict,
        decision::{self, Fetched, Need, fence_by_identity},
        finding::Finding,
        reservation::Availability,
    },
    runtime::Duty,
    webhook::review::Review,
};

pub struct Judgement<'a> {
    /// The profile that decided. `None` if the request is exempt or concerns no profile.
    pub cache: Option<&'a ProfileCache>,
    pub verdict: Verdict,
    /// The guard's own findings, if the review is an inquiry from `status`.
    pub findings: Vec<Finding>,
}

#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    Unobtainable(String),
    #[error("the guard has stopped: {0}")]
    Stopped(String),
    #[error("the API server did not answer within the webhook's timeout")]
    Deadline,
}

impl Judgement<'_> {
    pub fn profile_name(&self) -> Option<&str> {
        self.cache.map(|cache| cache.profile.name.as_str())
    }
}

/// The progress of one request through one profile's rules.
struct Evaluation<'a, 'r> {
    cluster: &'a Cluster,
    cache: &'a ProfileCache,
    request: &'r Request,
    known: Snapshot,
    fetched: Fetched,
    deadline: Instant,
}

enum Step {
    Decided(Verdict),
    /// The rules would admit this installation if it gets the reservation.
    WouldReserve(Box<Controller>),
}

/// Half of the remaining time, for lookups that the verdict can do without.
fn halfway_to(deadline: Instant) -> Instant {
    deadline - deadline.saturating_duration_since(Instant::now()) / 2
}

/// Most of the remaining time, for a last lookup that may be a long list.
fn most_of_the_way_to(deadline: Instant) -> Instant {
    deadline - deadline.saturating_duration_since(Instant::now()) / 8
}

impl Cluster {
    pub(super) async fn judge(&self, review: &Review, deadline: Instant) -> Result<Judgement<'_>, Undecided> {
        let Some(request) =
            review.request.as_ref().filter(|each| !self.settings.exemptions.cover(&each.user))
        else {
            return Ok(Judgement { cache: None, verdict: Verdict::ALLOW, findings: Vec::new() });
        };
        let findings = if review.dry_run && request.asks_for_a_report() {
            Box::pin(self.own_findings(&request.object.name, halfway_to(deadline))).await
        } else {
            Vec::new()
        };
        let mut evaluations = Vec::new();
        for cache in
            self.caches.iter().filter(|each| decision::concerns(&each.profile, &each.record(), request))
        {
            let (known, fetched) = (cache.snapshot(), Fetched::default());
            let mut evaluation = Evaluation { cluster: self, cache, request, known, fetched, deadline };
            match evaluation.advance().await? {
                Step::Decided(verdict) => {
                    if !review.dry_run {
                        evaluation.learn_from(&verdict).await;
                    }
                    if verdict.denial().is_some() {
                        return Ok(Judgement { cache: Some(cache), verdict, findings });
                    }
                    evaluations.push((evaluation, Step::Decided(verdict)));
                }
                progress @ Step::WouldReserve(_) => evaluations.push((evaluation, progress)),
            }
        }
        // Reservations come last, so that a request which any profile refuses reserves nothing.
        let (first, mut warnings) = (evaluations.first().map(|(evaluation, _)| evaluation.cache), Vec::new());
        for (mut evaluation, progress) in evaluations {
            match evaluation.conclude(progress, review.dry_run).await? {
                Verdict::Allow { warnings: more } => warnings.extend(more),
                verdict @ Verdict::Deny(_) => {
                    return Ok(Judgement { cache: Some(evaluation.cache), verdict, findings });
                }
            }
        }
        Ok(Judgement { cache: first, verdict: Verdict::Allow { warnings }, findings })
    }
}

impl Evaluation<'_, '_> {
    async fn advance(&mut self) -> Result<Step, Undecided> {
        let (profile, live_reads) = (&*self.cache.profile, &self.cluster.live_reads);
        loop {
            match decision::decide(self.known.facts(profile).with_fetched(&self.fetched), self.request) {
                Ok(verdict) => return Ok(Step::Decided(verdict)),
                Err(Need::Reservation(arriving)) => return Ok(Step::WouldReserve(arriving)),
                Err(Need::Unobtainable(cause)) => return Err(Undecided::Unobtainable(cause)),
                Err(Need::Record) => {
                    self.known.record = Arc::new(Box::pin(live_reads.record(profile)).await?);
                    self.fetched.record = true;
                }
                Err(Need::Controllers(workloads)) => {
                    let found =
                        try_join_all(workloads.iter().map(|each| live_reads.controller(profile, each)))
                            .await?;
                    self.fetched.controllers.extend(workloads.into_iter().zip(found));
                }
                Err(Need::SharedState) => {
                    Box::pin(learning::sync(self.cluster, self.cache, halfway_to(self.deadline))).await;
                    (self.known.learnt, self.fetched.shared_state) = (self.cache.snapshot().learnt, true);
                }
                Err(Need::Neighbours(namespace)) => {
                    self.fetched.neighbours = Some(Box::pin(self.controllers_in(&namespace)).await);
                }
                Err(Need::Scaled) => {
                    self.fetched.scaled = Some(Box::pin(live_reads.workload(&self.request.object)).await?);
                }
                Err(Need::Bindings) => {
                    self.fetched.bindings = Some(Box::pin(self.bindings_of_role()).await);
                }
                Err(Need::BindingsOfRunsAs) => {
                    let list = Box::pin(live_reads.is_runs_as_bound(&self.known.record));
                    let is_bound = timeout_at(halfway_to(self.deadline), list).await;
                    self.fetched.runs_as_is_unbound = Some(matches!(is_bound, Ok(Ok(false))));
                }
                Err(Need::Watches) => {
                    let current = self.cache.workloads_current(halfway_to(self.deadline)).await;
                    self.fetched.watches =
                        Some(current.map_err(|failure| self.cluster.host.disclose(failure)));
                    self.known.existing = self.cache.snapshot().existing;
                }
            }
        }
    }

    async fn controllers_in(&self, namespace: &str) -> Result<Vec<Controller>, String> {
        if self.cache.are_workloads_current() {
            return Ok(self.cache.snapshot().existing.to_vec());
        }
        let listed = timeout_at(
            halfway_to(self.deadline),
            self.cluster.live_reads.controllers_in(&self.cache.profile, namespace),
        );
        listed
            .await
            .map_err(|_| Undecided::Deadline.to_string())?
            .map_err(|error| self.cluster.host.disclose(error))
    }

    async fn bindings_of_role(&self) -> Result<Vec<Binding>, String> {
        let deadline = most_of_the_way_to(self.deadline);
        let too_slow = Cause::Timeout(Duration::from_secs((deadline - Instant::now()).as_secs() + 1));
        let listed = timeout_at(deadline, self.cluster.live_reads.bindings_of(&self.request.object)).await;
        listed.unwrap_or_else(|_| Err(too_slow.during("list", "role bindings"))).map_err(|error| {
            self.cluster.report_failed_list(error.clone());
            self.cluster.host.disclose(error)
        })
    }

    async fn learn_from(&self, verdict: &Verdict) {
        if let Some(release) = verdict.denial().and_then(|_| self.request.adopter()) {
            self.cache.index().adopters.add(&release.path(), self.cluster.host.clock.steady());
            Box::pin(learning::sync(self.cluster, self.cache, halfway_to(self.deadline))).await;
        }
        let facts = self.known.facts(&self.cache.profile).with_fetched(&self.fetched);
        if let Some(seen) = fence_by_identity::observe(facts, self.request, verdict) {
            Box::pin(learning::learn(
                self.cluster,
                self.cache,
                &self.request.user.name,
                seen,
                halfway_to(self.deadline),
            ))
            .await;
        }
    }

    async fn conclude(&mut self, mut progress: Step, dry_run: bool) -> Result<Verdict, Undecided> {
        loop {
            match progress {
                Step::Decided(verdict) => return Ok(verdict),
                Step::WouldReserve(arriving) => {
                    self.fetched.reservation = Some(Box::pin(self.reserve(&arriving, dry_run)).await);
                    progress = self.advance().await?;
                }
            }
        }
    }

    async fn is_name_taken(&self) -> bool {
        let stored = timeout_at(
            halfway_to(halfway_to(self.deadline)),
            self.cluster.live_reads.metadata(&self.request.object),
        );
        matches!(self.request.metadata(), Some(Change::Create(_)))
            && matches!(stored.await, Ok(Ok(Some(found))) if !found.is_terminating())
    }

    async fn reserve(&self, arriving: &Controller, dry_run: bool) -> Result<Availability, String> {
        let Cluster { settings, conditions, .. } = self.cluster;
        if settings.mode != Mode::Deny {
            return Ok(Availability::Free);
        }
        // A bare Pod respects the reservation but does not take it. Nor does a create that will end in AlreadyExists.
        let dry_run = dry_run || !arriving.can_make_installation_exist() || self.is_name_taken().await;
        let availability = reservation::take(
            self.cluster,
            (&self.cache.profile, &self.known.record),
            arriving,
            dry_run,
            halfway_to(self.deadline),
        )
        .await;
        conditions.of(Duty::Reservation, &self.cache.profile.name).note(&availability);
        availability.map_err(|error| self.cluster.host.disclose(error))
    }
}
