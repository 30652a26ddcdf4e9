//! The file that holds the sandbox's credential. It exists for as long as the sandbox is ready.

use std::fmt;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::commands::printable;

const HEADING: &str = "# Written by `berth sandbox`, and valid only while that runs.\n";

pub(super) struct Kubeconfig(PathBuf);

impl Kubeconfig {
    /// Refuses a path that holds credentials for a real cluster.
    pub(super) fn claim(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => {
                let is_file = found.with_context(|| format!("--kubeconfig: cannot use {shown}"))?.is_file();
                ensure!(
                    is_file && is_empty_or_ours(path),
                    "--kubeconfig: {shown} exists and was not written by a sandbox; name a new file"
                );
                fs::remove_file(path).with_context(|| format!("--kubeconfig: cannot replace {shown}"))?;
            }
        }
        Ok(Self(path.to_owned()))
    }

    /// Writes the file atomically, readable only by its owner.
    pub(super) fn write(&self, content: &str) -> anyhow::Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(self.0.parent().unwrap_or(&self.0))?;
            write!(file, "{HEADING}{content}")?;
            anyhow::Ok(file.persist(&self.0).map(drop)?)
        };
        write().with_context(|| format!("--kubeconfig: cannot write {self}"))
    }
}

fn is_empty_or_ours(path: &Path) -> bool {
    let mut start = String::new();
    let read = File::open(path).and_then(|file| file.take(HEADING.len() as u64).read_to_string(&mut start));
    read.is_ok() && (start.is_empty() || start == HEADING)
}

impl fmt::Display for Kubeconfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(&self.0.to_string_lossy()))
    }
}

impl Drop for Kubeconfig {
    fn drop(&mut self) {
        if is_empty_or_ours(&self.0) {
            let _ = fs::remove_file(&self.0);
        }
    }
}
