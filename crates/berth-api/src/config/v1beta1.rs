//! Rewrites a v1beta1 Configuration as a v1beta2 one that means the same.

use serde_json::{Value, json};

use super::section::section;
use super::{ConfigError, PreemptionStrategy, Settings, decode_strictly, unknown_key};
use crate::documents::take;
use crate::field::{FieldError, Path};
use crate::meta::LabelSelector;
use crate::record::Choice;

/// Keys that came with v1beta2. `*` is each item of a list.
const NEWER_KEYS: &[&str] = &[
    "visibilityServer",
    "resources.quotaCheckStrategy",
    "resources.deviceClassMappings.*.sources",
    "multiKueue.clusterProfile",
    "multiKueue.incrementalDispatcherConfig",
    "metrics.customLabels.*.sourceKind",
    "metrics.customLabels.*.trackedValues",
];

/// The keys that v1beta2 dropped, which are checked and, but for the switches, not used.
mod older {
    use super::{LabelSelector, section};

    section! {
        pub(super) struct Keys {
            wait_for_pods_ready: Switch,
            fair_sharing: Switch,
            queue_visibility: QueueVisibility,
            integrations: Integrations,
        }

        pub(super) struct Switch {
            enable: bool,
        }

        pub(super) struct QueueVisibility {
            cluster_queues: ClusterQueueVisibility,
            update_interval_seconds: i32,
        }

        pub(super) struct ClusterQueueVisibility {
            max_count: i32,
        }

        pub(super) struct Integrations {
            pod_options: PodOptions,
        }

        pub(super) struct PodOptions {
            namespace_selector: LabelSelector,
            pod_selector: LabelSelector,
        }
    }
}

/// The sections that a file has not enabled. They are still read, to catch unknown keys.
#[derive(Default)]
pub(super) struct SwitchedOff {
    wait_for_pods_ready: bool,
    fair_sharing: bool,
}

impl SwitchedOff {
    pub(super) fn apply(&self, settings: &mut Settings) {
        settings.wait_for_pods_ready.take_if(|_| self.wait_for_pods_ready);
        settings.fair_sharing.take_if(|_| self.fair_sharing);
    }
}

pub(super) fn upgrade(config: &mut Value) -> Result<SwitchedOff, ConfigError> {
    let mut errors = Vec::new();
    for key in NEWER_KEYS {
        refuse(config, &key.split('.').collect::<Vec<_>>(), &Path::default(), &mut errors);
    }
    if !errors.is_empty() {
        return Err(ConfigError::Invalid(errors));
    }
    let older: older::Keys = decode_strictly(&json!({
        "waitForPodsReady": {"enable": take(&mut config["waitForPodsReady"], "enable")},
        "fairSharing": {"enable": take(&mut config["fairSharing"], "enable")},
        "queueVisibility": take(config, "queueVisibility"),
        "integrations": {"podOptions": take(&mut config["integrations"], "podOptions")},
    }))?;
    fill(&mut config["waitForPodsReady"], "timeout", "5m".into());
    fill(&mut config["waitForPodsReady"], "blockAdmission", true.into());
    fill(&mut config["fairSharing"], "preemptionStrategies", PreemptionStrategy::NAMES.into());
    Ok(SwitchedOff {
        wait_for_pods_ready: !older.wait_for_pods_ready.enable,
        fair_sharing: !older.fair_sharing.enable,
    })
}

fn fill(section: &mut Value, key: &str, default: Value) {
    if section.is_object() && (section[key].is_null() || section[key] == json!([])) {
        section[key] = default;
    }
}

fn refuse(value: &Value, steps: &[&str], path: &Path, errors: &mut Vec<FieldError>) {
    match steps {
        [] => errors.push(unknown_key(path)),
        ["*", rest @ ..] => {
            for (index, item) in value.as_array().into_iter().flatten().enumerate() {
                refuse(item, rest, &path.index(index), errors);
            }
        }
        [key, rest @ ..] => {
            if let Some(inner) = value.get(key) {
                refuse(inner, rest, &path.child(key), errors);
            }
        }
    }
}
