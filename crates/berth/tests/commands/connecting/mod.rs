//! Reaching an API server as kubectl does: proxies, plugins, OIDC, and the server's limit on streams.

mod servers;

use std::time::Duration;

use berth_runtime::{ApiServer, Client};
use bytes::Bytes;
use serde_json::{Value, json};

use self::servers::{FAR_HOST, Server, id_token, proxy_to};
use crate::Shell;

const LIST: &str = "berth list resourceflavor";

async fn connect(shell: &Shell, server: &Server, user: Value) -> ApiServer {
    shell.write("kubeconfig", server.kubeconfig("127.0.0.1", None, user));
    berth_runtime::connect(Some(&shell.path("kubeconfig"))).await.unwrap()
}

async fn get(client: &Client, path: &str) -> u16 {
    client.raw(http::Request::get(path), Bytes::new()).await.unwrap().status().as_u16()
}

/// It prints the file `credential`, and adds a letter to the file `runs`.
fn plugin(shell: &Shell) -> Value {
    let script = format!("cd {}; printf x >>runs; cat credential", shell.path("").display());
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}})
}

fn runs(shell: &Shell) -> usize {
    std::fs::read(shell.path("runs")).unwrap().len()
}

#[tokio::test]
async fn requests_that_hang_leave_room_for_the_next() {
    let (shell, server) = (Shell::without_cluster(), Server::start().await);
    let client = Client::new(connect(&shell, &server, json!({})).await.connection());
    for client in vec![client.clone(); 250] {
        tokio::spawn(async move { get(&client, "/hang").await });
    }
    let all_arrive = async {
        while server.seen.lock().unwrap().len() < 250 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        get(&client, "/version").await
    };
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), all_arrive).await, Ok(200));
}

#[tokio::test]
async fn a_plugin_runs_once_for_all_connections_and_again_when_its_token_is_refused() {
    let (shell, server) = (Shell::without_cluster(), Server::start().await);
    shell.write("credential", json!({"status": {"token": "first"}}).to_string());
    let api = connect(&shell, &server, plugin(&shell)).await;
    let [one, other] = [(); 2].map(|()| Client::new(api.connection()));
    shell.write("credential", json!({"status": {"token": "second"}}).to_string());
    assert_eq!((get(&one, "/version").await, get(&other, "/revoked").await, runs(&shell)), (200, 401, 1));
    assert_eq!((get(&one, "/version").await, get(&other, "/version").await, runs(&shell)), (200, 200, 2));
    let tokens: Vec<_> = server.take_seen().into_iter().map(|it| it.token).collect();
    assert_eq!(tokens, ["first", "first", "second", "second"].map(|it| format!("Bearer {it}")));
}

#[tokio::test]
async fn a_plugins_certificate_is_renewed_on_a_new_connection() {
    let (shell, server) = (Shell::without_cluster(), Server::start().await);
    let issue = |expiry: &str| {
        let (certificate, key) = server.issue();
        let status = json!({"clientCertificateData": certificate.pem(), "clientKeyData": key.serialize_pem(), "expirationTimestamp": expiry});
        shell.write("credential", json!({"status": status}).to_string());
        certificate.der().to_vec()
    };
    let expired = issue("2020-01-01T00:00:00Z");
    let client = Client::new(connect(&shell, &server, plugin(&shell)).await.connection());
    get(&client, "/version").await;
    let renewed = issue("2200-01-01T00:00:00Z");
    get(&client, "/version").await;
    issue("2200-01-01T00:00:00Z");
    get(&client, "/version").await;
    let shown: Vec<_> = server.take_seen().into_iter().map(|it| it.certificate).collect();
    assert!(shown == [expired, renewed.clone(), renewed]);
}

#[tokio::test]
async fn a_missing_plugin_is_named_with_its_hint() {
    let (shell, server) = (Shell::without_cluster(), Server::start().await);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "cloud-login", "installHint": "Run `get cloud-login`."});
    shell.write("kubeconfig", server.kubeconfig("127.0.0.1", None, json!({"exec": exec})));
    let said = shell.output(LIST).await;
    assert!(said.contains("plugin \"cloud-login\" is not installed. Run `get cloud-login`."), "{said}");
}

#[tokio::test]
async fn the_proxy_is_the_kubeconfigs_or_else_the_environments() {
    let (shell, server) = (Shell::without_cluster(), Server::start().await);
    let (port, heads) = proxy_to(server.port).await;
    let url = format!("http://me:hush@127.0.0.1:{port}");
    for (host, named, environment, is_proxied) in [
        (FAR_HOST, Some(url.as_str()), format!("NO_PROXY={FAR_HOST}"), true),
        (FAR_HOST, None, format!("HTTPS_PROXY={url}"), true),
        ("127.0.0.1", None, format!("HTTPS_PROXY={url}"), false),
    ] {
        shell.write("kubeconfig", server.kubeconfig(host, named, json!({})));
        let said = shell.output(&format!("{environment} {LIST}")).await;
        assert!(!server.take_seen().is_empty(), "{said}");
        let head = heads.lock().unwrap().drain(..).next_back().unwrap_or_default();
        let is_tunnel =
            head.starts_with(&format!("CONNECT {FAR_HOST}:")) && head.contains("Basic bWU6aHVzaA==");
        assert_eq!(is_tunnel, is_proxied, "{environment}: {head}");
    }
}

#[tokio::test]
async fn an_expired_id_token_is_renewed_by_its_issuer() {
    let (shell, server) = (Shell::without_cluster(), Server::start().await);
    let issuer = format!("https://127.0.0.1:{}", server.port);
    let config = json!({"idp-issuer-url": issuer, "client-id": "berth", "refresh-token": "again", "id-token": id_token(1)});
    shell.write(
        "kubeconfig",
        server.kubeconfig("127.0.0.1", None, json!({"auth-provider": {"name": "oidc", "config": config}})),
    );
    shell.write("authority", server.authority.pem());
    let said = shell.output(&format!("SSL_CERT_FILE=authority {LIST}")).await;
    let last = server.take_seen().pop().expect(&said);
    assert!(last.path.ends_with("/resourceflavors"), "{last:?} {said}");
    assert_eq!(last.token, format!("Bearer {}", id_token(u32::MAX.into())));
}
