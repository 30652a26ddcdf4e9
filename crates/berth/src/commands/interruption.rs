//! The signals that ask a command to end.

use tokio::signal::unix::{SignalKind, signal};

/// From this call on, SIGINT and SIGTERM end the future instead of the process.
pub(super) fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
