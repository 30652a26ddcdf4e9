//! As many HTTP/2 connections as the open requests need. kube's own stack takes one for each request.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::Outgoing;
use super::proxy::{self, Connector};
use crate::client::{BoxError, ResponseBody};

/// kube-apiserver allows 100, the least that RFC 9113 recommends. It still counts streams that were just cancelled.
const STREAMS_PER_CONNECTION: usize = 50;

/// It keeps one HTTP/2 connection, and opens it again when it breaks.
type Http = hyper_util::client::legacy::Client<HttpsConnector<Connector>, Full<Bytes>>;

/// How to open a connection to one server.
pub(super) struct Endpoint {
    connector: Connector,
    tls: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Endpoint {
    pub(super) fn new(config: &Config) -> Result<Self, BoxError> {
        let tls = config.rustls_client_config()?;
        let connector = proxy::connector(&config.cluster_url, config.proxy_url.as_ref(), &tls)?;
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose()?;
        Ok(Self { connector, tls, server_name })
    }

    fn open(&self, certificate: Option<&Arc<CertifiedKey>>) -> Http {
        let mut tls = self.tls.clone();
        if let Some(certificate) = certificate {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(Arc::clone(certificate)));
            // A resumed TLS session would keep the identity of the certificate that began it.
            tls.resumption = Resumption::default();
        }
        let mut tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = &self.server_name {
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(Duration::from_secs(15))
            .http2_keep_alive_timeout(Duration::from_secs(15))
            // Watches that wait for the store must not use up the window that replies to writes need.
            .http2_initial_stream_window_size(1 << 20)
            .http2_initial_connection_window_size(1 << 30)
            .build(tls.enable_all_versions().wrap_connector(self.connector.clone()))
    }
}

pub(super) struct Pool {
    endpoint: Arc<Endpoint>,
    connections: Mutex<Connections>,
}

#[derive(Default)]
struct Connections {
    certificate: Option<Arc<CertifiedKey>>,
    /// Each open request holds a reference to its connection, and so is counted.
    all: Vec<Arc<Http>>,
}

impl Pool {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, connections: Mutex::default() }
    }

    pub(super) async fn send(
        &self,
        request: Outgoing,
        certificate: Option<&Arc<CertifiedKey>>,
    ) -> Result<Response<ResponseBody>, BoxError> {
        let connection = self.with_room(certificate);
        let response = connection.request(request).await?;
        let counted = move |error| {
            let _until_the_body_is_dropped = &connection;
            BoxError::from(error)
        };
        Ok(response.map(|body| body.map_err(counted).boxed_unsync()))
    }

    fn with_room(&self, certificate: Option<&Arc<CertifiedKey>>) -> Arc<Http> {
        let mut connections = self.connections.lock().unwrap_or_else(PoisonError::into_inner);
        // The server checks a connection's certificate at each request, so a renewed one needs new connections.
        if connections.certificate.as_ref().map(|it| &it.cert) != certificate.map(|it| &it.cert) {
            *connections = Connections { certificate: certificate.cloned(), all: Vec::new() };
        }
        let found =
            connections.all.iter().find(|it| Arc::strong_count(it) <= STREAMS_PER_CONNECTION).cloned();
        found.unwrap_or_else(|| {
            let opened = Arc::new(self.endpoint.open(certificate));
            connections.all.push(Arc::clone(&opened));
            opened
        })
    }
}
