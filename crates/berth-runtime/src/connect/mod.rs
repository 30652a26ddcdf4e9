//! Connects to a real API server: its address, the credentials, and the connections.

mod identity;
mod plugin;
mod pool;
mod proxy;

use std::path::Path;
use std::sync::Arc;

use berth_api::catch_panic;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use kube::Config;
use kube::client::ConfigExt;
use kube::client::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use rustls::sign::CertifiedKey;
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use self::plugin::Plugin;
pub(crate) use self::plugin::PluginStderr;
use self::pool::{Endpoint, Pool};
use crate::client::{BoxError, Client, ResponseBody, Transport};

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const BAD_CREDENTIALS: &str = "the credentials are malformed, or their provider has failed";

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
pub async fn connect(kubeconfig: Option<&Path>) -> Result<ApiServer, ConnectError> {
    let config = load_credentials(kubeconfig).await?;
    ApiServer::new(config, PluginStderr::Shown).map_err(ConnectError::Connection)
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
        Ok(file) => current_context(file).await,
        Err(error) => Err(error),
    };
    config.map_err(|error| ConnectError::Credentials { origin, cause: without_secrets(error) })
}

/// The result's `proxy_url` comes only from the file. The environment's proxy has exceptions, which [`proxy`] handles.
pub(crate) async fn current_context(mut file: Kubeconfig) -> Result<Config, KubeconfigError> {
    let context = file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref());
    let name = context.and_then(|it| Some(&it.context.as_ref()?.cluster));
    let cluster = file.clusters.iter().find(|it| Some(&it.name) == name).and_then(|it| it.cluster.as_ref());
    let has_proxy = cluster.and_then(|it| it.proxy_url.as_ref()).is_some_and(|url| !url.is_empty());
    // Without a `proxy-url`, kube would parse HTTPS_PROXY, and fail on a bad one even for a server that is exempt.
    for cluster in file.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()).filter(|_| !has_proxy) {
        cluster.proxy_url = Some(proxy::PLACEHOLDER.to_owned());
    }
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url.take_if(|_| !has_proxy);
    Ok(config)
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

/// Connects to a worker cluster. kube's errors may quote a credential, so none is passed on.
pub(crate) fn dial(kubeconfig: serde_json::Value) -> BoxFuture<'static, Result<Client, String>> {
    Box::pin(async {
        let file =
            serde_json::from_value(kubeconfig).map_err(|_| "a field of the kubeconfig has the wrong type")?;
        let config = current_context(file).await;
        let config = config.map_err(|_| "the kubeconfig's certificate data or proxy-url cannot be read")?;
        // This blocks until a credential plugin has exited.
        let opened = tokio::task::spawn_blocking(move || ApiServer::new(config, PluginStderr::Hidden)).await;
        let server = opened.map_err(|_| BAD_CREDENTIALS)?.map_err(|error| error.to_string())?;
        Ok(Client::new(server.connection()))
    })
}

/// An API server, and who we are to it. Clones share the credentials, so a plugin runs once for them all.
#[derive(Clone)]
pub struct ApiServer {
    endpoint: Arc<Endpoint>,
    base: BaseUriLayer,
    headers: ExtraHeadersLayer,
    credentials: Arc<Credentials>,
}

struct Credentials {
    token: Option<AuthLayer>,
    certificate: Option<Arc<CertifiedKey>>,
    plugin: Option<Plugin>,
}

impl ApiServer {
    /// No error quotes a credential. It blocks while a credential plugin runs.
    pub(crate) fn new(mut config: Config, stderr: PluginStderr) -> Result<Self, BoxError> {
        // No secret crosses a network in the clear.
        let user = &mut config.auth_info;
        if config.cluster_url.scheme_str() != Some("https") {
            (user.token, user.token_file, user.password) = (None, None, None);
            (user.exec, user.auth_provider) = (None, None);
        }
        // kube insists on a secret, which a public client of an OpenID provider does not have.
        if let Some(provider) = user.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
            provider.config.entry("client-secret".to_owned()).or_default();
        }
        // kube runs a plugin three times, never renews its certificate, and refuses those of version 1.
        let (exec, certificate) = (user.exec.take(), identity::take_from(user)?);
        // kube panics on a token that is no header value, and its errors quote a provider's output.
        let token = catch_panic(|| config.auth_layer()).and_then(Result::ok).ok_or(BAD_CREDENTIALS)?;
        let exec = exec.filter(|_| token.is_none() && certificate.is_none());
        let plugin = exec.map(|exec| Plugin::start(exec, stderr)).transpose()?;
        Ok(Self {
            endpoint: Arc::new(Endpoint::new(&config)?),
            base: config.base_uri_layer(),
            headers: config.extra_headers_layer()?,
            credentials: Arc::new(Credentials { token, certificate, plugin }),
        })
    }

    /// Opens a connection that shares no socket with any other. Its sockets belong to the runtime that makes its
    /// requests.
    pub fn connection(&self) -> impl Transport + use<> {
        let (pool, credentials) = (Arc::new(Pool::new(self.endpoint.clone())), self.credentials.clone());
        let send = move |request| send(pool.clone(), credentials.clone(), request);
        let service = ServiceBuilder::new()
            .map_err(redact)
            .layer(self.base.clone())
            .option_layer(self.credentials.token.as_ref())
            .layer(self.headers.clone())
            .service_fn(send);
        Connection(BoxCloneSyncService::new(service))
    }
}

type Outgoing = Request<http_body_util::Full<Bytes>>;

async fn send(
    pool: Arc<Pool>,
    credentials: Arc<Credentials>,
    mut request: Outgoing,
) -> Result<Response<ResponseBody>, BoxError> {
    let Some(plugin) = &credentials.plugin else {
        return pool.send(request, credentials.certificate.as_ref()).await;
    };
    let credential = plugin.credential().await?;
    request.headers_mut().extend(credential.token().map(|token| (AUTHORIZATION, token.clone())));
    let response = pool.send(request, credential.certificate()).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        credential.discard();
    }
    Ok(response)
}

fn redact(error: BoxError) -> BoxError {
    match error.downcast_ref() {
        Some(kube::client::AuthError::Oidc(_)) => {
            "the OIDC id-token has expired or is malformed, and its issuer has not renewed it; log in again"
                .into()
        }
        Some(_) => "the credentials cannot be renewed".into(),
        None => error,
    }
}

struct Connection(BoxCloneSyncService<Outgoing, Response<ResponseBody>, BoxError>);

impl Transport for Connection {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'static, Result<Response<ResponseBody>, BoxError>> {
        Box::pin(self.0.clone().oneshot(request.map(Into::into)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::io::AsyncReadExt;

    use super::*;

    fn open(server: &str, user: Value) -> Result<ApiServer, BoxError> {
        let mut config = Config::new(server.parse()?);
        config.auth_info = serde_json::from_value(user)?;
        config.root_cert = Some(Vec::new());
        ApiServer::new(config, PluginStderr::Hidden)
    }

    #[tokio::test]
    async fn bad_credentials_are_refused_and_not_quoted() {
        let plugin = |script: &str| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}});
        let two_lines = r#"printf %s '{"status": {"token": "hush\nhush"}}'"#;
        for (user, cause) in [
            (json!({"token": "hush\n"}), BAD_CREDENTIALS),
            (plugin("echo hush; exit 1"), r#"the credential plugin "sh" has failed: exit status: 1"#),
            (plugin("echo '[hush'"), r#"the credential plugin "sh" has printed no ExecCredential"#),
            (plugin(two_lines), r#"the credential plugin "sh" has given a token that no header can hold"#),
        ] {
            let refusal = open("https://127.0.0.1:1", user).err().map(|error| error.to_string());
            assert_eq!(refusal.as_deref(), Some(cause));
        }
    }

    #[tokio::test]
    async fn a_server_without_tls_gets_no_token() -> Result<(), BoxError> {
        let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let connection =
            open(&format!("http://{}", server.local_addr()?), json!({"token": "hush"}))?.connection();
        tokio::spawn(connection.send(Request::get("/version").body(Bytes::new())?));
        let (mut socket, mut head) = (server.accept().await?.0, String::new());
        while !head.ends_with("\r\n\r\n") {
            head.push(socket.read_u8().await?.into());
        }
        assert!(head.starts_with("GET /version") && !head.contains("hush"), "{head}");
        Ok(())
    }
}
