//! Gathers the facts that a request needs, as fresh as it needs them, and asks the rules.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::{
    admission::review::Review,
    client::ApiError,
    engine::{FreshReads, ProfileCache, Reservations, Snapshot},
    policy::{
        Exemptions, Mode, Record, Request, Subject, Verdict,
        reservation::Hold,
        rules::{self, Facts},
    },
};

pub struct Judge {
    pub mode: Mode,
    pub exemptions: Exemptions,
    pub cache: Vec<Arc<ProfileCache>>,
    pub live: Arc<FreshReads>,
    pub reservations: Reservations,
}

pub struct Judgement<'a> {
    /// The profile that decided. `None` if the request is exempt or concerns no profile.
    pub cache: Option<&'a ProfileCache>,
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
        self.cache.map(|cache| cache.profile.name.as_str())
    }
}

impl Judge {
    pub async fn judge(&self, review: &Review) -> Result<Judgement<'_>, Undecided> {
        let Some(request) = review.request.as_ref().filter(|request| !self.exemptions.cover(&request.user))
        else {
            return Ok(Judgement { cache: None, verdict: Verdict::ALLOW });
        };
        let (mut allowed, mut all_warnings) = (Vec::new(), Vec::new());
        for cache in self.cache.iter().filter(|each| rules::concerns(&each.profile, request)) {
            match self.decide(cache, request).await? {
                (Verdict::Allow { warnings }, known) => {
                    all_warnings.extend(warnings);
                    allowed.push((&**cache, known));
                }
                (verdict, _) => return Ok(Judgement { cache: Some(cache), verdict }),
            }
        }
        // Last, so that a request which any profile refuses reserves nothing.
        for (cache, known) in &allowed {
            if let Some(verdict) =
                self.race(cache, known.facts(&cache.profile), request, review.dry_run).await?
            {
                return Ok(Judgement { cache: Some(cache), verdict });
            }
        }
        let cache = allowed.first().map(|(cache, _)| *cache);
        Ok(Judgement { cache, verdict: Verdict::Allow { warnings: all_warnings } })
    }

    async fn decide(&self, cache: &ProfileCache, request: &Request) -> Result<(Verdict, Snapshot), ApiError> {
        let profile = &cache.profile;
        let mut known = cache.snapshot();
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
            known = self.confirmed(cache, known.record).await?;
        }
        Ok((rules::decide(known.facts(profile), request), known))
    }

    /// The index lags, so every installation that can sway the verdict is read again. Foreign ones cannot.
    async fn confirmed(&self, cache: &ProfileCache, record: Record) -> Result<Snapshot, ApiError> {
        cache.workloads_current().await;
        let Snapshot { existing, leaders, .. } = cache.snapshot();
        let (mut existing, doubtful): (Vec<_>, Vec<_>) =
            existing.into_iter().partition(|each| record.is_foreign(&each.installation));
        let reads = doubtful.iter().map(|each| self.live.controller(&cache.profile, &each.workload));
        existing.extend(try_join_all(reads).await?.into_iter().flatten());
        Ok(Snapshot { record, existing, leaders })
    }

    /// The denial, if another new installation got there first.
    async fn race(
        &self,
        cache: &ProfileCache,
        facts: Facts<'_>,
        request: &Request,
        dry_run: bool,
    ) -> Result<Option<Verdict>, ApiError> {
        let Some(arriving) = rules::new_installation(facts, request).filter(|_| self.mode == Mode::Deny)
        else {
            return Ok(None);
        };
        let hold = if dry_run || !arriving.makes_installation_exist() {
            self.reservations.peek(cache, facts.record, &arriving).await?
        } else {
            self.reservations.take(cache, facts.record, &arriving).await?
        };
        Ok(match hold {
            Hold::Free => None,
            Hold::Installed(first) => Some(rules::already_installed(facts, &first, &arriving)),
            Hold::Pending(first) => Some(rules::being_installed(facts, &first, &arriving)),
        })
    }
}
