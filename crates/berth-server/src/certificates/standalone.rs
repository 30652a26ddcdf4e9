//! The certificates of the metrics and visibility servers, which by default no client verifies.

use std::path::Path;

use berth_api::config::{Settings, Tls};
use berth_runtime::BoxError;
use rcgen::{CertificateParams, KeyPair};
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;

use super::follow_files;
use super::issue::{new_key, signer};
use crate::tls::{Identity, key_pair};

/// Uses the certificate in `folder` if something else has put one there, and otherwise a self-signed one.
pub(crate) fn standalone(
    settings: &Settings,
    folder: &str,
    tasks: &mut JoinSet<()>,
) -> Result<Identity, String> {
    let (identity, folder) = (Identity::default(), Path::new(folder));
    if !settings.internal_cert_management.enable {
        if folder.join("tls.crt").exists() {
            tasks.spawn(follow_files(folder, identity.clone())?);
            return Ok(identity);
        }
        tracing::warn!(folder = %folder.display(), "no tls.crt there; serving a self-signed certificate");
    }
    identity
        .replace(self_signed(&settings.tls).map_err(|error| format!("cannot sign a certificate: {error}"))?);
    Ok(identity)
}

fn self_signed(tls: &Tls) -> Result<CertifiedKey, BoxError> {
    // An RSA key takes far longer to make.
    let suites = &tls.cipher_suites;
    let allows_ecdsa = suites.is_empty() || suites.iter().any(|suite| suite.contains("ECDSA"));
    let key = if allows_ecdsa { KeyPair::generate()? } else { signer(&new_key()?)? };
    let certificate =
        CertificateParams::new(["localhost", "127.0.0.1"].map(String::from))?.self_signed(&key)?;
    Ok(key_pair(certificate.pem().as_bytes(), key.serialize_pem().as_bytes())?)
}

#[cfg(test)]
mod tests {
    use rustls::SignatureAlgorithm;

    use super::*;

    #[test]
    fn the_key_is_one_that_the_allowed_suites_can_use() {
        let algorithm = |suites: &[&str]| {
            let cipher_suites = suites.iter().map(|suite| (*suite).into()).collect();
            self_signed(&Tls { cipher_suites, ..Tls::default() }).unwrap().key.algorithm()
        };
        assert_eq!(algorithm(&[]), SignatureAlgorithm::ECDSA);
        assert_eq!(algorithm(&["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"]), SignatureAlgorithm::RSA);
    }
}
