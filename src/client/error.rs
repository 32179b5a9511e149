//! Why a call to the API server failed.

use std::{error::Error, iter, time::Duration};

use kube::core::Status;

/// Cloneable, as one failed read may be the answer for many requests.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {code} {reason})")]
    Refused { code: u16, reason: String, message: String },
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("unexpected data: {0}")]
    Malformed(String),
}

impl ApiError {
    /// Goes by the reason: a 404 page from a proxy says nothing about the object.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == "NotFound")
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { code: 403, .. })
    }

    /// Someone else wrote first.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. })
    }
}

impl From<Status> for ApiError {
    fn from(Status { code, reason, message, .. }: Status) -> Self {
        Self::Refused { code, reason, message }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return (*status).into();
        }
        // The outer layers say only "ServiceError: client error (Connect)".
        let root = iter::successors(Some(&error as &dyn Error), |cause| (*cause).source()).last();
        Self::Transport(root.map(ToString::to_string).unwrap_or_default())
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}
