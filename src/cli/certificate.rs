//! `serve`'s flags for TLS.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio_rustls::TlsAcceptor;

use super::options;
use crate::{
    engine::Host,
    object::{Kind, ObjectRef},
    registration::DEFAULT_NAME,
    tasks::Tasks,
    tls::{self, Serving, files::Files, managed::Managed, pem},
};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct Certificate {
    /// PEM certificate chain, reloaded when it changes. Without it the guard manages its own
    #[arg(long, value_name = "FILE", env = "NRG_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key: PKCS#8, PKCS#1 or SEC1
    #[arg(long, value_name = "FILE", env = "NRG_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept only clients with a certificate from this CA
    #[arg(long, value_name = "FILE", env = "NRG_CLIENT_CA")]
    client_ca: Option<PathBuf>,
    /// Self-managed: the Secret in --namespace that the replicas share
    #[arg(long, value_name = "NAME", env = "NRG_TLS_SECRET", default_value = "node-readiness-guard-tls", value_parser = options::object_name)]
    tls_secret: String,
    /// Self-managed: the registration whose CA bundle to keep up to date
    #[arg(long, value_name = "NAME", env = "NRG_REGISTRATION", default_value = DEFAULT_NAME, value_parser = options::object_name)]
    registration: String,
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

impl Certificate {
    /// Reads every file now, so that a bad one stops the start.
    pub fn acceptor(&self, serving: &Arc<Serving>) -> Result<TlsAcceptor> {
        if let Some(files) = self.files() {
            serving.replace(files.load()?);
        }
        let clients =
            self.client_ca.as_ref().map(|path| pem::read_certificates("--client-ca", path)).transpose()?;
        Arc::clone(serving).acceptor(clients)
    }

    fn files(&self) -> Option<Files> {
        Some(Files { certificate: self.tls_cert.clone()?, key: self.tls_key.clone()? })
    }

    pub fn keep_fresh(
        self,
        Host { api, namespace, clock, .. }: &Host,
        serving: Arc<Serving>,
        tasks: &mut Tasks,
    ) {
        if let Some(files) = self.files() {
            return tasks.spawn("certificate files", files.poll(serving));
        }
        // The chart gives its Service the registration's name, and may create the registration last.
        let service = tls::host(&format!("{}.{namespace}.svc", self.registration));
        let managed = Managed {
            api: api.clone(),
            secret: ObjectRef { kind: Kind::Secret, namespace: namespace.clone(), name: self.tls_secret },
            names: self.tls_name.into_iter().chain(service).collect(),
            registration: self.registration,
            lifetime: self.tls_lifetime,
            clock: *clock,
            serving,
        };
        managed.start(tasks);
    }
}
