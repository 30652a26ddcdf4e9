//! Runs an image as a container runtime would for Kueue's Deployment. It needs umoci and bubblewrap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::manifests::SERVICE_ACCOUNT;
use serde_json::Value;

use crate::Cluster;

const CONFIGURATION: &str = "controller_manager_config.yaml";

pub(super) struct Container {
    root: PathBuf,
    /// Holds the image's entrypoint and user.
    process: Value,
    api_port: String,
    /// These folders of this machine are mounted, for a binary that is not static.
    libraries: Vec<&'static str>,
}

impl Container {
    pub(super) async fn unpack(cluster: &Cluster, layout: &Path, is_static: bool) -> Result<Self> {
        let (bundle, image) = (cluster.folder().join("bundle"), format!("{}:berth", layout.display()));
        let unpacked =
            Command::new("umoci").args(["unpack", "--rootless", "--image", &image]).arg(&bundle).output();
        let unpacked = unpacked.context("cannot run umoci")?;
        ensure!(unpacked.status.success(), "{}", String::from_utf8_lossy(&unpacked.stderr));
        let mut runtime: Value = serde_json::from_slice(&fs::read(bundle.join("config.json"))?)?;
        let (root, folders) = (bundle.join("rootfs"), ["lib", "lib64"]);
        let libraries =
            Vec::from_iter(folders.into_iter().filter(|it| !is_static && Path::new("/").join(it).exists()));
        for mount_point in libraries.iter().chain(&["dev", "proc"]) {
            fs::create_dir(root.join(mount_point))?;
        }
        let secrets = root.join("var/run/secrets/kubernetes.io/serviceaccount");
        let api_port =
            cluster.write_pod_credentials(&secrets, DEFAULT_NAMESPACE, SERVICE_ACCOUNT).await?.to_owned();
        Ok(Self { root, process: runtime["process"].take(), api_port, libraries })
    }

    /// Nothing in it can be written, and it has no variable of this process.
    pub(super) fn command(&self, configuration: &Path) -> Result<Command> {
        fs::copy(configuration, self.root.join(CONFIGURATION))?;
        let mut command = Command::new("bwrap");
        command.arg("--ro-bind").arg(&self.root).args(["/", "--dev", "/dev", "--ro-bind", "/proc", "/proc"]);
        for folder in self.libraries.iter().map(|it| format!("/{it}")) {
            command.args(["--ro-bind", &folder, &folder]);
        }
        let [user, group] = ["uid", "gid"].map(|id| self.process["user"][id].to_string());
        command.args([
            "--die-with-parent",
            "--unshare-user",
            "--uid",
            &user,
            "--gid",
            &group,
            "--cap-drop",
            "ALL",
        ]);
        command.args(["--clearenv", "--setenv", "KUBERNETES_SERVICE_HOST", "127.0.0.1"]);
        command.args(["--setenv", "KUBERNETES_SERVICE_PORT", &self.api_port]);
        command.args(self.process["args"].as_array().into_iter().flatten().filter_map(Value::as_str));
        command.args([&format!("--config=/{CONFIGURATION}"), "--zap-log-level=2"]);
        Ok(command)
    }

    pub(super) fn user(&self) -> Option<u64> {
        self.process["user"]["uid"].as_u64()
    }
}
