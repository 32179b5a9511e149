//! A certificate that someone else keeps in files.
//!
//! The kubelet updates each replica's files at another time. So where the guard writes `caBundle`, a change of CA
//! takes three steps: the new CA is offered beside the old one, the new pair is served once the registrations have
//! that CA, and the old CA is dropped an hour later.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};

use super::{
    Laggards, Pair, ServedPair, Trust,
    pem::{self, Certificate},
};
use crate::runtime::{self, Action, Outcome, Reconciler};

/// Polled by path, as inotify misses the symlink swap by which a kubelet updates a mounted Secret.
const POLL: Duration = Duration::from_secs(2);
/// Every API server gets this long to load a new `caBundle` from its watch.
const SETTLE: Duration = Duration::from_secs(5);
/// An earlier CA is offered for this long after this replica has stopped serving under it.
const OVERLAP: Duration = Duration::from_hours(1);

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// `None` unless the guard writes `caBundle`.
    pub authority: Option<AuthorityFile>,
}

/// The CA's file, and what is offered from it.
pub struct AuthorityFile {
    path: PathBuf,
    trust: watch::Sender<Trust>,
    laggards: Laggards,
    /// Each CA that is offered, and when it was last in the file or behind the pair in use.
    offered: Vec<(Certificate, Instant)>,
    /// When a CA was last added, or a registration last lacked one.
    unpublished_at: Instant,
}

pub struct FilesReconciler(pub Files, pub Arc<ServedPair>);

impl Reconciler for FilesReconciler {
    async fn reconcile(&mut self, _: &mut runtime::Context) -> Outcome {
        self.0.reload(&self.1).context("keeping the last good certificate")?;
        Ok(Action::Requeue(POLL))
    }
}

impl Files {
    /// Serves the pair in the files if it is good, and the API server would accept it.
    pub fn reload(&mut self, serving: &ServedPair) -> Result<()> {
        let pair = self.read_pair()?;
        let now = Timestamp::now();
        let expiry = Timestamp::from_second(pair.validity.not_after)?;
        ensure!(expiry > now, "--tls-cert {}: expired at {expiry}", self.certificate.display());

        let next_poll = (now + 2 * POLL).as_second();
        let working = serving
            .current()
            .filter(|it| it.validity.covers(now.as_second()) && it.validity.covers(next_poll));
        let start = Timestamp::from_second(pair.validity.not_before)?;
        ensure!(
            start <= now || working.is_none(),
            "--tls-cert {}: not valid before {start}",
            self.certificate.display()
        );
        if let Some(authority) = &mut self.authority {
            authority.offer(&pair, working.as_deref(), &self.certificate)?;
            if working.is_some_and(|old| !authority.is_trusted_in_place_of(&pair, &old)) {
                return Ok(());
            }
        }
        serving.replace(pair);
        Ok(())
    }

    fn read_pair(&self) -> Result<Pair> {
        let chain = pem::read_certificates("--tls-cert", &self.certificate)?;
        let read_key = || Pair::new(chain, &fs::read(&self.key)?);
        read_key().with_context(|| format!("--tls-key {}", self.key.display()))
    }
}

impl AuthorityFile {
    pub fn new(path: PathBuf, trust: watch::Sender<Trust>, laggards: Laggards) -> Self {
        Self { path, trust, laggards, offered: Vec::new(), unpublished_at: Instant::now() }
    }

    fn offer(&mut self, new: &Pair, old: Option<&Pair>, certificate_file: &Path) -> Result<()> {
        let authorities = pem::read_certificates("--ca-file", &self.path)?;
        let now = Instant::now();
        let signs_the_old =
            |authority: &Certificate| old.is_some_and(|old| pem::has_issued(authority, old.chain()));
        // A pair that was not under these CAs to begin with is served behind a proxy, and has nothing to lose.
        ensure!(
            authorities.iter().any(|each| pem::has_issued(each, new.chain()))
                || !self.offered.iter().any(|(each, _)| signs_the_old(each)),
            "--tls-cert {}: not signed by a CA in --ca-file {}",
            certificate_file.display(),
            self.path.display()
        );

        let is_offered = |authority| self.offered.iter().any(|(each, _)| each == authority);
        if !authorities.iter().all(is_offered) || !self.laggards.is_empty() {
            self.unpublished_at = now;
        }
        let mut earlier = std::mem::take(&mut self.offered);
        for (authority, last_needed) in &mut earlier {
            if signs_the_old(authority) {
                *last_needed = now;
            }
        }
        earlier.retain(|(each, last_needed)| !authorities.contains(each) && last_needed.elapsed() < OVERLAP);
        self.offered = authorities.into_iter().map(|each| (each, now)).chain(earlier).collect();
        Trust::offer(&self.trust, self.offered.iter().map(|(each, _)| each.clone()).collect());
        Ok(())
    }

    /// True if the API servers that accept `old` would accept `new` too.
    fn is_trusted_in_place_of(&self, new: &Pair, old: &Pair) -> bool {
        let issuers_of_old = || self.offered.iter().filter(|(each, _)| pem::has_issued(each, old.chain()));
        issuers_of_old().next().is_none()
            || issuers_of_old().any(|(each, _)| pem::has_issued(each, new.chain()))
            || self.unpublished_at.elapsed() >= SETTLE
    }
}
