//! A certificate chain with the key that belongs to it.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::pem::{self, Certificate, Validity};

#[derive(Debug, Clone)]
pub struct Pair {
    pub certified: Arc<CertifiedKey>,
    pub validity: Validity,
}

impl Pair {
    /// Fails if the key is unreadable, or does not belong to the chain.
    pub fn new(chain: Vec<Certificate>, key_pem: &[u8]) -> Result<Self> {
        let validity = pem::validity(chain.first().context("no certificate")?)?;
        let key = PrivateKeyDer::from_pem_slice(key_pem)
            .map_err(|_| anyhow!("holds no whole, unencrypted private key in PKCS#8, PKCS#1 or SEC1 PEM"))?;
        let key = any_supported_type(&key).map_err(|_| {
            anyhow!("unsupported key; use RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
        })?;
        let certified = CertifiedKey::new(chain, key);
        certified.keys_match().context("the key does not match the certificate")?;
        Ok(Self { certified: Arc::new(certified), validity })
    }

    pub fn chain(&self) -> &[Certificate] {
        &self.certified.cert
    }
}
