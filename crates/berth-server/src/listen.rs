//! Accepts connections, and hands each request to a [`Responder`] with its body read.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::memory::{Buffer, MemoryBudget};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that the API server waits for any webhook.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this the oldest connection is closed, so that idle ones cannot shut others out.
const MAX_CONNECTIONS: usize = 1024;
/// This limit leaves room for the longest token.
const MAX_HEAD_BYTES: usize = 80 << 10;
const STREAMS_PER_CONNECTION: u32 = 100;

/// A request extension with the chain whose key the client has proved to hold. The chain is not yet verified.
#[derive(Clone)]
pub(crate) struct ShownCertificates(pub(crate) Arc<[CertificateDer<'static>]>);

pub trait Responder: Send + Sync + 'static {
    /// Returns the limit in bytes.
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

/// Binds `host:port`. As in Go, an empty or unspecified host is every interface, of both families where there are two.
pub(crate) async fn bind(address: &str) -> std::io::Result<TcpListener> {
    match port_on_every_interface(address) {
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
        },
        None => TcpListener::bind(address).await,
    }
}

fn port_on_every_interface(address: &str) -> Option<&str> {
    address
        .rsplit_once(':')
        .filter(|(host, _)| matches!(*host, "" | "0.0.0.0" | "[::]"))
        .map(|(_, port)| port)
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, responder: Arc<impl Responder>) {
    let (budget, mut connections) = (MemoryBudget::of_port(), VecDeque::<JoinHandle<()>>::new());
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() >= MAX_CONNECTIONS {
                    connections.pop_front().inspect(JoinHandle::abort);
                }
                let handshaking =
                    handshake(socket, tls.clone(), Arc::clone(&responder), budget.of_connection());
                connections.push_back(tokio::spawn(handshaking));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn handshake(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    responder: Arc<impl Responder>,
    budget: MemoryBudget,
) {
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return serve_connection(socket, None, responder, budget).await };
    match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
        Ok(Ok(stream)) => {
            let shown = stream.get_ref().1.peer_certificates().map(|chain| ShownCertificates(chain.into()));
            serve_connection(stream, shown, responder, budget).await
        }
        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
        Err(_) => tracing::debug!("a TLS handshake timed out"),
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    shown: Option<ShownCertificates>,
    responder: Arc<impl Responder>,
    budget: MemoryBudget,
) {
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        if let Some(shown) = &shown {
            request.extensions_mut().insert(shown.clone());
        }
        let (responder, budget) = (Arc::clone(&responder), budget.clone());
        async move { Ok::<_, Infallible>(answer(request, &*responder, &budget).await.map(Full::new)) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(Duration::from_secs(120))
        .max_buf_size(MAX_HEAD_BYTES);
    builder.http2().max_concurrent_streams(STREAMS_PER_CONNECTION);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection ended badly");
    }
}

async fn answer(
    request: Request<Incoming>,
    responder: &impl Responder,
    budget: &MemoryBudget,
) -> Response<Bytes> {
    let (head, body) = request.into_parts();
    let limit = responder.largest_body(head.uri.path());
    let response = match timeout(READ_TIMEOUT, read(body, limit, budget)).await {
        Ok(Ok(body)) => responder.respond(Request::from_parts(head, body)).await,
        Ok(Err(refusal)) => return *refusal,
        Err(_) => return text(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
    };
    let (head, body) = response.into_parts();
    budget.hold(body).map_or_else(|_| busy(), |body| Response::from_parts(head, body))
}

async fn read(
    mut body: Incoming,
    limit: usize,
    budget: &MemoryBudget,
) -> Result<Bytes, Box<Response<Bytes>>> {
    let mut buffer = Buffer::new();
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|error| text(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        if buffer.as_ref().len() + data.len() > limit {
            let refusal = format!("the body is larger than the limit of {limit} bytes");
            return Err(text(StatusCode::PAYLOAD_TOO_LARGE, refusal).into());
        }
        budget.append(&mut buffer, &data).map_err(|_| busy())?;
    }
    Ok(Bytes::from_owner(buffer))
}

fn busy() -> Response<Bytes> {
    text(StatusCode::SERVICE_UNAVAILABLE, "too many large requests are under way; try again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unspecified_host_of_either_family_stands_for_both() {
        for address in [":8081", "0.0.0.0:8081", "[::]:8081"] {
            assert_eq!(port_on_every_interface(address), Some("8081"));
        }
        for address in ["127.0.0.1:8081", "[::1]:8081", "localhost:8081"] {
            assert_eq!(port_on_every_interface(address), None);
        }
    }
}
