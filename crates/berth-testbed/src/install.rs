//! An install of Berth or Kueue on a real control plane, for a manager that runs as a process beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use berth_api::KueueVersion;
use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::manifests::SERVICE_ACCOUNT;
use serde_json::{Value, json};

use crate::{Cluster, free_port, parse_yaml};

/// Where the API server calls a manager, on loopback.
#[derive(Clone, Copy)]
pub struct Ports {
    pub webhook: u16,
    pub visibility: u16,
}

impl Ports {
    pub fn free() -> Result<Self> {
        Ok(Self { webhook: free_port()?, visibility: free_port()? })
    }

    /// The fields of a Configuration with which a manager listens here, and nowhere else.
    pub fn listeners(self) -> Value {
        json!({
            "webhook": {"host": "127.0.0.1", "port": self.webhook},
            "visibilityServer": {"bindAddress": "127.0.0.1", "bindPort": self.visibility},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
        })
    }

    /// There are no pods, so each Service becomes a name for this machine. Certificates are checked as ever.
    fn lead_here(self, object: &mut Value) {
        if object["kind"] == "Service" {
            object["spec"] = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
        }
        for hook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            hook["clientConfig"]["service"]["port"] = self.webhook.into();
        }
        let conversion = "/spec/conversion/webhook/clientConfig/service";
        for (pointer, port) in [(conversion, self.webhook), ("/spec/service", self.visibility)] {
            if let Some(service) = object.pointer_mut(pointer) {
                service["port"] = port.into();
            }
        }
    }
}

pub struct Install {
    cluster: Cluster,
    kubeconfig: PathBuf,
    ports: Ports,
}

impl Install {
    /// The objects that `berth manifests` prints.
    pub fn printed_by(berth: &Path, version: KueueVersion) -> Result<Vec<Value>> {
        let arguments = ["manifests", "--all-kinds", "--kueue-version", version.as_str()];
        let printed = Command::new(berth).args(arguments).output()?;
        ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
        parse_yaml(str::from_utf8(&printed.stdout)?)
    }

    /// Starts a control plane with these objects. The manager's Deployment and its ConfigMap are left out.
    pub async fn start(mut objects: Vec<Value>) -> Result<Self> {
        objects.retain(|object| object["kind"] != "Deployment" && object["kind"] != "ConfigMap");
        let ports = Ports::free()?;
        objects.iter_mut().for_each(|object| ports.lead_here(object));
        let cluster = Cluster::start().await?;
        cluster.api().install(&objects).await?;
        let kubeconfig = cluster.service_account_kubeconfig(DEFAULT_NAMESPACE, SERVICE_ACCOUNT).await?;
        Ok(Self { cluster, kubeconfig, ports })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn ports(&self) -> Ports {
        self.ports
    }

    /// Writes a Configuration for the replica of this name, and returns its file.
    pub fn configure(&self, replica: &str, configuration: &Value) -> Result<PathBuf> {
        let file = self.cluster.folder().join(format!("{replica}.json"));
        fs::write(&file, configuration.to_string())?;
        Ok(file)
    }

    /// Runs a manager with the rights of the install's ServiceAccount.
    pub fn manager(&self, binary: &Path, configuration: &Path) -> Command {
        let mut command = Command::new(binary);
        command.arg("--config").arg(configuration).arg("--kubeconfig").arg(&self.kubeconfig);
        command
    }
}
