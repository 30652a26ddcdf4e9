//! Callers that show a certificate: the API server on a user's behalf, or a user directly.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::resource::{Key, Resource};
use berth_runtime::{Client, follow_object};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::Value;
use tokio::sync::watch;

use super::User;
use crate::tls::crypto;

const CONFIG_MAP: Resource = Resource::of("v1", "ConfigMap", "configmaps");
const EVERY_USER: &str = "system:authenticated";

/// The authorities that the API server publishes. Until it has, no certificate is trusted.
#[derive(Clone, Default)]
pub(crate) struct ClientCertificates(watch::Sender<Option<Arc<Trust>>>);

#[derive(Default)]
struct Trust {
    users: Option<Authority>,
    proxies: Option<Authority>,
    /// An empty list allows every name.
    proxy_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

struct Authority {
    roots: Vec<CertificateDer<'static>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientCertificates {
    pub(crate) async fn follow(self, client: Client) {
        let key = Key::new("kube-system", "extension-apiserver-authentication");
        follow_object(client, CONFIG_MAP, &key, |object| self.set(&object.unwrap_or_default()["data"])).await;
    }

    /// `data` is the ConfigMap's `data` field.
    pub(crate) fn set(&self, data: &Value) {
        let list = |key: &str| match data[key].as_str().unwrap_or_default() {
            "" => Some(Vec::new()),
            text => serde_json::from_str::<Option<Vec<String>>>(text).ok().map(Option::unwrap_or_default),
        };
        let proxy_names = list("requestheader-allowed-names");
        self.0.send_replace(Some(Arc::new(Trust {
            users: Authority::read(&data["client-ca-file"]),
            // A list of names that cannot be read must not pass for the empty one.
            proxies: Authority::read(&data["requestheader-client-ca-file"]).filter(|_| proxy_names.is_some()),
            proxy_names: proxy_names.unwrap_or_default(),
            username_headers: list("requestheader-username-headers").unwrap_or_default(),
            uid_headers: list("requestheader-uid-headers").unwrap_or_default(),
            group_headers: list("requestheader-group-headers").unwrap_or_default(),
            extra_prefixes: list("requestheader-extra-headers-prefix").unwrap_or_default(),
        })));
    }

    pub(crate) async fn loaded(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// `chain` comes from the caller, who has proved that it holds the key of the first certificate.
    pub(crate) fn identify(&self, chain: &[CertificateDer], headers: &HeaderMap) -> Option<User> {
        let trust = self.0.borrow().clone()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().and_then(|name| name.as_str().ok()).unwrap_or_default();
        let vouched_by = |authority: &Option<Authority>| {
            certificate.validity().is_valid() && authority.as_ref().is_some_and(|it| it.verifies(chain))
        };
        let may_proxy = trust.proxy_names.is_empty() || trust.proxy_names.iter().any(|it| it == name);
        let forwarded = trust.forwarded_user(headers).filter(|_| may_proxy && vouched_by(&trust.proxies));
        let mut user = forwarded.or_else(|| {
            let groups =
                subject.iter_organization().filter_map(|group| Some(group.as_str().ok()?.to_owned()));
            let user = User { username: name.to_owned(), groups: groups.collect(), ..User::default() };
            (!name.is_empty() && vouched_by(&trust.users)).then_some(user)
        })?;
        let is_placed = |group: &String| group == EVERY_USER || group == "system:unauthenticated";
        if user.username != "system:anonymous" && !user.groups.iter().any(is_placed) {
            user.groups.push(EVERY_USER.to_owned());
        }
        Some(user)
    }
}

impl Trust {
    fn forwarded_user(&self, headers: &HeaderMap) -> Option<User> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            let all = names.iter().flat_map(|name| headers.get_all(name.as_str()));
            all.filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for prefix in self.extra_prefixes.iter().map(|prefix| prefix.to_ascii_lowercase()) {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix) {
                    extra
                        .entry(percent_decode_str(key).decode_utf8_lossy().into())
                        .or_default()
                        .push(text(value));
                }
            }
        }
        Some(User {
            username: values(&self.username_headers).into_iter().next()?,
            uid: values(&self.uid_headers).into_iter().next().unwrap_or_default(),
            groups: values(&self.group_headers),
            extra,
        })
    }
}

impl Authority {
    fn read(pem: &Value) -> Option<Self> {
        let roots: Vec<_> = CertificateDer::pem_slice_iter(pem.as_str()?.as_bytes()).flatten().collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let verifier = WebPkiClientVerifier::builder_with_provider(store.into(), Arc::new(crypto())).build();
        let verifier =
            verifier.inspect_err(|error| tracing::warn!(%error, "cannot read a client CA")).ok()?;
        Some(Self { roots, verifier })
    }

    fn verifies(&self, chain: &[CertificateDer]) -> bool {
        // Kubernetes also accepts a trusted certificate as its own client, which webpki does not.
        chain.split_first().is_some_and(|(own, issuers)| {
            self.roots.iter().any(|root| root == own)
                || self.verifier.verify_client_cert(own, issuers, UnixTime::now()).is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use serde_json::json;

    use super::*;

    type Issuer = CertifiedIssuer<'static, KeyPair>;

    fn named(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "staff");
        params
    }

    fn authority(name: &str) -> Issuer {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn issue(params: CertificateParams, issuer: &Issuer) -> CertificateDer<'static> {
        params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap().into()
    }

    /// Returns the identity of a caller whose headers claim that it acts for `ada`.
    fn caller(
        allowed_names: &str,
        shown: impl FnOnce(&Issuer, &Issuer) -> CertificateDer<'static>,
    ) -> Option<User> {
        let (proxies, users, trust) =
            (authority("proxies"), authority("users"), ClientCertificates::default());
        trust.set(&json!({
            "client-ca-file": users.pem(),
            "requestheader-client-ca-file": proxies.pem(),
            "requestheader-allowed-names": allowed_names,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
            "requestheader-group-headers": r#"["X-Remote-Group"]"#,
            "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        }));
        let request = http::Request::get("/")
            .header("X-Remote-User", "ada")
            .header("X-Remote-Group", "lab")
            .header("X-Remote-Group", "admins")
            .header("X-Remote-Extra-example.com%2Fscope", "read");
        trust.identify(&[shown(&proxies, &users)], request.headers_ref().unwrap())
    }

    const FRONT: &str = r#"["front"]"#;

    #[test]
    fn the_front_proxy_speaks_for_the_user_in_its_headers() {
        let user = caller(FRONT, |proxies, _| issue(named("front"), proxies)).unwrap();
        assert_eq!(user.username, "ada");
        assert_eq!(user.groups, ["lab", "admins", EVERY_USER]);
        assert_eq!(user.extra["example.com/scope"], ["read"]);
        assert_eq!(caller("[]", |proxies, _| proxies.der().clone()), Some(user));
    }

    #[test]
    fn a_user_with_a_certificate_speaks_only_for_themselves() {
        let user = caller(FRONT, |_, users| issue(named("front"), users)).unwrap();
        assert_eq!((&*user.username, user.groups), ("front", vec!["staff".into(), EVERY_USER.into()]));
    }

    #[test]
    fn another_name_another_issuer_and_an_expired_certificate_count_for_nothing() {
        assert_eq!(caller(FRONT, |proxies, _| issue(named("other"), proxies)), None);
        assert_eq!(caller("not a list", |proxies, _| issue(named("front"), proxies)), None);
        assert_eq!(caller(FRONT, |_, _| issue(named("front"), &authority("proxies"))), None);
        assert_eq!(caller(FRONT, |_, _| CertificateDer::from(b"garbage".to_vec())), None);
        let mut expired = named("front");
        expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
        assert_eq!(caller(FRONT, |proxies, _| issue(expired, proxies)), None);
    }
}
