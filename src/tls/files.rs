//! A certificate that someone else keeps in files.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{Pair, Serving, pem};

/// Polled by path, as inotify misses the symlink swap by which a kubelet updates a mounted Secret.
const POLL: Duration = Duration::from_secs(2);

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
    pub async fn poll(self, serving: Arc<Serving>) {
        let mut last_fault = String::new();
        loop {
            tokio::time::sleep(POLL).await;
            let fault = self.load().map(|pair| serving.replace(pair)).err().map(|error| format!("{error:#}"));
            if let Some(cause) = fault.as_ref().filter(|fault| **fault != last_fault) {
                tracing::warn!(cause, "keeping the last good certificate");
            }
            last_fault = fault.unwrap_or_default();
        }
    }

    pub fn load(&self) -> Result<Pair> {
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
