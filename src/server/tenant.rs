//! Answers a review from a fleet's tenant, within that tenant's share of connections, memory and time.

use super::{
    body::ORDINARY,
    connection::Activity,
    validate::{Handler, time_to_decide},
};
use crate::{
    fleet::{
        Fleet, Tenant,
        share::{Lane, metered},
    },
    k8s::object::Kind,
    webhook::review::Review,
};
use axum::{
    body::{Body, HttpBody},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

/// Connections of tenants that are past their share. They are kept apart, so that they crowd out no other tenant's.
pub const OVERFLOW_CONNECTIONS: usize = 1024;
/// When the overflow is full too, a review from such a tenant may keep its connection only this long.
const TIME_WITHOUT_A_PLACE: Duration = Duration::from_millis(200);

impl Handler {
    pub async fn answer_tenant(
        &self,
        (fleet, tenant, subject): (&Fleet, &Tenant, &str),
        (parts, body): (&Parts, Body),
        began: Instant,
    ) -> Response {
        let within_share = tenant.share.connection();
        let activity = parts.extensions.get::<Arc<Activity>>();
        let has_a_place =
            within_share.is_some() || activity.is_some_and(|it| it.move_to_overflow(&self.overflow));
        let time = if has_a_place { time_to_decide(parts.uri.query()) } else { TIME_WITHOUT_A_PLACE };
        let mut busy = Duration::ZERO;
        let is_large = body.size_hint().exact().is_none_or(|length| length > ORDINARY as u64);
        let Ok(Some(room)) = timeout_at(began + time / 2, tenant.share.room_for_body(is_large)).await else {
            // This is counted but not logged, as it happens only in a flood.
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
}

fn lane(review: &Review) -> Lane {
    let installs = |kind: Kind| kind == Kind::CustomResourceDefinition || Kind::APPS.contains(&kind);
    let is_installation = review.request.as_ref().is_some_and(|request| installs(request.object.kind));
    if is_installation || review.is_reachability_probe { Lane::Installations } else { Lane::Others }
}
