//! Gathers the facts that a request needs, as fresh as it needs them, and asks the rules.

use std::sync::Arc;

use super::Settings;
use crate::{
    admission::review::Review,
    cluster::{Api, ApiError, SharedReads},
    object::{Meta, ObjectRef},
    policy::{
        Exemptions, Profile, Record, Request, Verdict,
        rules::{self, Facts},
    },
};

pub struct Judge {
    profiles: Arc<[Profile]>,
    exemptions: Exemptions,
    metadata: SharedReads<ObjectRef, Option<Meta>>,
}

pub struct Judgement<'a> {
    /// `None` if the request is exempt or concerns no profile.
    pub profile: Option<&'a Profile>,
    pub verdict: Verdict,
}

#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the webhook's timeout is nearly over")]
    Deadline,
}

impl Judge {
    pub fn new(settings: &Settings, api: &Api) -> Self {
        let api = api.clone();
        let metadata = SharedReads::new(move |object: ObjectRef| {
            let api = api.clone();
            async move { api.metadata(&object).await }
        });
        Self { profiles: Arc::clone(&settings.profiles), exemptions: settings.exemptions.clone(), metadata }
    }

    pub async fn judge(&self, review: &Review) -> Result<Judgement<'_>, Undecided> {
        let mut judgement = Judgement { profile: None, verdict: Verdict::ALLOW };
        let Some(request) = review.request.as_ref().filter(|request| !self.exemptions.cover(&request.user))
        else {
            return Ok(judgement);
        };
        for profile in self.profiles.iter().filter(|profile| rules::concerns(profile, request)) {
            let record = self.record(profile, request).await?;
            let verdict = rules::decide(Facts { profile, record: &record, existing: &[] }, request);
            judgement = Judgement { profile: Some(profile), verdict };
            if judgement.verdict.denial().is_some() {
                break;
            }
        }
        Ok(judgement)
    }

    async fn record(&self, profile: &Profile, request: &Request) -> Result<Record, ApiError> {
        Ok(match request.stored_crd() {
            Some(crd) => Record::read(profile, Some(crd)),
            None => Record::read(profile, Option::as_ref(&*self.metadata.get(profile.crd_ref()).await?)),
        })
    }
}
