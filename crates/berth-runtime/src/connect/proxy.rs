//! The TCP stream to an API server, direct or through the proxy that kubectl would take.

use std::net::IpAddr;
use std::time::Duration;

use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::client::BoxError;

/// Stands where a library wants a proxy's URL and nothing is sent to it.
pub(super) const PLACEHOLDER: &str = "http://proxy.invalid";

pub(super) type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// `named` is the kubeconfig's `proxy-url`. `tls` is for a proxy that is itself behind TLS.
pub(super) fn connector(
    server: &Uri,
    named: Option<&Uri>,
    tls: &ClientConfig,
) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    let Some(proxy) = choose(server, named, |name| std::env::var(name).ok())? else {
        return Ok(Connector::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let address = proxy.uri().clone();
    let blame =
        move |error: BoxError| format!("proxy {address}: {}", crate::client::with_causes(&*error)).into();
    if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok(Connector::new(
            socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from).map_err(blame),
        ));
    }
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.wrap_connector(tcp));
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Ok(Connector::new(tunnel.map_err(BoxError::from).map_err(blame)))
}

/// As in Go, a proxy from the environment is not for this machine, and `NO_PROXY` does not bind the kubeconfig's.
fn choose(
    server: &Uri,
    named: Option<&Uri>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, String> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .filter_map(|name| environment(name))
            .find(|it| !it.is_empty())
    };
    let is_secure = server.scheme_str() == Some("https");
    let name = if is_secure { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (origin, url) = match (named, variable(name)) {
        (Some(url), _) => ("proxy-url", url.to_string()),
        (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (name, url),
        (None, _) => return Ok(None),
    };
    let proxy = Matcher::builder().all(url).build().intercept(server);
    let is_known =
        |it: &Intercept| matches!(it.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    // The URL may hold a password, so it is not quoted.
    proxy.filter(is_known).map(Some).ok_or_else(|| format!("{origin} is no http, https or socks5 URL"))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = format!(
        ":{}",
        server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 })
    );
    // The matcher knows no ports.
    let entries: Vec<_> =
        no_proxy.split(',').map(str::trim).map(|it| it.strip_suffix(&port).unwrap_or(it)).collect();
    let matcher = Matcher::builder().all(PLACEHOLDER).no(entries.join(",").replace("*.", ".")).build();
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    is_local || entries.contains(&"*") || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(
        server: &'static str,
        named: Option<&'static str>,
        no_proxy: &str,
    ) -> Result<Option<String>, String> {
        let environment = |name: &str| match name {
            "https_proxy" => Some("me:hush@gate.example:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        let proxy = choose(&Uri::from_static(server), named.map(Uri::from_static).as_ref(), environment)?;
        Ok(proxy.map(|it| it.uri().to_string()))
    }

    #[test]
    fn the_environments_proxy_has_gos_exceptions() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.lab.example:6443", "", true),
            ("https://api.lab.example:6443", "other.example, .lab.example,", false),
            ("https://api.lab.example:6443", "*.lab.example", false),
            ("https://api.lab.example:6443", "api.lab.example:6443", false),
            ("https://api.lab.example:6443", "api.lab.example:443", true),
            ("https://192.0.2.1", "192.0.2.0/24", false),
            ("https://192.0.2.1", "*", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost", "", false),
            ("http://api.lab.example", "", false),
        ] {
            let expected = is_proxied.then(|| "http://gate.example:3128/".to_owned());
            assert_eq!(chosen(server, None, no_proxy), Ok(expected), "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_kubeconfigs_proxy_has_none() {
        let own = "socks5://own.example:1080/";
        assert_eq!(chosen("https://127.0.0.1", Some(own), "*"), Ok(Some(own.to_owned())));
        let refusal = "proxy-url is no http, https or socks5 URL".to_owned();
        assert_eq!(chosen("https://127.0.0.1", Some("ftp://me:hush@own.example"), ""), Err(refusal));
    }
}
