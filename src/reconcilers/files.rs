//! Takes up changes of the kubeconfig and of the certificate files.

use std::sync::Arc;

use anyhow::Context as _;

use crate::{
    client::{
        Api,
        credentials::{self, Credentials},
    },
    reconcile::{Action, Context, Outcome, Reconciler},
    tls::{
        Serving,
        files::{self, Files},
    },
};

pub struct CredentialsReconciler(pub Credentials, pub Api);

impl Reconciler for CredentialsReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        self.0.reload(&self.1).await.context("keeping the last good credentials")?;
        Ok(Action::Requeue(credentials::POLL))
    }
}

pub struct CertificateFilesReconciler(pub Files, pub Arc<Serving>);

impl Reconciler for CertificateFilesReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        self.0.reload(&self.1).context("keeping the last good certificate")?;
        Ok(Action::Requeue(files::POLL))
    }
}
