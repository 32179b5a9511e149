//! Judges one review: it asks the rules, fetches any fact that they need, and asks again.

use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout_at};

use super::{Cluster, ProfileCache, Snapshot, fence::learning, reservation};
use crate::{
    config::{Mode, Record},
    k8s::client::ApiError,
    rules::{
        Change, Controller, Request, Verdict,
        decision::{self, Fetched, Need, fence_by_identity, new_rule},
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
            let known = cache.snapshot();
            let mut evaluation =
                Evaluation { cluster: self, cache, request, known, fetched: Fetched::default(), deadline };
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
        let first = evaluations.first().map(|(evaluation, _)| evaluation.cache);
        let mut warnings = Vec::new();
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
        loop {
            match decision::decide(self.known.facts().with_fetched(&self.fetched), self.request) {
                Ok(verdict) => return Ok(Step::Decided(verdict)),
                Err(Need::Reservation(arriving)) => return Ok(Step::WouldReserve(arriving)),
                // Boxing keeps the future of a review small, and most reviews fetch nothing.
                Err(need) => Box::pin(self.fetch(need)).await?,
            }
        }
    }

    async fn fetch(&mut self, need: Need) -> Result<(), Undecided> {
        let live_reads = &self.cluster.live_reads;
        let inventory = &self.known.inventory;
        let halfway = halfway_to(self.deadline);
        match need {
            Need::Unobtainable(cause) => return Err(Undecided::Unobtainable(cause)),
            // `conclude` takes it, once every profile has had its say.
            Need::Reservation(_) => {}
            Need::Record => {
                let record = live_reads.record(&self.cache.profile).await?;
                self.known.inventory = self.cache.index().inventory_under(record);
                self.fetched.record = true;
            }
            Need::Controllers(workloads) => {
                let reads = workloads.iter().map(|each| live_reads.controller(inventory, each));
                let found = try_join_all(reads).await?;
                self.fetched.controllers.extend(workloads.into_iter().zip(found));
            }
            Need::SharedState => {
                learning::sync(self.cluster, self.cache, halfway).await;
                self.known.learnt = self.cache.snapshot().learnt;
                self.fetched.shared_state = true;
            }
            Need::Neighbours(namespace) => {
                self.fetched.neighbours = Some(self.controllers_in(&namespace).await);
            }
            Need::HostedLease => {
                self.fetched.has_hosted_lease =
                    Some(live_reads.has_any_lease(inventory.hosted_leases()).await?);
            }
            Need::BindingsOfRunsAs => {
                let is_bound = timeout_at(halfway, live_reads.is_runs_as_bound(&inventory.record)).await;
                self.fetched.runs_as_is_unbound = Some(matches!(is_bound, Ok(Ok(false))));
            }
            Need::Inventory => {
                self.fetched.inventory = Some(self.await_inventory(halfway).await);
                self.refresh_inventory();
            }
            Need::Watches => {
                let current = self.cache.workloads_current(halfway).await;
                self.fetched.watches = Some(current.map_err(|failure| self.cluster.host.disclose(failure)));
                self.refresh_inventory();
            }
        }
        Ok(())
    }

    /// Takes up what the watches have shown meanwhile, and keeps a record that was read live.
    fn refresh_inventory(&mut self) {
        let record = Record::clone(&self.known.inventory.record);
        self.known.inventory = self.cache.index().inventory_under(record);
    }

    async fn await_inventory(&self, deadline: Instant) -> Result<(), String> {
        let is_taken = || self.cluster.require_inventory().is_ok();
        let is_hopeless = || self.cache.interruption().is_some_and(|error| error.is_lasting());
        drop(timeout_at(deadline, self.cluster.changes().wait_for(|()| is_taken() || is_hopeless())).await);
        is_taken().then_some(()).ok_or_else(|| "the guard has not yet listed the owner's objects".to_owned())
    }

    async fn controllers_in(&self, namespace: &str) -> Result<Vec<Controller>, String> {
        if self.cache.are_workloads_current() {
            return Ok(self.cache.inventory().controllers.clone());
        }
        let list = self.cluster.live_reads.controllers_in(&self.known.inventory, namespace);
        timeout_at(halfway_to(self.deadline), list)
            .await
            .map_err(|_| Undecided::Deadline.to_string())?
            .map_err(|error| self.cluster.host.disclose(error))
    }

    async fn learn_from(&self, verdict: &Verdict) {
        if let Some(uid) = new_rule::uid_to_remember(&self.cache.profile, self.request) {
            self.cache.index().expect_rule(uid);
        }
        if let Some(release) = verdict.denial().and_then(|_| self.request.adopter()) {
            self.cache.index().adopters.add(&release.path(), self.cluster.host.clock.steady());
            Box::pin(learning::sync(self.cluster, self.cache, halfway_to(self.deadline))).await;
        }
        let facts = self.known.facts().with_fetched(&self.fetched);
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
            &self.known.inventory,
            arriving,
            dry_run,
            halfway_to(self.deadline),
        )
        .await;
        conditions.of(Duty::Reservation, &self.cache.profile.name).note(&availability);
        availability.map_err(|error| self.cluster.host.disclose(error))
    }
}
