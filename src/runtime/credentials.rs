//! Reloads the guard's kubeconfig when it changes.

use anyhow::Context as _;

use super::{Action, Context, Outcome, Reconciler};
use crate::k8s::client::{
    Api,
    credentials::{self, Credentials},
};

pub struct CredentialsReconciler(pub Credentials, pub Api);

impl Reconciler for CredentialsReconciler {
    async fn reconcile(&mut self, _: &mut Context) -> Outcome {
        self.0.reload(&self.1).await.context("keeping the last good credentials")?;
        Ok(Action::Requeue(credentials::POLL))
    }
}
