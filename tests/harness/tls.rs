//! Raw TLS: a client for what an HTTP library would not send or would slow down, and small servers.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    CipherSuite, ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;
use tokio::{
    io,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use super::Cluster;

/// It prefers the cipher that Go does, and so the API server and OPA.
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|each| each.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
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

/// Serves with the cluster's certificate.
pub fn acceptor(cluster: &Cluster, protocols: &[&str]) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_file(cluster.file("tls.crt")).unwrap()];
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_file(cluster.file("tls.key")).unwrap();
    let mut config = config.with_no_client_auth().with_single_cert(chain, key).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    TlsAcceptor::from(Arc::new(config))
}

/// Answers each request from its own URL and the request's body, until the runtime is dropped.
pub fn serve_json(
    cluster: &Cluster,
    answer: impl Fn(&str, Value) -> Value + Copy + Send + 'static,
) -> (Runtime, String) {
    let (runtime, tls) = (Runtime::new().unwrap(), acceptor(cluster, &[]));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let own = url.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let own = own.clone();
        async move {
            let body =
                serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap_or_default();
            Response::builder()
                .header("content-type", "application/json")
                .body(answer(&own, body).to_string())
        }
    });
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = tls.accept(stream).await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        }
    });
    (runtime, url)
}
