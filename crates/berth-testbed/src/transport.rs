//! Carries a request to a sandbox in this process, or to a server over TLS.

use std::sync::Arc;

use berth_sandbox::Sandbox;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub(crate) type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

#[derive(Clone)]
pub(crate) enum Transport {
    InProcess(Sandbox),
    Remote { client: Arc<Client<HttpsConnector<HttpConnector>, Full<Bytes>>>, url: String, token: String },
}

impl Transport {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    pub(crate) fn remote(url: &str, authority_pem: &str, token: &str) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority_pem.as_bytes())?)?;
        let tls =
            rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(tcp);
        let client = Arc::new(Client::builder(TokioExecutor::new()).build(connector));
        Ok(Self::Remote { client, url: url.into(), token: token.into() })
    }

    pub(crate) async fn send(&self, mut request: Request<Bytes>) -> anyhow::Result<Response<Body>> {
        match self {
            Self::InProcess(sandbox) => {
                Ok(sandbox.handle(request).await.map(|body| body.map_err(Into::into).boxed_unsync()))
            }
            Self::Remote { client, url, token } => {
                *request.uri_mut() = format!("{url}{}", request.uri()).parse()?;
                request.headers_mut().insert(http::header::AUTHORIZATION, format!("Bearer {token}").parse()?);
                Ok(client
                    .request(request.map(Full::new))
                    .await?
                    .map(|body| body.map_err(Into::into).boxed_unsync()))
            }
        }
    }
}
