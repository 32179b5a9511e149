//! A certificate that someone else keeps in files.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::{Pair, Serving, Trust, pem};

/// Polled by path, as inotify misses the symlink swap by which a kubelet updates a mounted Secret.
pub const POLL: Duration = Duration::from_secs(2);

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The CA's file, and where its certificates go.
    pub authority: Option<(PathBuf, watch::Sender<Trust>)>,
}

impl Files {
    pub fn reload(&self, serving: &Serving) -> Result<()> {
        let (pair, now) = (self.load()?, jiff::Timestamp::now());
        let start = jiff::Timestamp::from_second(pair.validity.not_before)?;
        let works = serving.current().is_some_and(|present| present.validity.covers(now.as_second()));
        ensure!(
            start <= now || !works,
            "--tls-cert {}: not valid before {start}",
            self.certificate.display()
        );
        serving.replace(pair);
        Ok(())
    }

    pub fn load(&self) -> Result<Pair> {
        if let Some((path, trust)) = &self.authority {
            Trust::offer(trust, pem::read_certificates("--ca-file", path)?);
        }
        let chain = pem::read_certificates("--tls-cert", &self.certificate)?;
        let read_key = || Pair::new(chain, &fs::read(&self.key)?);
        let pair = read_key().with_context(|| format!("--tls-key {}", self.key.display()))?;
        let expiry = jiff::Timestamp::from_second(pair.validity.not_after)?;
        ensure!(
            expiry > jiff::Timestamp::now(),
            "--tls-cert {}: expired at {expiry}",
            self.certificate.display()
        );
        Ok(pair)
    }
}
