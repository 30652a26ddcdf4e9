//! A manager's binary, and the install that it runs under.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use berth_api::KueueVersion;
use berth_testbed::{Install, parse_yaml};
use serde_json::Value;

#[derive(Clone, Debug)]
pub(crate) struct Manager {
    binary: PathBuf,
    manifest: Option<PathBuf>,
}

impl FromStr for Manager {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (binary, manifest) = text.split_once(',').map_or((text, None), |(it, file)| (it, Some(file)));
        match [Some(binary), manifest].into_iter().flatten().find(|file| !Path::new(file).is_file()) {
            Some(missing) => Err(format!("{missing:?} is not a file")),
            None => Ok(Self { binary: Path::new(".").join(binary), manifest: manifest.map(Into::into) }),
        }
    }
}

impl Manager {
    pub(crate) fn binary(&self) -> &Path {
        &self.binary
    }

    pub(crate) fn name(&self) -> String {
        let names = [Some(&self.binary), self.manifest.as_ref()].into_iter().flatten();
        Vec::from_iter(names.map(|path| path.file_name().unwrap_or_default().to_string_lossy())).join(",")
    }

    /// The objects of the install, and the Configuration that is among them.
    pub(crate) fn install(&self) -> Result<(Vec<Value>, Value)> {
        let objects = match &self.manifest {
            Some(file) => parse_yaml(&std::fs::read_to_string(file)?)?,
            None => Install::printed_by(&self.binary, KueueVersion::V0_20)
                .context("a manager other than Berth needs its install, as BINARY,MANIFEST")?,
        };
        let text =
            objects.iter().find_map(|object| object["data"]["controller_manager_config.yaml"].as_str());
        let configuration = parse_yaml(text.unwrap_or_default())?.pop();
        Ok((
            objects,
            configuration.with_context(|| format!("{}: the install has no Configuration", self.name()))?,
        ))
    }
}
