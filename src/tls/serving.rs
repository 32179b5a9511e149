//! Holds the certificate and key that new connections get. They can be replaced while the server runs.

use std::sync::Arc;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use rustls::{
    RootCertStore, ServerConfig,
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use super::{Pair, pem::Certificate};

#[derive(Debug, Default)]
pub struct ServedPair(ArcSwapOption<Pair>);

impl ServedPair {
    pub fn current(&self) -> Option<Arc<Pair>> {
        self.0.load_full()
    }

    pub fn replace(&self, pair: Pair) {
        if self.current().is_none_or(|current| current.chain() != pair.chain()) {
            let expires = jiff::Timestamp::from_second(pair.validity.not_after).unwrap_or_default();
            tracing::info!(%expires, "serving a new certificate");
            self.0.store(Some(Arc::new(pair)));
        }
    }

    pub fn acceptor(self: Arc<Self>, client_authorities: Option<Vec<Certificate>>) -> Result<TlsAcceptor> {
        let provider = Arc::new(super::provider());
        let clients = match client_authorities {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                authorities.into_iter().try_for_each(|each| roots.add(each)).context("--client-ca")?;
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider)).build()?
            }
        };
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = builder.with_client_cert_verifier(clients).with_cert_resolver(self);
        // The API server speaks HTTP/2 to localhost only, and HTTP/1.1 to everything else.
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

impl ResolvesServerCert for ServedPair {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().map(|pair| Arc::clone(&pair.certified))
    }
}
