//! Settings for sending jobs to worker clusters.

use std::time::Duration;

use super::GroupVersionKind;
use super::section::{duration, non_empty, section};
use crate::record::choice;
use crate::{SmolStr, keys};

section! {
    pub struct MultiKueue {
        /// Zero turns collection off.
        gc_interval: Duration = Duration::from_mins(1) => "duration",
        origin: SmolStr = "multikueue".into() => "non_empty",
        worker_lost_timeout: Duration = Duration::from_mins(15) => "duration",
        dispatcher_name: SmolStr = keys::ALL_AT_ONCE_DISPATCHER.into(),
        /// Present exactly when the dispatcher is the incremental one.
        incremental_dispatcher_config: Option<IncrementalDispatcherConfig>,
        external_frameworks: Vec<MultiKueueExternalFramework>,
        cluster_profile: ClusterProfile,
    }

    pub struct IncrementalDispatcherConfig {
        /// How many more workers each round nominates.
        step_size: u32 = 3,
    }

    pub struct MultiKueueExternalFramework {
        name: GroupVersionKind,
    }

    /// How to get credentials for ClusterProfiles. At most one list has entries.
    pub struct ClusterProfile {
        access_providers: Vec<AccessProvider>,
        /// The older name of `access_providers`.
        credentials_providers: Vec<AccessProvider>,
    }

    pub struct AccessProvider {
        name: SmolStr,
        exec_config: ExecConfig,
    }

    /// A credential plugin, as in a kubeconfig.
    pub struct ExecConfig {
        command: SmolStr,
        args: Vec<SmolStr>,
        env: Vec<ExecEnvVar>,
        api_version: SmolStr,
        install_hint: SmolStr,
        provide_cluster_info: bool,
        /// Always set.
        interactive_mode: Option<InteractiveMode>,
    }

    pub struct ExecEnvVar {
        name: SmolStr,
        value: SmolStr,
    }
}

choice! {
    pub enum InteractiveMode {
        Never,
        IfAvailable,
        Always,
    }
}
