//! Pretend kubelets for a real control plane. A pod fails if its command is `false`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_rustls::TlsAcceptor;

use crate::fixtures::With;
use crate::{Api, ApiError, Patch, reference};

/// One node that also serves logs, and runs each pod for two seconds. It stops when this is dropped.
pub struct Kubelet {
    _tasks: JoinSet<()>,
}

impl Kubelet {
    /// Every container's log is this line.
    pub const LINE: &str = "step 1 of 1";

    pub async fn start(api: Api, flavor: &str) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "allocatable": {"cpu": "64", "memory": "1Ti", "nvidia.com/gpu": "8", "pods": "110"},
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
        });
        api.create(
            &reference("v1", "Node", "", "node").labelled("flavor", flavor).with(json!({"status": status})),
        )
        .await?;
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
            let Err(error) = run_pods(api, runtime).await;
            panic!("the kubelet has lost its pods: {error}");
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

fn runtime(pod: &Value) -> Duration {
    // The researchers' guide acts on that job while it runs.
    Duration::from_secs(if pod["spec"]["containers"][0]["command"][1] == "long.py" { 86_400 } else { 2 })
}

/// Plays the kubelet of every node, for the pods in `default`. Returns only on an error.
pub async fn run_pods(api: Api, runtime: fn(&Value) -> Duration) -> Result<Infallible, ApiError> {
    let (mut ends, mut steps) = (HashMap::new(), JoinSet::new());
    let see = |pod: Value, is_gone| {
        while steps.try_join_next().is_some() {}
        let uid = pod["metadata"]["uid"].to_string();
        if is_gone {
            ends.remove(&uid);
        } else if pod["spec"]["nodeName"].is_string() {
            let (api, end) =
                (api.clone(), *ends.entry(uid).or_insert_with(|| Instant::now() + runtime(&pod)));
            steps.spawn(async move {
                // After a conflict, the newer version of the pod takes the next step.
                while advance(&api, &pod, end).await.is_err_and(|error| !matches!(error.code, 404 | 409)) {
                    sleep(Duration::from_millis(300)).await;
                }
            });
        }
    };
    api.follow(&reference("v1", "Pod", "default", ""), see).await
}

async fn advance(api: &Api, pod: &Value, end: Instant) -> Result<(), ApiError> {
    let ended =
        |has_failed| json!({"phase": if has_failed { "Failed" } else { "Succeeded" }, "conditions": []});
    let status = match (pod["status"]["phase"].as_str(), pod["metadata"]["deletionTimestamp"].is_string()) {
        (Some("Pending" | "Running"), true) => ended(true),
        (_, true) => return api.delete_with(pod, json!({"gracePeriodSeconds": 0})).await.map(drop),
        (Some("Pending"), false) => {
            let now = berth_api::Time::truncated(jiff::Timestamp::now());
            json!({"phase": "Running", "startTime": now, "conditions": [{"type": "Ready", "status": "True"}]})
        }
        (Some("Running"), false) => {
            sleep_until(end).await;
            ended(pod["spec"]["containers"][0]["command"][0] == "false")
        }
        _ => return Ok(()),
    };
    let patch =
        json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
    api.status().patch(pod, Patch::Merge(patch)).await.map(drop)
}
