//! The handler of `POST /validate`. It finds the engine, reads the review, has it judged, and answers.

use std::{ops::Range, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{self, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::{sync::Semaphore, time::Instant};
use tracing::Instrument;

use super::{
    Clusters, Guard,
    body::Budget,
    connection::Activity,
    reply::{reject, reply, undecided},
    tenant::OVERFLOW_CONNECTIONS,
};
use crate::{
    cluster::Engine,
    config::Mode,
    fleet::Caller,
    rules::Verdict,
    webhook::{
        probe,
        registration::PATH,
        response,
        review::{self, Review},
    },
};

pub struct Handler {
    pub service: Arc<Guard>,
    budget: Budget,
    pub overflow: Arc<Semaphore>,
}

pub fn routes(service: Arc<Guard>) -> Router {
    let mut routes = Router::new().route(&format!("{PATH}/{{*rest}}"), post(validate));
    if matches!(service.clusters, Clusters::One(_)) {
        routes = routes.route(PATH, post(validate));
    }
    routes.with_state(Arc::new(Handler {
        service,
        budget: Budget::default(),
        overflow: Arc::new(Semaphore::new(OVERFLOW_CONNECTIONS)),
    }))
}

async fn validate(State(handler): State<Arc<Handler>>, request: extract::Request) -> Response {
    let began = Instant::now();
    let (parts, body) = request.into_parts();
    let rest_of_path = parts.uri.path().get(PATH.len() + 1..).unwrap_or_default();
    let engine = match &handler.service.clusters {
        Clusters::One(engine) => Some(engine),
        // A fleet's futures are large. Unboxed, they would be part of this one, and be copied for every review.
        Clusters::Fleet(fleet) => match Box::pin(fleet.caller(rest_of_path)).await {
            Ok(Caller::Tenant(tenant, subject)) => {
                let answer = handler.answer_tenant((fleet, &tenant, subject), (&parts, body), began);
                return Box::pin(answer.instrument(tenant.span.clone())).await;
            }
            Ok(Caller::Departed) => None,
            Ok(Caller::Unknown) => return StatusCode::NOT_FOUND.into_response(),
            Err(cause) => return handler.cannot_tell(&cause),
        },
    };
    match handler.read(body).await {
        Ok(mut review) => {
            if let Some(engine) = engine {
                review.dry_run |= !engine.accepts_token(rest_of_path).await;
            }
            handler.answer(engine, &review, &parts, began..began + time_to_decide(parts.uri.query())).await
        }
        Err(rejection) => *rejection,
    }
}

impl Handler {
    pub fn cannot_tell(&self, cause: &dyn std::error::Error) -> Response {
        self.service.host.counters.undecided.inc();
        undecided(&cause.to_string())
    }

    pub async fn read(&self, body: Body) -> Result<Review, Box<Response>> {
        match self.budget.read(body).await.map(|body| review::parse(&body.bytes)) {
            Ok(Ok(review)) => Ok(review),
            Ok(Err(error)) => Err(reject(&self.service, StatusCode::BAD_REQUEST, &error).into()),
            Err(error) => Err(reject(&self.service, error.status(), &error).into()),
        }
    }

    /// Has the review judged. With no engine it is allowed, so that a registration left in a departed tenant blocks
    /// no one.
    pub async fn answer(
        &self,
        engine: Option<&Engine>,
        review: &Review,
        parts: &Parts,
        time: Range<Instant>,
    ) -> Response {
        let service = &*self.service;
        if review.is_reachability_probe {
            let answer = Verdict::warn([probe::ANSWER.to_owned()]);
            return reply(service, response::encode(review, None, &answer, &[], Mode::Warn));
        }
        let _busy = parts.extensions.get::<Arc<Activity>>().map(|activity| activity.busy());
        let encoded = match engine {
            Some(engine) => engine.review(review, time.end).await.map(|judged| {
                response::encode(
                    review,
                    judged.profile_name(),
                    &judged.verdict,
                    &judged.findings,
                    engine.mode(),
                )
            }),
            None => Ok(response::encode(review, None, &Verdict::ALLOW, &[], Mode::Warn)),
        };
        service.host.counters.duration.observe(time.start.elapsed().as_secs_f64());
        encoded.map_or_else(|cause| undecided(&cause.to_string()), |encoded| reply(service, encoded))
    }
}

/// The time that a verdict may take. The API server sends its own as `timeout=10s`, and a fifth of that is left for
/// the answer.
pub fn time_to_decide(query: Option<&str>) -> Duration {
    let seconds = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| pair.strip_prefix("timeout=")?.strip_suffix('s')?.parse::<u64>().ok());
    Duration::from_secs(seconds.unwrap_or(10).clamp(1, 30)) * 4 / 5
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_lies_inside_the_webhooks_timeout() {
        let millis = |query| time_to_decide(query).as_millis();
        assert_eq!(millis(Some("a=b&timeout=2s")), 1600);
        assert_eq!(millis(Some("timeout=18446744073709551615s")), 24_000);
        assert_eq!([millis(None), millis(Some("timeout=soon"))], [8000; 2]);
    }
}
