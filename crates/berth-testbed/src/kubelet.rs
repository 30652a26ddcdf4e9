//! One pretend node for a real control plane. Each pod runs for two seconds, and fails if its command is `false`.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::fixtures::With;
use crate::{Api, Patch, reference};

/// It stops when this is dropped.
pub struct Kubelet {
    _tasks: JoinSet<()>,
}

impl Kubelet {
    /// Every container's log is this line.
    pub const LINE: &str = "step 1 of 1";

    pub async fn start(api: Api) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
        });
        api.create(&reference("v1", "Node", "", "node").with(json!({"status": status}))).await?;
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
        let config =
            rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        let (acceptor, mut tasks) = (TlsAcceptor::from(Arc::new(config)), JoinSet::new());
        tasks.spawn(async move {
            loop {
                let _ = serve_log(&listener, &acceptor).await;
            }
        });
        tasks.spawn(async move {
            loop {
                for pod in api.list(&reference("v1", "Pod", "default", "")).await.unwrap_or_default() {
                    // What fails is tried again in the next round.
                    let _ = advance(&api, &reference("v1", "Pod", "default", "").with(pod)).await;
                }
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        });
        Ok(Self { _tasks: tasks })
    }
}

async fn serve_log(listener: &TcpListener, acceptor: &TlsAcceptor) -> Result<()> {
    let mut stream = acceptor.accept(listener.accept().await?.0).await?;
    let _request = stream.read(&mut [0; 4096]).await?;
    let reply =
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n2026-01-01T00:00:00.5Z {}\n", Kubelet::LINE);
    stream.write_all(reply.as_bytes()).await?;
    Ok(stream.shutdown().await?)
}

async fn advance(api: &Api, pod: &Value) -> Result<()> {
    let now = jiff::Timestamp::now();
    let age = pod["status"]["startTime"]
        .as_str()
        .and_then(|it| it.parse().ok())
        .map(|start| now.duration_since(start).as_secs());
    let status = match pod["status"]["phase"].as_str() {
        _ if pod["metadata"]["deletionTimestamp"].is_string() => {
            api.status().patch(pod, Patch::Merge(json!({"status": {"phase": "Failed"}}))).await?;
            return Ok(api.delete_with(pod, json!({"gracePeriodSeconds": 0})).await.map(drop)?);
        }
        _ if pod["spec"]["nodeName"].is_null() => {
            let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "node"}});
            let path = api.subresource("binding").path(pod).await?;
            return Ok(api
                .request("POST", &path, "application/json", binding.to_string())
                .await
                .map(drop)?);
        }
        Some("Pending") => {
            json!({"phase": "Running", "startTime": berth_api::Time::truncated(now), "conditions": [{"type": "Ready", "status": "True"}]})
        }
        // The guide acts on that job while it runs.
        Some("Running") if pod["spec"]["containers"][0]["command"][1] == "long.py" => return Ok(()),
        Some("Running") if age >= Some(2) => {
            let fails = pod["spec"]["containers"][0]["command"][0] == "false";
            json!({"phase": if fails { "Failed" } else { "Succeeded" }, "conditions": []})
        }
        _ => return Ok(()),
    };
    Ok(api.status().patch(pod, Patch::Merge(json!({"status": status}))).await.map(drop)?)
}
