//! Why a call to the API server failed.

use std::{error::Error, fmt::Display, io, iter, time::Duration};

use kube::core::{Status, response::StatusCause};
use rustls::CertificateError;

/// A failed call. It can be cloned, as many requests may be waiting for the same read.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    /// The verb and the object.
    action: String,
    pub cause: Cause,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Cause {
    #[error("{message} (HTTP {code} {reason})")]
    Refused { code: u16, reason: String, message: String, causes: Vec<StatusCause> },
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("unexpected data: {0}")]
    Malformed(String),
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self.cause {
            Cause::Refused { code, .. } => Some(code),
            _ => None,
        }
    }

    /// True if the API server says that the object is missing. A proxy's 404 page has no such reason, and does not
    /// count.
    pub fn is_not_found(&self) -> bool {
        matches!(&self.cause, Cause::Refused { reason, .. } if reason == "NotFound")
    }

    pub fn is_forbidden(&self) -> bool {
        self.status() == Some(403)
    }

    /// True if someone else wrote the object first.
    pub fn is_conflict(&self) -> bool {
        self.status() == Some(409)
    }

    /// True if trying again in a moment will not help.
    pub fn is_lasting(&self) -> bool {
        matches!(self.status(), Some(401 | 403 | 404))
    }
}

impl Cause {
    pub fn during(self, verb: &str, object: impl Display) -> ApiError {
        ApiError { action: format!("{verb} {object}"), cause: self }
    }

    /// Reports the innermost cause, as the outer ones say only "client error (Connect)".
    pub(super) fn transport(error: &(dyn Error + 'static)) -> Self {
        let root = || causes(error).last().map(ToString::to_string).unwrap_or_default();
        Self::Transport(known_limit(error).map_or_else(root, str::to_owned))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |cause| match cause.downcast_ref::<io::Error>() {
        // An I/O error's `source` skips the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => (*cause).source(),
    })
}

/// Advice for an error that kubectl would not have had, because Go's libraries accept more than ours.
pub(super) fn known_limit(error: &(dyn Error + 'static)) -> Option<&'static str> {
    causes(error).find_map(|cause| {
        if let Some(kube::client::AuthError::Oidc(_)) = cause.downcast_ref() {
            return Some(
                "the OIDC token has expired and cannot be renewed; run any kubectl command to renew it, \
                 or put the issuer's CA in SSL_CERT_FILE",
            );
        }
        let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = cause.downcast_ref()? else { return None };
        match other.0.downcast_ref()? {
            webpki::Error::UnsupportedCertVersion => Some(
                "a certificate is X.509 v1, which rustls refuses; issue it again with an extension, \
                 or point a kubeconfig at `kubectl proxy`",
            ),
            webpki::Error::CaUsedAsEndEntity => Some(
                "the server's certificate is its own CA, which rustls refuses; give it one that a CA has signed, \
                 or point a kubeconfig at `kubectl proxy`",
            ),
            _ => None,
        }
    })
}

impl From<Status> for Cause {
    /// Cuts the text short. It is kept and logged, and a tenant's API server could send any amount.
    fn from(Status { code, mut reason, mut message, details, .. }: Status) -> Self {
        let mut causes: Vec<_> = details.into_iter().flat_map(|details| details.causes).take(32).collect();
        let of_causes =
            causes.iter_mut().flat_map(|each| [&mut each.reason, &mut each.message, &mut each.field]);
        for text in of_causes.chain([&mut reason, &mut message]) {
            text.truncate(text.floor_char_boundary(4096));
            text.shrink_to_fit();
        }
        Self::Refused { code, reason, message, causes }
    }
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            error => Self::transport(&error),
        }
    }
}

impl From<kube::core::request::Error> for Cause {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<serde_json::Error> for Cause {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(crate::text::clipped(&error.to_string()).into_owned())
    }
}
