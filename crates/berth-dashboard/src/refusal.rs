//! Why a request gets no view.

use berth_server::Denial;
use http::StatusCode;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) code: StatusCode,
    /// The message is meant for people.
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn bad(parameter: &str, cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{parameter}: {cause}"))
    }

    pub(crate) fn no_such(kind: &str, name: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("There is no {kind} {name}. It may have been deleted."))
    }

    pub(crate) fn loading() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Reading the cluster…")
    }

    pub(crate) fn broken(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("The dashboard has failed: {cause}"))
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Unknown => Self::new(denial.status(), "The cluster does not know this token."),
            // The caller could not be checked, and should try again.
            Denial::Unidentified | Denial::Unchecked(_) => {
                Self::new(StatusCode::BAD_GATEWAY, "The API server could not be asked about your rights.")
            }
            Denial::Forbidden(_) | Denial::Busy => Self::new(denial.status(), denial.to_string()),
        }
    }
}
