//! A certificate that something else issues, such as cert-manager.

use std::path::Path;
use std::time::Duration;

use crate::tls::{Identity, key_pair};

const POLL: Duration = Duration::from_secs(5);

/// Serves `tls.crt` and `tls.key` from `folder`. The future keeps doing so when they are replaced.
pub(crate) fn follow_files(
    folder: &Path,
    identity: Identity,
) -> Result<impl Future<Output = ()> + use<>, String> {
    let (folder, mut served) = (folder.to_owned(), Vec::new());
    let mut reload = move || {
        let read = |name| {
            std::fs::read(folder.join(name))
                .map_err(|error| format!("{}: {error}", folder.join(name).display()))
        };
        let (certificate, key) = (read("tls.crt")?, read("tls.key")?);
        if certificate != served {
            identity.replace(
                key_pair(&certificate, &key).map_err(|error| format!("{}: {error}", folder.display()))?,
            );
            served = certificate;
        }
        Ok::<(), String>(())
    };
    reload()?;
    Ok(async move {
        loop {
            tokio::time::sleep(POLL).await;
            if let Err(error) = reload() {
                tracing::warn!(%error, "cannot reload the certificate; serving the previous one");
            }
        }
    })
}
