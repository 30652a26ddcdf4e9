//! A server and a proxy on loopback, which note what they are asked.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// No resolver knows it, so only a proxy can lead there.
pub(super) const FAR_HOST: &str = "cluster.invalid";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    pub(super) path: String,
    pub(super) token: String,
    pub(super) certificate: Vec<u8>,
}

/// It allows 100 streams on a connection, as kube-apiserver does. It also plays an OpenID issuer.
pub(super) struct Server {
    pub(super) port: u16,
    pub(super) seen: Arc<Mutex<Vec<Seen>>>,
    pub(super) authority: CertifiedIssuer<'static, KeyPair>,
}

impl Server {
    pub(super) async fn start() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, "authority");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default(), authority };
        let (acceptor, port, seen) = (server.acceptor(), server.port, Arc::clone(&server.seen));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(converse(acceptor.accept(socket), port, Arc::clone(&seen)));
            }
        });
        server
    }

    pub(super) fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let (key, names) = (KeyPair::generate().unwrap(), ["127.0.0.1".into(), FAR_HOST.into()]);
        (CertificateParams::new(names).unwrap().signed_by(&key, &self.authority).unwrap(), key)
    }

    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    fn acceptor(&self) -> tokio_rustls::TlsAcceptor {
        let ((certificate, key), mut roots) = (self.issue(), rustls::RootCertStore::empty());
        roots.add(self.authority.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder(roots.into()).allow_unauthenticated().build().unwrap();
        let config = rustls::ServerConfig::builder().with_client_cert_verifier(clients);
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut config = config.with_single_cert(vec![certificate.der().clone()], key).unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        Arc::new(config).into()
    }

    pub(super) fn kubeconfig(&self, host: &str, proxy: Option<&str>, user: Value) -> String {
        let cluster = json!({
            "server": format!("https://{host}:{}", self.port), "proxy-url": proxy,
            "certificate-authority-data": BASE64_STANDARD.encode(self.authority.pem()),
        });
        let contexts = json!([{"name": "a", "context": {"cluster": "a", "user": "a"}}]);
        let (clusters, users) =
            (json!([{"name": "a", "cluster": cluster}]), json!([{"name": "a", "user": user}]));
        json!({"current-context": "a", "contexts": contexts, "clusters": clusters, "users": users})
            .to_string()
    }

    pub(super) fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

/// An id-token that expires at that second.
pub(super) fn id_token(expiry: i64) -> String {
    format!("e30.{}.e30", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

async fn converse(handshake: tokio_rustls::Accept<TcpStream>, port: u16, seen: Arc<Mutex<Vec<Seen>>>) {
    let Ok(stream) = handshake.await else { return };
    let certificate =
        stream.get_ref().1.peer_certificates().map(|chain| chain[0].to_vec()).unwrap_or_default();
    let service = hyper::service::service_fn(move |request: http::Request<_>| {
        let token = request.headers().get("authorization").map_or("", |it| it.to_str().unwrap()).to_owned();
        let path = request.uri().path().to_owned();
        seen.lock().unwrap().push(Seen { path: path.clone(), token, certificate: certificate.clone() });
        async move {
            let (status, body) = match path.as_str() {
                "/hang" => std::future::pending().await,
                "/revoked" => (401, json!({})),
                "/.well-known/openid-configuration" => {
                    (200, json!({"token_endpoint": format!("https://127.0.0.1:{port}/token")}))
                }
                "/token" => (200, json!({"id_token": id_token(i64::from(u32::MAX))})),
                _ => (200, json!({"items": []})),
            };
            let body = Full::new(Bytes::from(body.to_string()));
            Ok::<_, Infallible>(http::Response::builder().status(status).body(body).unwrap())
        }
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    let _ = builder.http2().max_concurrent_streams(100).serve_connection(TokioIo::new(stream), service).await;
}

/// It leads every tunnel to `port`. Returns its own port, and the head of each request.
pub(super) async fn proxy_to(port: u16) -> (u16, Arc<Mutex<Vec<String>>>) {
    let (listener, heads) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let started = (listener.local_addr().unwrap().port(), Arc::clone(&heads));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(client.read_u8().await.unwrap().into());
            }
            heads.lock().unwrap().push(head);
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    started
}
