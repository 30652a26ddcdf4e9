//! Authenticates callers: by a one-time link on loopback, and by a Kubernetes token in a cluster.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use berth_runtime::Client;
use berth_server::{Access, CacheTtls, bearer_token};
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Request, StatusCode};
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use tokio::sync::watch;

use crate::refusal::Refusal;
use crate::rights::Caller;

const REUSE: Duration = Duration::from_secs(10);
const MAX_SESSIONS: usize = 64;

pub(crate) enum Authenticator {
    ByLink(LoginLinks),
    Reviewed(Box<Access>),
}

/// One-time login URLs, each for one browser.
pub struct Links {
    address: SocketAddr,
    tokens: watch::Receiver<String>,
}

pub(crate) struct LoginLinks {
    /// The credentials reach only this namespace.
    tenant: Option<berth_api::SmolStr>,
    /// The token that has not been used yet.
    token: watch::Sender<String>,
    /// The sessions are hashed, so that the time of a comparison reveals nothing.
    sessions: Mutex<VecDeque<Vec<u8>>>,
}

impl Links {
    /// Returns the first link at once, and each further one when the last has been used.
    pub async fn next(&mut self) -> String {
        if self.tokens.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        // A fragment reaches no log and no Referer.
        format!("http://{}/#token={}", self.address, *self.tokens.borrow_and_update())
    }
}

impl LoginLinks {
    pub(crate) fn new(
        address: SocketAddr,
        tenant: Option<berth_api::SmolStr>,
    ) -> std::io::Result<(Self, Links)> {
        let (token, mut tokens) = watch::channel(secret()?);
        tokens.mark_changed();
        Ok((Self { tenant, token, sessions: Mutex::default() }, Links { address, tokens }))
    }

    fn sessions(&self) -> MutexGuard<'_, VecDeque<Vec<u8>>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Exchanges the link's token for a session token. That is not a cookie, which every other port of the host would
    /// get too.
    pub(crate) fn redeem(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        let mut sessions = self.sessions();
        if bearer_token(headers).map(hash) != Some(hash(&self.token.borrow())) {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "This link has been used already."));
        }
        let session = secret().map_err(Refusal::broken)?;
        self.token.send_replace(secret().map_err(Refusal::broken)?);
        sessions.truncate(MAX_SESSIONS - 1);
        sessions.push_front(hash(&session));
        Ok(session)
    }
}

impl Authenticator {
    pub(crate) fn tenant(&self) -> Option<&berth_api::SmolStr> {
        if let Self::ByLink(login_links) = self { login_links.tenant.as_ref() } else { None }
    }

    pub(crate) fn reviewing(client: &Client) -> Self {
        let ttls = CacheTtls { identity: REUSE, allowed: REUSE, denied: REUSE };
        Self::Reviewed(Box::new(Access::new(client, ttls)))
    }

    /// Returns what a caller without credentials should be asked for.
    pub(crate) fn credential(&self) -> &'static str {
        match self {
            Self::ByLink(_) => "link",
            Self::Reviewed(_) => "token",
        }
    }

    /// Refuses requests from other sites' pages, including a site whose name has been pointed at this machine.
    pub(crate) fn check_origin<T>(&self, request: &Request<T>) -> Result<(), Refusal> {
        let header = |name: &str| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let forbidden = |message| Err(Refusal::new(StatusCode::FORBIDDEN, message));
        let is_foreign = header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
        if is_foreign && request.uri().path().starts_with("/api/") {
            return forbidden("Sec-Fetch-Site: only the dashboard's own pages may ask");
        }
        // Behind an Ingress the host name is not known.
        let Self::ByLink(_) = self else { return Ok(()) };
        let host =
            header(HOST.as_str()).or(request.uri().authority().map(Authority::as_str)).unwrap_or_default();
        let is_loopback = |it: Authority| matches!(it.host(), "127.0.0.1" | "localhost" | "[::1]");
        if host.contains('@') || !host.parse().is_ok_and(is_loopback) {
            return forbidden("Host: must be 127.0.0.1 or localhost");
        }
        match header(ORIGIN.as_str()) {
            Some(origin) if origin.strip_prefix("http://") != Some(host) => {
                forbidden("Origin: only the dashboard's own pages may ask")
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn admit(&self, headers: &HeaderMap) -> Result<Caller<'_>, Refusal> {
        let Some(token) = bearer_token(headers) else {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, ""));
        };
        match self {
            Self::ByLink(login_links) if login_links.sessions().contains(&hash(token)) => {
                Ok(login_links.tenant.as_ref().map_or(Caller::Owner, |it| Caller::Tenant(it)))
            }
            Self::ByLink(_) => Err(Refusal::new(StatusCode::UNAUTHORIZED, "This session has ended.")),
            Self::Reviewed(access) => Ok(Caller::User(access.identify(headers).await?, access)),
        }
    }
}

fn secret() -> std::io::Result<String> {
    let bytes = generate::<[u8; 24]>(&SystemRandom::new());
    Ok(BASE64_URL_SAFE_NO_PAD
        .encode(bytes.map_err(|_| std::io::Error::other("no source of randomness"))?.expose()))
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(headers: &[(&str, &str)]) -> Request<()> {
        let head = headers
            .iter()
            .fold(Request::get("/api/overview"), |head, (name, value)| head.header(*name, *value));
        head.body(()).unwrap()
    }

    fn bearer(token: &str) -> HeaderMap {
        request(&[("authorization", &format!("Bearer {token}"))]).headers().clone()
    }

    fn login_links() -> (LoginLinks, Links) {
        LoginLinks::new(([127, 0, 0, 1], 7000).into(), None).unwrap()
    }

    #[tokio::test]
    async fn a_link_works_once_and_only_to_get_a_session() {
        let (login_links, mut links) = login_links();
        let link = links.next().await;
        let token = bearer(link.strip_prefix("http://127.0.0.1:7000/#token=").unwrap());
        assert!(login_links.redeem(&bearer("guess")).is_err());
        let session = bearer(&login_links.redeem(&token).unwrap());
        assert!(login_links.redeem(&token).is_err() && login_links.redeem(&session).is_err());

        let (authenticator, next) = (Authenticator::ByLink(login_links), links.next().await);
        assert_ne!(next, link);
        assert!(authenticator.admit(&session).await.is_ok());
        for other in [token, bearer(next.split_once('=').unwrap().1), HeaderMap::new()] {
            assert!(authenticator.admit(&other).await.is_err());
        }
    }

    #[test]
    fn only_its_own_pages_on_loopback_get_through() {
        let authenticator = Authenticator::ByLink(login_links().0);
        let passes = |headers: &[(&str, &str)]| authenticator.check_origin(&request(headers)).is_ok();
        assert!(passes(&[("host", "127.0.0.1:7000"), ("origin", "http://127.0.0.1:7000")]));
        assert!(passes(&[("host", "localhost:9000"), ("sec-fetch-site", "same-origin")]));
        for host in ["example.com:7000", "localhost.example.com", "example.com@localhost", ""] {
            assert!(!passes(&[("host", host)]), "{host}");
        }
        for origin in ["http://127.0.0.1:7001", "http://example.com", "null"] {
            assert!(!passes(&[("host", "127.0.0.1:7000"), ("origin", origin)]), "{origin}");
        }
        assert!(!passes(&[("host", "127.0.0.1:7000"), ("sec-fetch-site", "same-site")]));
    }
}
