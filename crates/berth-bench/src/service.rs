//! What a cluster does for a manager's pods: it routes their Services, and mounts their Secret.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_api::config::DEFAULT_NAMESPACE;
use berth_testbed::{Api, reference};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Passes each connection to the next of `replicas` that listens.
pub(crate) async fn route(port: u16, mut replicas: Vec<u16>) -> Result<Infallible> {
    let (listener, mut connections) = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, JoinSet::new());
    loop {
        let mut caller = listener.accept().await?.0;
        while connections.try_join_next().is_some() {}
        replicas.rotate_left(1);
        for port in &replicas {
            let Ok(mut replica) = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await else { continue };
            caller.set_nodelay(true).and(replica.set_nodelay(true))?;
            connections.spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut replica).await });
            break;
        }
    }
}

/// Kueue stores its certificate in a Secret, and waits until that appears as files.
pub(crate) async fn mount_certificate(api: Api, folder: PathBuf) -> Result<Infallible> {
    std::fs::create_dir_all(&folder)?;
    let secrets = api.with("fieldSelector", "metadata.name=kueue-webhook-server-cert");
    let mut watch = secrets.watch(&reference("v1", "Secret", DEFAULT_NAMESPACE, "")).await?;
    while let Some(event) = watch.next().await? {
        for (name, text) in event["object"]["data"].as_object().into_iter().flatten() {
            std::fs::write(folder.join(name), BASE64_STANDARD.decode(text.as_str().unwrap_or_default())?)?;
        }
    }
    std::future::pending().await
}
