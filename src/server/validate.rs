//! `POST /validate`: body, review, verdict, answer.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::HttpBody,
    extract::{self, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::{
    Clusters, Service,
    body::{Budget, ORDINARY},
    connection::Activity,
};
use crate::{
    admission::{probe, response, review},
    engine::Engine,
    fleet::{self, Caller, Tenant},
    policy::{Mode, Verdict},
    registration::PATH,
    text::printable,
};

struct Handler {
    service: Arc<Service>,
    budget: Budget,
}

/// What is to answer a review.
enum Judge<'a> {
    Engine(&'a Engine),
    /// It is allowed, so that a leftover registration blocks no one.
    Nobody {
        warning: Option<String>,
    },
}

pub fn routes(service: Arc<Service>) -> Router {
    let route = match service.clusters {
        Clusters::One(_) => PATH.to_owned(),
        Clusters::Fleet(_) => format!("{PATH}/{{*tenant}}"),
    };
    Router::new()
        .route(&route, post(validate))
        .with_state(Arc::new(Handler { service, budget: Budget::default() }))
}

async fn validate(State(handler): State<Arc<Handler>>, request: extract::Request) -> Response {
    let began = Instant::now();
    let fleet = match &handler.service.clusters {
        Clusters::One(engine) => return handler.answer(Judge::Engine(engine), request, began).await,
        Clusters::Fleet(fleet) => fleet,
    };
    match fleet.caller(&request.uri().path()[PATH.len() + 1..]) {
        Caller::Tenant(tenant) => {
            Box::pin(handler.answer_tenant(&tenant, request, began).instrument(tenant.span.clone())).await
        }
        Caller::Departed => Box::pin(handler.answer(Judge::Nobody { warning: None }, request, began)).await,
        Caller::TooEarly(cause) => undecided(&cause),
        Caller::Unknown => StatusCode::NOT_FOUND.into_response(),
    }
}

impl Handler {
    async fn answer_tenant(&self, tenant: &Tenant, request: extract::Request, began: Instant) -> Response {
        let deadline = began + time_to_decide(request.uri().query()) / 2;
        let is_large = request.body().size_hint().exact().is_none_or(|length| length > ORDINARY as u64);
        let Ok(Some(_turn)) = timeout_at(deadline, tenant.rate_limiter.turn(is_large)).await else {
            // Not logged: it is a flood.
            self.service
                .host
                .counters
                .bad_requests
                .get_or_create(&[("status", StatusCode::TOO_MANY_REQUESTS.as_u16())])
                .inc();
            return (StatusCode::TOO_MANY_REQUESTS, "too many reviews from this cluster\n").into_response();
        };
        if let Some(engine) = tenant.await_engine(deadline).await {
            return self.answer(Judge::Engine(&engine), request, began).await;
        }
        // Not its cause, which is the provider's business.
        let warning = match tenant.report().state {
            fleet::State::Starting if tenant.status.borrow().attempts == 0 => {
                return undecided("the guard is still connecting to this cluster");
            }
            fleet::State::Off => None,
            _ => Some("admitted unjudged: node-readiness-guard cannot reach this cluster".to_owned()),
        };
        self.answer(Judge::Nobody { warning }, request, began).await
    }

    async fn answer(&self, judge: Judge<'_>, request: extract::Request, began: Instant) -> Response {
        let (service, (parts, body)) = (&*self.service, request.into_parts());
        let review = match self.budget.read(body).await.map(|body| review::parse(&body.bytes)) {
            Ok(Ok(review)) => review,
            Ok(Err(error)) => return reject(service, StatusCode::BAD_REQUEST, &error),
            Err(error) => return reject(service, error.status(), &error),
        };

        if review.is_reachability_probe {
            let answer = Verdict::warn([probe::ANSWER.to_owned()]);
            return reply(service, response::encode(&review, None, &answer, &[], Mode::Warn));
        }
        let _busy = parts.extensions.get::<Arc<Activity>>().map(|activity| activity.busy());
        let encoded = match judge {
            Judge::Engine(engine) => {
                engine.review(&review, began + time_to_decide(parts.uri.query())).await.map(|judged| {
                    response::encode(
                        &review,
                        judged.profile_name(),
                        &judged.verdict,
                        &judged.findings,
                        engine.mode(),
                    )
                })
            }
            Judge::Nobody { warning } => {
                Ok(response::encode(&review, None, &Verdict::warn(warning), &[], Mode::Warn))
            }
        };
        service.host.counters.duration.observe(began.elapsed().as_secs_f64());
        encoded.map_or_else(|cause| undecided(&cause.to_string()), |encoded| reply(service, encoded))
    }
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
