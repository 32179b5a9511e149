//! `POST /validate`: body, review, verdict, answer.

use std::{ops::Range, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{self, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use super::{
    Clusters, Service,
    body::{Budget, ORDINARY},
    connection::Activity,
};
use crate::{
    cluster::Engine,
    config::Mode,
    fleet::{
        Caller, Fleet, Tenant,
        share::{Lane, metered},
    },
    k8s::object::Kind,
    rules::Verdict,
    text::printable,
    webhook::{
        probe,
        registration::PATH,
        response,
        review::{self, Review},
    },
};

/// Connections of tenants that are past their share. They are kept apart, so that they crowd out no other tenant's.
const OVERFLOW_CONNECTIONS: usize = 1024;
/// When the overflow is full too, a review from such a tenant may keep its connection only this long.
const TIME_WITHOUT_A_PLACE: Duration = Duration::from_millis(200);

struct Handler {
    service: Arc<Service>,
    budget: Budget,
    overflow: Arc<Semaphore>,
}

pub fn routes(service: Arc<Service>) -> Router {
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
    let (began, (parts, body)) = (Instant::now(), request.into_parts());
    let rest_of_path = parts.uri.path().get(PATH.len() + 1..).unwrap_or_default();
    let engine = match &handler.service.clusters {
        Clusters::One(engine) => Some(engine),
        Clusters::Fleet(fleet) => match fleet.caller(rest_of_path).await {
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
    async fn answer_tenant(
        &self,
        (fleet, tenant, subject): (&Fleet, &Tenant, &str),
        (parts, body): (&Parts, Body),
        began: Instant,
    ) -> Response {
        let (within_share, activity) = (tenant.share.connection(), parts.extensions.get::<Arc<Activity>>());
        let has_a_place =
            within_share.is_some() || activity.is_some_and(|it| it.move_to_overflow(&self.overflow));
        let time = if has_a_place { time_to_decide(parts.uri.query()) } else { TIME_WITHOUT_A_PLACE };
        let mut busy = Duration::ZERO;
        let is_large = body.size_hint().exact().is_none_or(|length| length > ORDINARY as u64);
        let Ok(Some(room)) = timeout_at(began + time / 2, tenant.share.room_for_body(is_large)).await else {
            // It is not logged, as it is a flood.
            let status = StatusCode::TOO_MANY_REQUESTS;
            self.service.host.counters.bad_requests.get_or_create(&[("status", status.as_u16())]).inc();
            return (status, "too many large reviews from this cluster\n").into_response();
        };
        let review = metered(&mut busy, self.read(body)).await;
        drop(room);
        let (lane, response) = match review {
            Ok(review) => {
                tenant.await_engine(began + time / 3).await;
                let response = match fleet.engine_for(tenant, subject).await {
                    Ok(engine) => {
                        metered(
                            &mut busy,
                            self.answer(engine.as_deref(), &review, parts, began..began + time),
                        )
                        .await
                    }
                    Err(cause) => self.cannot_tell(&cause),
                };
                (lane(&review), response)
            }
            Err(rejection) => (Lane::Others, *rejection),
        };
        let _open = activity.map(|activity| activity.busy());
        tenant.share.pay(lane, busy, (time / 2).saturating_sub(began.elapsed())).await;
        response
    }

    fn cannot_tell(&self, cause: &dyn std::error::Error) -> Response {
        self.service.host.counters.undecided.inc();
        undecided(&cause.to_string())
    }

    async fn read(&self, body: Body) -> Result<Review, Box<Response>> {
        match self.budget.read(body).await.map(|body| review::parse(&body.bytes)) {
            Ok(Ok(review)) => Ok(review),
            Ok(Err(error)) => Err(reject(&self.service, StatusCode::BAD_REQUEST, &error).into()),
            Err(error) => Err(reject(&self.service, error.status(), &error).into()),
        }
    }

    /// With no engine the review is allowed, so that a leftover registration blocks no one.
    async fn answer(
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

fn lane(review: &Review) -> Lane {
    let installs = |kind: Kind| kind == Kind::CustomResourceDefinition || Kind::APPS.contains(&kind);
    let is_installation = review.request.as_ref().is_some_and(|request| installs(request.object.kind));
    if is_installation || review.is_reachability_probe { Lane::Installations } else { Lane::Others }
}

fn reply(service: &Service, encoded: serde_json::Result<Vec<u8>>) -> Response {
    match encoded {
        Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) => reject(service, StatusCode::INTERNAL_SERVER_ERROR, &error),
    }
}

/// An HTTP error leaves the decision to the webhook's failurePolicy. Not 503, whose body the API server
/// hides from the user.
fn undecided(cause: &str) -> Response {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot decide: {}\n", printable(cause))).into_response()
}

fn reject(service: &Service, status: StatusCode, error: &dyn std::error::Error) -> Response {
    let cause = printable(&error.to_string()).into_owned();
    service.host.counters.bad_requests.get_or_create(&[("status", status.as_u16())]).inc();
    tracing::warn!(status = status.as_u16(), cause, "rejected a request");
    (status, cause + "\n").into_response()
}

/// The API server names its deadline as `timeout=10s`. The last fifth is left for the answer's way back.
fn time_to_decide(query: Option<&str>) -> Duration {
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
