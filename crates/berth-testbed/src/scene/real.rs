//! The `berth` binary on a real control plane.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use berth_api::KueueVersion;
use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::manifests::SERVICE_ACCOUNT;
use serde_json::{Value, json};

use super::container::Container;
use crate::fixtures::With;
use crate::{Cluster, Process, free_port, parse_yaml};

pub(super) struct Deployment {
    process: Option<Process>,
    pub(super) cluster: Cluster,
    binary: PathBuf,
    kubeconfig: PathBuf,
    webhook_port: u16,
    visibility_port: u16,
    flags: Vec<String>,
    /// With this, the manager runs from an image and not from `binary`.
    pub(super) container: Option<Container>,
}

impl Deployment {
    pub(super) async fn install(binary: &Path, version: KueueVersion) -> Result<Self> {
        let printed = Command::new(binary)
            .args(["manifests", "--all-kinds", "--kueue-version", version.as_str()])
            .output()?;
        ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
        let mut objects = parse_yaml(str::from_utf8(&printed.stdout)?)?;
        // A scenario gives the manager its Configuration as a file.
        objects.retain(|object| object["kind"] != "Deployment" && object["kind"] != "ConfigMap");
        let (webhook_port, visibility_port) = (free_port()?, free_port()?);
        objects.iter_mut().for_each(|object| lead_to_loopback(object, webhook_port, visibility_port));
        let cluster = Cluster::start().await?;
        cluster.api().install(&objects).await?;
        let kubeconfig = cluster.service_account_kubeconfig(DEFAULT_NAMESPACE, SERVICE_ACCOUNT).await?;
        Ok(Self {
            process: None,
            cluster,
            binary: binary.into(),
            kubeconfig,
            webhook_port,
            visibility_port,
            flags: Vec::new(),
            container: None,
        })
    }

    pub(super) fn start(&mut self, configuration: Value, live: Option<&str>) -> Result<()> {
        let listeners = json!({
            "webhook": {"host": "127.0.0.1", "port": self.webhook_port},
            "visibilityServer": {"bindAddress": "127.0.0.1", "bindPort": self.visibility_port},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
        });
        let file = self.cluster.folder().join("configuration.json");
        fs::write(&file, listeners.with(configuration).to_string())?;
        let mut command = Command::new(&self.binary);
        command.arg("--config").arg(&file).arg("--kubeconfig").arg(&self.kubeconfig);
        let mut command = self.container.as_ref().map_or(Ok(command), |it| it.command(&file))?;
        command.args(&self.flags).args(live.map(|name| format!("--live-config={name}")));
        self.process = Some(Process::spawn(&mut command, &self.cluster.folder().join("berth.log"))?);
        Ok(())
    }

    pub(super) fn add_flag(&mut self, flag: &str) {
        self.flags.push(flag.to_owned());
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
    }

    pub(super) fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }
}

/// There are no pods, so each Service becomes a name for this machine. Certificates are checked as ever.
fn lead_to_loopback(object: &mut Value, webhook_port: u16, visibility_port: u16) {
    if object["kind"] == "Service" {
        object["spec"] = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    }
    for hook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        hook["clientConfig"]["service"]["port"] = webhook_port.into();
    }
    let services =
        [("/spec/conversion/webhook/clientConfig/service", webhook_port), ("/spec/service", visibility_port)];
    for (pointer, port) in services {
        if let Some(service) = object.pointer_mut(pointer) {
            service["port"] = port.into();
        }
    }
}
