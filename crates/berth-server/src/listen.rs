//! Accepts connections, and hands each request to a [`Responder`] with its body read.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that the API server waits for any webhook.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Among a request's extensions: the chain whose key the client has proved to hold. Nobody has vouched for it.
#[derive(Clone)]
pub(crate) struct ShownCertificates(pub(crate) Arc<[CertificateDer<'static>]>);

pub trait Responder: Send + Sync + 'static {
    /// In bytes.
    fn largest_body(&self, _path: &str) -> usize {
        0
    }

    fn respond(&self, request: Request<Bytes>) -> impl Future<Output = Response<Bytes>> + Send;
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn text(status: StatusCode, body: impl Into<String>) -> Response<Bytes> {
    reply(status, "text/plain; charset=utf-8", body.into())
}

/// Binds `host:port`. With no host that is every interface, of both families where there are two.
pub(crate) async fn bind(address: &str) -> std::io::Result<TcpListener> {
    match address.strip_prefix(':').filter(|port| !port.contains(':')) {
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
        },
        None => TcpListener::bind(address).await,
    }
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, responder: Arc<impl Responder>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(greet(socket, tls.clone(), Arc::clone(&responder)))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>, responder: Arc<impl Responder>) {
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return converse(socket, None, responder).await };
    match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
        Ok(Ok(stream)) => {
            let shown = stream.get_ref().1.peer_certificates().map(|chain| ShownCertificates(chain.into()));
            converse(stream, shown, responder).await
        }
        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake timed out"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    shown: Option<ShownCertificates>,
    responder: Arc<impl Responder>,
) {
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        if let Some(shown) = &shown {
            request.extensions_mut().insert(shown.clone());
        }
        let responder = Arc::clone(&responder);
        async move { Ok::<_, Infallible>(answer(request, &*responder).await.map(Full::new)) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(120));
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection ended badly");
    }
}

async fn answer(request: Request<Incoming>, responder: &impl Responder) -> Response<Bytes> {
    let (head, body) = request.into_parts();
    let limit = responder.largest_body(head.uri.path());
    match timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => responder.respond(Request::from_parts(head, body.to_bytes())).await,
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            text(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than the limit of {limit} bytes"))
        }
        Ok(Err(error)) => text(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}")),
        Err(_) => text(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
    }
}
