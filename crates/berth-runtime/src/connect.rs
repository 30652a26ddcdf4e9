//! Credentials, and the HTTP/2 connection to a real API server.

use std::path::Path;
use std::time::Duration;

use berth_api::contained;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use crate::client::Client;
use crate::client::{BoxError, ResponseBody, Transport};

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const BAD_CREDENTIALS: &str = "the credentials are malformed, or their plugin has failed";

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot load credentials from {origin}: {cause}")]
    Credentials { origin: String, cause: BoxError },
    #[error("cannot set up the connection to the API server: {0}")]
    Connection(BoxError),
}

/// The namespace of the ServiceAccount, when running in a pod.
pub fn own_namespace() -> Option<String> {
    let name = std::fs::read_to_string(NAMESPACE_FILE).ok()?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// Takes credentials from `kubeconfig`, else `KUBECONFIG`, else the pod, else `~/.kube/config`.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<impl Transport + use<>, ConnectError> {
    let config = load_credentials(kubeconfig).await?;
    open(config).map_err(ConnectError::Connection)
}

async fn load_credentials(kubeconfig: Option<&Path>) -> Result<Config, ConnectError> {
    let named_by_environment = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let (origin, file) = match kubeconfig {
        Some(path) => (path.display().to_string(), Kubeconfig::read_from(path)),
        None if named_by_environment => ("KUBECONFIG".to_owned(), Kubeconfig::read()),
        None => match Config::incluster() {
            Ok(config) => return Ok(config),
            Err(_) => ("--kubeconfig, KUBECONFIG, the pod or ~/.kube/config".to_owned(), Kubeconfig::read()),
        },
    };
    let config = match file {
        Ok(file) => Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await,
        Err(error) => Err(error),
    };
    config.map_err(|error| ConnectError::Credentials { origin, cause: without_secrets(error) })
}

pub(crate) fn without_secrets(error: KubeconfigError) -> BoxError {
    match error {
        // The parser quotes the lines around a fault, and they may hold a token.
        KubeconfigError::Parse(error) => {
            format!("it is not a kubeconfig: {}", error.without_snippet()).into()
        }
        KubeconfigError::ReadConfig(error, _) => error.into(),
        error => error.to_string().into(),
    }
}

/// For a worker cluster. kube's errors may quote a credential, so none is passed on.
pub(crate) fn dial(kubeconfig: serde_json::Value) -> BoxFuture<'static, Result<Client, String>> {
    Box::pin(async {
        let file =
            serde_json::from_value(kubeconfig).map_err(|_| "a field of the kubeconfig has the wrong type")?;
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        let config = config.map_err(|_| "the kubeconfig's certificate data cannot be read")?;
        // A credential plugin runs to its end in here.
        let opened = tokio::task::spawn_blocking(move || open(config).ok()).await.ok().flatten();
        Ok(Client::new(opened.ok_or(BAD_CREDENTIALS)?))
    })
}

pub(crate) struct Connection(
    BoxCloneSyncService<http::Request<Full<Bytes>>, http::Response<ResponseBody>, BoxError>,
);

impl Transport for Connection {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        Box::pin(self.0.clone().oneshot(request.map(Full::new)))
    }
}

/// kube's own stack is HTTP/1.1, which costs a TLS connection for each request in flight.
pub(crate) fn open(mut config: Config) -> Result<Connection, BoxError> {
    // No secret crosses a network in the clear.
    if config.cluster_url.scheme_str() != Some("https") {
        let user = &mut config.auth_info;
        (user.token, user.token_file, user.password) = (None, None, None);
        (user.exec, user.auth_provider) = (None, None);
    }
    // kube panics on a token that is no header value, and its errors quote a plugin's output.
    let credentials = contained(|| config.auth_layer()).and_then(Result::ok).ok_or(BAD_CREDENTIALS)?;

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));

    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(Duration::from_secs(15))
        .http2_keep_alive_timeout(Duration::from_secs(15))
        // Watches that wait for the index must not use up the window that replies to writes need.
        .http2_initial_stream_window_size(1 << 20)
        .http2_initial_connection_window_size(1 << 30)
        .build(tls.enable_all_versions().wrap_connector(tcp));

    let discreet = |error: BoxError| match error.is::<kube::client::AuthError>() {
        true => "the credentials cannot be renewed".into(),
        false => error,
    };
    let service = ServiceBuilder::new()
        .map_err(discreet)
        .map_response(|response: http::Response<hyper::body::Incoming>| {
            response.map(|body| body.map_err(BoxError::from).boxed_unsync())
        })
        .layer(config.base_uri_layer())
        .option_layer(credentials)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Connection(BoxCloneSyncService::new(service)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::io::AsyncReadExt;

    use super::*;

    fn config(server: &str, user: Value) -> Config {
        let mut config = Config::new(server.parse().expect("it is a URL"));
        config.auth_info = serde_json::from_value(user).expect("it is a user");
        config.root_cert = Some(Vec::new());
        config
    }

    #[tokio::test]
    async fn bad_credentials_are_refused_and_not_quoted() {
        let plugin = |script: &str| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}});
        let two_lines = r#"printf %s '{"status": {"token": "hush\nhush"}}'"#;
        for user in [
            json!({"token": "hush\n"}),
            plugin("echo hush; exit 1"),
            plugin("echo '[hush'"),
            plugin(two_lines),
        ] {
            let refusal = open(config("https://127.0.0.1:1", user)).err().map(|error| error.to_string());
            assert_eq!(refusal.as_deref(), Some(BAD_CREDENTIALS));
        }
    }

    #[tokio::test]
    async fn a_server_without_tls_gets_no_token() -> Result<(), BoxError> {
        let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let connection = open(config(&format!("http://{}", server.local_addr()?), json!({"token": "hush"})))?;
        tokio::spawn(connection.send(http::Request::get("/version").body(Bytes::new())?));
        let (mut socket, mut head) = (server.accept().await?.0, String::new());
        while !head.ends_with("\r\n\r\n") {
            head.push(socket.read_u8().await?.into());
        }
        assert!(head.starts_with("GET /version") && !head.contains("hush"), "{head}");
        Ok(())
    }
}
