//! The sandbox on a loopback port, behind TLS and a generated token.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::header::AUTHORIZATION;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{Digest, SHA256, digest};
use ring::rand::{SystemRandom, generate};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::error::Error;
use crate::{Sandbox, rest, reviews};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 1000;

/// A running listener. Dropping it closes the port and every connection.
pub struct Server {
    address: SocketAddr,
    token: String,
    certificate: String,
    task: JoinHandle<()>,
}

impl Sandbox {
    /// Listens on `127.0.0.1`. Port 0 picks a free one. The key and token are random, whatever the seed.
    pub async fn serve(&self, port: u16) -> io::Result<Server> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let secret = generate::<[u8; 32]>(&SystemRandom::new())
            .map_err(|_| io::Error::other("no source of randomness"))?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(secret.expose());
        let (tls, certificate) = self_signed_tls().map_err(io::Error::other)?;
        let credential = digest(&SHA256, format!("Bearer {token}").as_bytes());
        let address = listener.local_addr()?;
        let task = tokio::spawn(accept(listener, tls, self.clone(), credential));
        Ok(Server { address, token, certificate, task })
    }
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The bearer token that every request needs.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The certificate to trust, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// A kubeconfig for this server. It holds the token, so write it where only its owner can read.
    pub fn kubeconfig(&self) -> String {
        let Self { address, token, .. } = self;
        let authority = BASE64_STANDARD.encode(&self.certificate);
        format!(
            "\
apiVersion: v1
kind: Config
current-context: sandbox
clusters:
- name: sandbox
  cluster:
    server: https://{address}
    certificate-authority-data: {authority}
users:
- name: sandbox
  user:
    token: \"{token}\"
contexts:
- name: sandbox
  context:
    cluster: sandbox
    user: sandbox
"
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
fn self_signed_tls() -> Result<(TlsAcceptor, String), Box<dyn std::error::Error + Send + Sync>> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()])?;
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)?;
    Ok((Arc::new(config).into(), identity.cert.pem()))
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, sandbox: Sandbox, credential: Digest) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, tls.clone(), sandbox.clone(), credential))),
                // Most likely out of file descriptors, until some connection closes.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn converse(
    stream: TcpStream,
    tls: TlsAcceptor,
    sandbox: Sandbox,
    credential: Digest,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        // Comparing digests takes no longer for a nearly right token.
        let offered = request.headers().get(AUTHORIZATION).map(|value| digest(&SHA256, value.as_bytes()));
        let authorized = offered.is_some_and(|offered| offered.as_ref() == credential.as_ref());
        let sandbox = sandbox.clone();
        async move {
            if !authorized {
                return Ok::<_, Infallible>(rest::failure(&Error::new(401, "Unauthorized", "Unauthorized")));
            }
            match reviews::is_review(&request) {
                true => Ok(reviews::answer(request, credential).await),
                false => sandbox.oneshot(request).await,
            }
        }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}
