//! TLS settings, and a certificate that can be replaced while serving.

use std::sync::Arc;

use berth_api::config::{Tls, TlsVersion};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme, SupportedCipherSuite};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

/// The serving certificate. It is empty until one is set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity(watch::Sender<Option<Arc<CertifiedKey>>>);

impl Identity {
    pub(crate) fn replace(&self, key: CertifiedKey) {
        self.0.send_replace(Some(Arc::new(key)));
    }

    pub(crate) async fn present(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().clone()
    }
}

#[expect(
    deprecated,
    reason = "ring lacks only post-quantum key exchange, and is the provider that kube uses"
)]
pub(crate) fn crypto() -> CryptoProvider {
    ring::default_provider()
}

/// Fails unless the key belongs to the first certificate.
pub(crate) fn key_pair(certificates: &[u8], key: &[u8]) -> Result<CertifiedKey, String> {
    // The parser's errors quote a line, which may be the whole key.
    let chain = CertificateDer::pem_slice_iter(certificates)
        .collect::<Result<_, _>>()
        .map_err(|_| "certificate: it is not in PEM form")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "key: it is not a private key in PEM form")?;
    CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| error.to_string())
}

/// Whether a server asks its clients for a certificate.
#[derive(Clone, Copy)]
pub(crate) enum Clients {
    Anonymous,
    MayShowCertificates,
}

/// Checks only that a client holds the key of the certificate that it shows. Whether that is trusted is asked
/// for each request, since the authorities change while connections last, and a token may still do.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

/// Offers those of the allowed suites and curves that rustls has.
pub(crate) fn acceptor(
    settings: &Tls,
    identity: &Identity,
    clients: Clients,
) -> Result<TlsAcceptor, rustls::Error> {
    let versions: &[_] = match settings.min_version {
        TlsVersion::Tls12 => &[&rustls::version::TLS13, &rustls::version::TLS12],
        TlsVersion::Tls13 => &[&rustls::version::TLS13],
    };
    let builder =
        ServerConfig::builder_with_provider(Arc::new(provider(settings))).with_protocol_versions(versions)?;
    let builder = match clients {
        Clients::Anonymous => builder.with_no_client_auth(),
        Clients::MayShowCertificates => builder
            .with_client_cert_verifier(Arc::new(ProofOfKey(crypto().signature_verification_algorithms))),
    };
    let mut config = builder.with_cert_resolver(Arc::new(identity.clone()));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn provider(settings: &Tls) -> CryptoProvider {
    let mut provider = crypto();
    if !settings.cipher_suites.is_empty() {
        provider.cipher_suites.retain(|suite| {
            // Go also knows the ChaCha suites by a name without the hash.
            let name = suite.suite().as_str().unwrap_or_default();
            let listed =
                |wanted: &str| name == wanted || (wanted.ends_with("POLY1305") && name.starts_with(wanted));
            matches!(suite, SupportedCipherSuite::Tls13(_))
                || settings.cipher_suites.iter().any(|wanted| listed(wanted))
        });
    }
    if !settings.curve_preferences.is_empty() {
        provider.kx_groups.retain(|group| settings.curve_preferences.contains(&group.name().into()));
    }
    provider
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_suites_and_curves_are_offered() {
        let cipher_suites = vec![
            "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305".into(),
            "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256".into(),
        ];
        let provider = provider(&Tls { cipher_suites, curve_preferences: vec![24], ..Tls::default() });
        let older =
            provider.cipher_suites.iter().filter(|suite| matches!(suite, SupportedCipherSuite::Tls12(_)));
        assert_eq!(older.count(), 2);
        assert_eq!(
            provider.kx_groups.iter().map(|group| group.name()).collect::<Vec<_>>(),
            [rustls::NamedGroup::secp384r1]
        );
    }
}
