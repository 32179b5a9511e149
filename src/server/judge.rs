//! Gathers the facts that a request needs, as fresh as it needs them, and asks the rules.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::{
    admission::review::Review,
    cluster::{ApiError, Live, Reservations, Snapshot, Watched},
    policy::{
        Exemptions, Mode, Record, Request, Subject, Verdict,
        reservation::Hold,
        rules::{self, Facts},
    },
};

pub struct Judge {
    pub mode: Mode,
    pub exemptions: Exemptions,
    pub watched: Vec<Arc<Watched>>,
    pub live: Arc<Live>,
    pub reservations: Reservations,
}

pub struct Judgement<'a> {
    /// The profile that decided. `None` if the request is exempt or concerns no profile.
    pub watched: Option<&'a Watched>,
    pub verdict: Verdict,
}

#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API server or the watches did not answer within the webhook's timeout")]
    Deadline,
}

impl Judgement<'_> {
    pub fn profile_name(&self) -> Option<&str> {
        self.watched.map(|watched| watched.profile.name.as_str())
    }
}

impl Judge {
    pub async fn judge(&self, review: &Review) -> Result<Judgement<'_>, Undecided> {
        let Some(request) = review.request.as_ref().filter(|request| !self.exemptions.cover(&request.user))
        else {
            return Ok(Judgement { watched: None, verdict: Verdict::ALLOW });
        };
        let (mut allowed, mut all_warnings) = (Vec::new(), Vec::new());
        for watched in self.watched.iter().filter(|each| rules::concerns(&each.profile, request)) {
            match self.decide(watched, request).await? {
                (Verdict::Allow { warnings }, known) => {
                    all_warnings.extend(warnings);
                    allowed.push((&**watched, known));
                }
                (verdict, _) => return Ok(Judgement { watched: Some(watched), verdict }),
            }
        }
        // Last, so that a request which any profile refuses reserves nothing.
        for (watched, known) in &allowed {
            if let Some(verdict) =
                self.race(watched, known.facts(&watched.profile), request, review.dry_run).await?
            {
                return Ok(Judgement { watched: Some(watched), verdict });
            }
        }
        let watched = allowed.first().map(|(watched, _)| *watched);
        Ok(Judgement { watched, verdict: Verdict::Allow { warnings: all_warnings } })
    }

    async fn decide(&self, watched: &Watched, request: &Request) -> Result<(Verdict, Snapshot), ApiError> {
        let profile = &watched.profile;
        let mut known = watched.snapshot();
        // Leaders renew every two seconds, so only a refusal is worth reads.
        if matches!(request.subject, Subject::Lease(_))
            && let verdict @ Verdict::Allow { .. } = rules::decide(known.facts(profile), request)
        {
            return Ok((verdict, known));
        }
        known.record = match request.stored_crd() {
            Some(crd) => Record::read(profile, Some(crd)),
            None => self.live.record(profile).await?,
        };
        if rules::hinges_on_installations(known.facts(profile), request) {
            known = self.confirmed(watched, known.record).await?;
        }
        Ok((rules::decide(known.facts(profile), request), known))
    }

    /// The index lags, so every installation that can sway the verdict is read again. Foreign ones cannot.
    async fn confirmed(&self, watched: &Watched, record: Record) -> Result<Snapshot, ApiError> {
        watched.workloads_current().await;
        let Snapshot { existing, leaders, .. } = watched.snapshot();
        let (mut existing, doubtful): (Vec<_>, Vec<_>) =
            existing.into_iter().partition(|each| record.is_foreign(&each.installation));
        let reads = doubtful.iter().map(|each| self.live.controller(&watched.profile, &each.workload));
        existing.extend(try_join_all(reads).await?.into_iter().flatten());
        Ok(Snapshot { record, existing, leaders })
    }

    /// The denial, if another new installation got there first.
    async fn race(
        &self,
        watched: &Watched,
        facts: Facts<'_>,
        request: &Request,
        dry_run: bool,
    ) -> Result<Option<Verdict>, ApiError> {
        let Some(arriving) = rules::new_installation(facts, request).filter(|_| self.mode == Mode::Deny)
        else {
            return Ok(None);
        };
        let hold = if dry_run || !arriving.makes_installation_exist() {
            self.reservations.peek(watched, facts.record, &arriving).await?
        } else {
            self.reservations.take(watched, facts.record, &arriving).await?
        };
        Ok(match hold {
            Hold::Free => None,
            Hold::Installed(first) => Some(rules::already_installed(facts, &first, &arriving)),
            Hold::Pending(first) => Some(rules::being_installed(facts, &first, &arriving)),
        })
    }
}
