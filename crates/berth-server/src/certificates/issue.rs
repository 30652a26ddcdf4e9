//! Certificates in exactly the form that Kueue makes, so that either manager can go on with the other's.

use std::sync::Arc;
use std::time::Duration;

use berth_runtime::BoxError;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_RSA_SHA256,
};
use rsa::RsaPrivateKey;
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey, LineEnding};
use rsa::pkcs8::EncodePrivateKey;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{PrivatePkcs8KeyDer, UnixTime};

use crate::tls::{crypto, key_pair};

const AUTHORITY_NAME: &str = "kueue-ca";
const DAY: Duration = Duration::from_hours(24);
/// A certificate is replaced once it would not last this long.
const LOOKAHEAD: Duration = DAY.saturating_mul(90);

/// The files are PEM. The keys are RSA in PKCS#1, the only form in which Kueue reads `ca.key`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Files {
    pub(super) authority: Vec<u8>,
    pub(super) authority_key: Vec<u8>,
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

impl Files {
    pub(super) fn are_valid(&self, host: &str, now: Timestamp) -> bool {
        self.verify(host, since_epoch(now) + LOOKAHEAD).is_ok()
    }

    fn verify(&self, host: &str, at: Duration) -> Result<(), BoxError> {
        let (authority, served) =
            (key_pair(&self.authority, &self.authority_key)?, key_pair(&self.certificate, &self.key)?);
        let authority = authority.end_entity_cert()?;
        // A trust anchor's own dates are not part of the check below.
        if x509_parser::parse_x509_certificate(authority)?.1.validity().not_after.timestamp()
            < at.as_secs().try_into()?
        {
            return Err("the authority expires".into());
        }
        let mut roots = rustls::RootCertStore::empty();
        roots.add(authority.clone())?;
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::new(crypto())).build()?;
        verifier.verify_server_cert(
            served.end_entity_cert()?,
            &[],
            &host.try_into()?,
            &[],
            UnixTime::since_unix_epoch(at),
        )?;
        Ok(())
    }

    /// Keeps the authority if it is still good, since the API server trusts it already.
    pub(super) fn reissued(self, host: &str, now: Timestamp) -> Result<Self, BoxError> {
        let key = new_key()?;
        match self.with_certificate(host, &key, now) {
            Ok(files) if files.are_valid(host, now) => Ok(files),
            _ => new_authority(now)?.with_certificate(host, &key, now),
        }
    }

    fn with_certificate(self, host: &str, key: &RsaPrivateKey, now: Timestamp) -> Result<Self, BoxError> {
        let authority_key = signer(&RsaPrivateKey::from_pkcs1_pem(str::from_utf8(&self.authority_key)?)?)?;
        let issuer = Issuer::from_ca_cert_pem(str::from_utf8(&self.authority)?, authority_key)?;
        let mut params = parameters(host, now, DAY * 365)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(Self {
            certificate: params.signed_by(&signer(key)?, &issuer)?.pem().into(),
            key: to_pem(key)?,
            ..self
        })
    }
}

fn new_authority(now: Timestamp) -> Result<Files, BoxError> {
    let (key, mut params) = (new_key()?, parameters(AUTHORITY_NAME, now, DAY * 3650)?);
    params.distinguished_name.push(DnType::OrganizationName, "kueue");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(Files {
        authority: params.self_signed(&signer(&key)?)?.pem().into(),
        authority_key: to_pem(&key)?,
        ..Files::default()
    })
}

fn parameters(name: &str, now: Timestamp, lifetime: Duration) -> Result<CertificateParams, rcgen::Error> {
    let (mut params, now) =
        (CertificateParams::new([name.to_owned()])?, rcgen::date_time_ymd(1970, 1, 1) + since_epoch(now));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    // The API server's clock may be behind ours.
    (params.not_before, params.not_after) = (now - Duration::from_hours(1), now + lifetime);
    Ok(params)
}

/// ring cannot make RSA keys. It does all the signing.
pub(super) fn new_key() -> rsa::Result<RsaPrivateKey> {
    RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048)
}

pub(super) fn signer(key: &RsaPrivateKey) -> Result<KeyPair, BoxError> {
    Ok(KeyPair::from_pkcs8_der_and_sign_algo(
        &PrivatePkcs8KeyDer::from(key.to_pkcs8_der()?.as_bytes()),
        &PKCS_RSA_SHA256,
    )?)
}

fn to_pem(key: &RsaPrivateKey) -> Result<Vec<u8>, BoxError> {
    Ok(key.to_pkcs1_pem(LineEnding::LF)?.as_bytes().to_vec())
}

fn since_epoch(time: Timestamp) -> Duration {
    time.as_duration().unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "kueue-webhook-service.kueue-system.svc";

    #[test]
    fn certificates_are_renewed_before_they_expire_and_the_authority_only_when_it_must_be() {
        let after = |days| Timestamp::from_second(1_800_000_000).unwrap() + DAY * days;
        let first =
            Files { authority: b"garbage".into(), ..Files::default() }.reissued(HOST, after(0)).unwrap();
        assert!(first.authority_key.starts_with(b"-----BEGIN RSA PRIVATE KEY-----"));
        assert!(first.are_valid(HOST, after(270)) && !first.are_valid(HOST, after(280)));
        assert!(!first.are_valid("other.kueue-system.svc", after(0)));
        assert!(!Files { key: first.authority_key.clone(), ..first.clone() }.are_valid(HOST, after(0)));

        let second = first.clone().reissued(HOST, after(280)).unwrap();
        assert!(second.are_valid(HOST, after(280)) && second.authority == first.authority);
        let third = second.reissued(HOST, after(3600)).unwrap();
        assert!(third.are_valid(HOST, after(3600)) && third.authority != first.authority);
    }
}
