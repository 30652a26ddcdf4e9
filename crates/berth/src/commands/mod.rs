//! One module for each command.

mod cluster;
mod files;
pub(crate) mod kinds;
pub(crate) mod manager;
pub(crate) mod manifests;
pub(crate) mod plan;
pub(crate) mod sandbox;

use std::io::{ErrorKind, Write};

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> std::io::Result<()> {
    std::io::stdout().lock().write_all(text.as_bytes()).or_else(|error| match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

fn warn(warning: &str) {
    eprintln!("warning: {}", printable(warning));
}

/// Text from objects or files, with nothing left in it that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(
            |character| {
                if character.is_control() { character.escape_default().to_string() } else { character.into() }
            },
        )
        .collect()
}
