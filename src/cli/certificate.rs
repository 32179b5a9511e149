//! The TLS flags of `serve` and `fleet serve`, and starting the certificate's source from them.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::options;
use crate::{
    cluster::Host,
    k8s::{
        client::credentials::Credentials,
        object::{Kind, ObjectRef},
    },
    runtime::{Duty, Runner, Tasks},
    tls::{
        self, Laggards, ServedPair, Trust,
        files::{AuthorityFile, Files, FilesReconciler},
        pem,
        self_managed::CertificateReconciler,
    },
    webhook::registration::{DEFAULT_NAME, Endpoint},
};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsFlags {
    /// PEM certificate chain, reloaded when it changes. Without it the guard manages its own
    #[arg(long, value_name = "FILE", env = "NRG_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key: PKCS#8, PKCS#1 or SEC1
    #[arg(long, value_name = "FILE", env = "NRG_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Its CA, for a registration that the guard manages. Without it, the CA bundle is left to whoever injects it
    #[arg(long, value_name = "FILE", env = "NRG_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Accept only clients with a certificate from this CA
    #[arg(long, value_name = "FILE", env = "NRG_CLIENT_CA")]
    client_ca: Option<PathBuf>,
    /// Self-managed: the Secret in --namespace that the replicas share
    #[arg(long, value_name = "NAME", env = "NRG_TLS_SECRET", default_value = "node-readiness-guard-tls", value_parser = options::object_name)]
    tls_secret: String,
    /// Self-managed: keep that Secret in the Pod's own cluster and namespace, and not in those of --kubeconfig
    #[arg(long, env = "NRG_TLS_SECRET_LOCAL", conflicts_with = "tls_cert")]
    tls_secret_local: bool,
    /// The name of the guard's ValidatingWebhookConfiguration
    #[arg(long, value_name = "NAME", env = "NRG_REGISTRATION", default_value = DEFAULT_NAME, value_parser = options::object_name)]
    pub registration: String,
    /// Self-managed: a host name or address besides those in the registration; repeatable
    #[arg(long, value_name = "HOST", env = "NRG_TLS_NAME", value_delimiter = ',', value_parser = host)]
    tls_name: Vec<String>,
    /// Self-managed: how long a certificate is valid. It is renewed after two thirds of that
    #[arg(long, value_name = "DURATION", env = "NRG_TLS_LIFETIME", default_value = "8760h", value_parser = lifetime)]
    tls_lifetime: Duration,
}

fn host(text: &str) -> Result<String, &'static str> {
    tls::host(text).ok_or("give a DNS name or an IP address, without a port")
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(30)..=Duration::from_hours(87_600);
    Some(options::duration(text)?)
        .filter(|lifetime| allowed.contains(lifetime))
        .ok_or("give between 30s and 87600h")
}

/// Where the serving certificate comes from.
pub struct Source {
    pub serving: Arc<ServedPair>,
    pub trust: watch::Sender<Trust>,
    pub laggards: Laggards,
    files: Option<Files>,
    /// The endpoint that the guard registers, if it keeps its registration.
    endpoint: Option<Endpoint>,
}

impl TlsFlags {
    /// Reads every file now, so that a bad one stops the start.
    pub fn open(&self, endpoint: Option<Endpoint>) -> Result<(Source, TlsAcceptor)> {
        let ca_file = self.ca_file.clone().filter(|_| endpoint.is_some());
        ensure!(
            ca_file.is_none() || self.tls_cert.is_some(),
            "--ca-file goes with --tls-cert; without that the guard makes its own CA"
        );
        let trust =
            watch::Sender::new(if self.tls_cert.is_some() { Trust::Injected } else { Trust::Pending });
        let laggards = Laggards::default();
        let authority = ca_file.map(|path| AuthorityFile::new(path, trust.clone(), laggards.clone()));
        let mut files = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| Files {
            certificate,
            key,
            authority,
        });
        let serving = Arc::new(ServedPair::default());
        if let Some(files) = &mut files {
            files.reload(&serving)?;
        }
        let clients =
            self.client_ca.as_ref().map(|path| pem::read_certificates("--client-ca", path)).transpose()?;
        let acceptor = Arc::clone(&serving).acceptor(clients)?;
        Ok((Source { serving, trust, laggards, files, endpoint }, acceptor))
    }

    pub async fn start_renewing(
        self,
        source: Source,
        Host { api, namespace, clock, conditions, .. }: &Host,
        is_fleet: bool,
        tasks: &mut Tasks,
    ) -> Result<()> {
        let Source { serving, trust, files, endpoint, .. } = source;
        if let Some(files) = files {
            let runner = Runner::reporting(conditions.of(Duty::Certificate, ""));
            tasks.spawn("certificate files", runner.run(FilesReconciler(files, serving)));
            return Ok(());
        }
        let (secret_api, secret_namespace) = if self.tls_secret_local {
            let local = Credentials::new(None, None).connect().await.context("--tls-secret-local")?;
            let namespace = local.default_namespace();
            (local, namespace)
        } else {
            (api.clone(), namespace.clone())
        };
        // The chart gives its Service the registration's name, and may create the registration last.
        let hosts = [format!("{}.{namespace}.svc", self.registration)]
            .into_iter()
            .chain(endpoint.as_ref().and_then(Endpoint::host));
        let reconciler = CertificateReconciler {
            api: api.clone(),
            secret_api,
            secret: ObjectRef { kind: Kind::Secret, namespace: secret_namespace, name: self.tls_secret },
            names: hosts.filter_map(|name| tls::host(&name)).chain(self.tls_name).collect(),
            registration: (!is_fleet)
                .then(|| ObjectRef::cluster_scoped(Kind::ValidatingWebhookConfiguration, &self.registration)),
            keeps_registration: endpoint.is_some(),
            trust,
            published: None,
            lifetime: self.tls_lifetime,
            clock: *clock,
            serving,
        };
        reconciler.start(conditions, tasks);
        Ok(())
    }
}
