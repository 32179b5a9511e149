//! A certificate that someone else keeps in files.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Pair, pem};

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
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
