//! A raw TLS client, for what an HTTP library would not send or would slow down.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{io, net::TcpStream};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::Cluster;

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

#[derive(Clone)]
pub struct Dialer(TlsConnector);

impl Dialer {
    pub fn new(cluster: &Cluster) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(cluster.file("ca.crt")).unwrap()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Self(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
    }

    pub async fn connect(&self, port: u16) -> io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        self.0.connect("127.0.0.1".try_into().unwrap(), stream).await
    }
}

pub fn post_header(path: &str, length: usize) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nHost: guard\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )
}
