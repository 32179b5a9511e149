//! Accepts connections up to a limit. At the limit an idle one makes way, so that slow clients cannot lock others
//! out.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use tokio::{
    net::TcpListener,
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::connection::{self, Activity, Phase};

/// How long to wait for open connections at shutdown. The API server gives up on a review after this long.
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Listener(TcpListener);

struct Open {
    task: JoinHandle<()>,
    activity: Arc<Activity>,
}

impl Listener {
    pub async fn bind(flag: &str, address: &str) -> anyhow::Result<Self> {
        // Accept `:PORT` for all addresses, as Go programs do.
        let bound = match address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
            Some(port) => {
                TcpListener::bind([([0; 16], port).into(), SocketAddr::from(([0; 4], port))].as_slice()).await
            }
            None => TcpListener::bind(address).await,
        };
        bound.map(Self).with_context(|| format!("{flag} {address}: cannot listen"))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub(super) async fn serve(
        self,
        routes: Router,
        tls: Option<TlsAcceptor>,
        limit: impl Fn() -> usize,
        phase: watch::Receiver<Phase>,
    ) {
        let mut open = Vec::new();
        let accept = async {
            loop {
                match self.0.accept().await {
                    Ok((stream, _)) => {
                        make_room(&mut open, limit()).await;
                        let activity = Arc::new(Activity::new());
                        let served = connection::serve(
                            stream,
                            tls.clone(),
                            routes.clone(),
                            Arc::clone(&activity),
                            phase.clone(),
                        );
                        open.push(Open { task: tokio::spawn(served), activity });
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(10 * RETRY_PAUSE).await;
                    }
                }
            }
        };
        tokio::select! {
            () = connection::draining(phase.clone()) => {}
            () = accept => {}
        }
        drop(self);
        let drained = futures_util::future::join_all(open.into_iter().map(|each| each.task));
        if timeout(DRAIN_DEADLINE, drained).await.is_err() {
            tracing::warn!("gave up on connections that did not finish");
        }
    }
}

async fn make_room(open: &mut Vec<Open>, limit: usize) {
    loop {
        open.retain(|each| !each.task.is_finished());
        let counted = || open.iter().enumerate().filter(|(_, each)| !each.activity.is_in_overflow());
        if open.len() < limit || counted().count() < limit {
            return;
        }
        let candidates = counted().filter_map(|(at, each)| Some((each.activity.eviction_rank()?, at)));
        match candidates.min() {
            Some((_, at)) => open.swap_remove(at).task.abort(),
            None => sleep(RETRY_PAUSE).await,
        }
    }
}
