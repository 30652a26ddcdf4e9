//! The `berth` binary on a real control plane.

use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_api::KueueVersion;
use serde_json::Value;

use super::container::Container;
use crate::fixtures::With;
use crate::{Cluster, Install, Process};

pub(super) struct Deployment {
    process: Option<Process>,
    install: Install,
    binary: PathBuf,
    flags: Vec<String>,
    /// With this, the manager runs from an image and not from `binary`.
    pub(super) container: Option<Container>,
}

impl Deployment {
    pub(super) async fn install(binary: &Path, version: KueueVersion) -> Result<Self> {
        let install = Install::start(Install::printed_by(binary, version)?).await?;
        Ok(Self { process: None, install, binary: binary.into(), flags: Vec::new(), container: None })
    }

    pub(super) fn cluster(&self) -> &Cluster {
        self.install.cluster()
    }

    pub(super) fn start(&mut self, configuration: Value, live: Option<&str>) -> Result<()> {
        let file = self.install.configure("berth", &self.install.ports().listeners().with(configuration))?;
        let mut command = match &self.container {
            Some(container) => container.command(&file)?,
            None => self.install.manager(&self.binary, &file),
        };
        command.args(&self.flags).args(live.map(|name| format!("--live-config={name}")));
        self.process = Some(Process::spawn(&mut command, &self.cluster().folder().join("berth.log"))?);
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
