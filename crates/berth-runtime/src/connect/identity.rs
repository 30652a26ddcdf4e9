//! A client certificate with its key. No message here quotes the key.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::AuthInfo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use x509_parser::public_key::PublicKey;
use x509_parser::x509::SubjectPublicKeyInfo;

const USABLE: &str = "Berth can use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, and Ed25519";

/// Removes the certificate and the key from `user`.
pub(super) fn take_from(user: &mut AuthInfo) -> Result<Option<Arc<CertifiedKey>>, String> {
    let (inline_certificate, inline_key) = (user.client_certificate_data.take(), user.client_key_data.take());
    let certificate =
        load("client-certificate", inline_certificate.as_deref(), user.client_certificate.take())?;
    let key =
        load("client-key", inline_key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    match (certificate, key) {
        (Some(certificate), Some(key)) => read(&certificate, &key).map(Some),
        (Some(_), None) => Err("there is a client-certificate, but no client-key".to_owned()),
        (None, Some(_)) => Err("there is a client-key, but no client-certificate".to_owned()),
        (None, None) => Ok(None),
    }
}

fn load(field: &str, inline: Option<&str>, path: Option<String>) -> Result<Option<Vec<u8>>, String> {
    let loaded = match (inline.filter(|it| !it.is_empty()), path.filter(|it| !it.is_empty())) {
        (Some(text), _) => STANDARD
            .decode(text.split_ascii_whitespace().collect::<String>())
            .map_err(|_| format!("{field}-data is not base64")),
        (None, Some(path)) => {
            std::fs::read(&path).map_err(|error| format!("{field}: cannot read {path}: {error}"))
        }
        (None, None) => return Ok(None),
    };
    loaded.map(Some)
}

/// Both are PEM. The pair is matched here, because rustls cannot read a certificate of X.509 version 1.
pub(super) fn read(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    const UNREADABLE: &str = "the client certificate is no X.509 certificate in PEM";
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().map_err(|_| UNREADABLE)?;
    let (_, leaf) =
        x509_parser::parse_x509_certificate(chain.first().ok_or(UNREADABLE)?).map_err(|_| UNREADABLE)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| match String::from_utf8_lossy(key) {
        text if text.contains(" ENCRYPTED ") || text.contains(",ENCRYPTED") => {
            "the client key is encrypted; decrypt it with `openssl pkey`"
        }
        _ => "the client key is no private key in PEM",
    })?;
    let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
        format!("the client certificate's key, {}, cannot be used; {USABLE}", kind(leaf.public_key()))
    })?;
    if key.public_key().is_some_and(|own| *own != *leaf.public_key().raw) {
        return Err("the client key does not belong to the client certificate".to_owned());
    }
    Ok(Arc::new(CertifiedKey::new(chain.clone(), key)))
}

fn kind(key: &SubjectPublicKeyInfo) -> String {
    let curve = key.algorithm.parameters.as_ref().and_then(|it| it.as_oid().ok()).map(|it| it.to_id_string());
    match (key.parsed(), curve.as_deref()) {
        (Ok(PublicKey::RSA(key)), _) => format!("RSA of {} bits", key.key_size()),
        (_, Some("1.3.132.0.35")) => "ECDSA on P-521".to_owned(),
        (_, Some(curve)) => format!("ECDSA on the curve {curve}"),
        _ => format!("of the algorithm {}", key.algorithm.algorithm),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("samples/version-1.pem");
    const P_521: &str = include_str!("samples/p-521.pem");

    #[test]
    fn a_certificate_of_version_1_is_taken_and_each_bad_key_is_named() {
        let cause = |chain: &str, key: &str| read(chain.as_bytes(), key.as_bytes()).err().unwrap_or_default();
        assert_eq!(cause(VERSION_1, VERSION_1), "");
        assert!(cause(P_521, P_521).contains("ECDSA on P-521, cannot be used"));
        assert!(cause(P_521, VERSION_1).contains("does not belong"));
        assert!(
            cause(VERSION_1, &VERSION_1.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"))
                .contains("is encrypted")
        );
        assert!(cause(VERSION_1, "hush").contains("no private key"));
        assert!(cause("hush", VERSION_1).contains("no X.509 certificate"));
    }
}
