//! A user's files.

use std::path::PathBuf;

use anyhow::Context;
use berth_api::config::{self, Settings};
use berth_api::manifests::config_map;
use berth_api::{KueueVersion, documents};
use berth_insight::Objects;
use serde_json::Value;

use crate::commands::files;

pub(super) struct Input {
    pub(super) settings: Settings,
    /// The objects in the order in which to load them, each with its place in the files.
    pub(super) objects: Vec<(String, Value)>,
}

impl Input {
    pub(super) fn read(paths: &[PathBuf], version: Option<KueueVersion>) -> anyhow::Result<Self> {
        // `Objects` finds a Configuration in any of its forms, as for `berth plan`.
        let (mut checked, mut objects) = (Objects::new(version), Vec::new());
        for path in paths {
            files::read(path, &mut |name, content| {
                checked.add_file(name, content)?;
                for (number, object) in documents::read(content).context(name.to_owned())? {
                    let metadata = &object["metadata"];
                    let own = metadata.get("name").or(metadata.get("generateName")).unwrap_or_default();
                    objects.push((format!("{name}: document {number} ({} {own})", kind(&object)), object));
                }
                Ok(())
            })?;
        }
        objects.retain(|(_, object)| {
            !object["apiVersion"].as_str().is_some_and(|it| it.starts_with(config::GROUP))
        });
        objects.sort_by_key(|(_, object)| rank(kind(object)));
        let settings = checked.settings_or_default();
        let blank = config::blank();
        let text = Some(checked.configuration()).filter(|it| !it.is_null()).unwrap_or(&blank).to_string();
        objects.insert(0, ("the Configuration".to_owned(), config_map(config::DEFAULT_NAMESPACE, &text)));
        Ok(Self { settings, objects })
    }
}

fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

/// What is referred to comes before what refers to it, so that the order of the files does not matter.
fn rank(kind: &str) -> u8 {
    match kind {
        "Namespace" | "CustomResourceDefinition" => 0,
        "ClusterQueue" => 2,
        "LocalQueue" => 3,
        "Workload" | "Job" | "Pod" | "Deployment" | "StatefulSet" => 4,
        _ => 1,
    }
}
