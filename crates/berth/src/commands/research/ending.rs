//! An error that ends the program with a code of its own.

use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Ended {
    pub(super) message: String,
    pub(super) code: u8,
}

impl Ended {
    pub(crate) fn code(&self) -> ExitCode {
        self.code.into()
    }
}
