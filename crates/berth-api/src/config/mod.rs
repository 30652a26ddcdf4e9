//! The manager's Configuration file, resolved into one [`Settings`] value.

mod custom_labels;
mod devices;
mod extras;
mod live;
mod multikueue;
mod process;
mod scheduling;
mod section;
mod v1beta1;
mod validate;

pub use extras::{Extras, LocalQueueName, TimeSharing};
pub use live::Live;
pub use multikueue::*;
pub use process::*;
pub use scheduling::*;
use section::{non_empty, section};
use serde_json::{Value, json};

use crate::documents::{self, DocumentError, take};
use crate::field::{FieldError, Path, summarize};
use crate::gates::{Gate, GateError, Gates};
use crate::meta::{LabelSelector, LabelSelectorRequirement};
use crate::{KueueVersion, Map, SmolStr, keys};

/// The API group of a Configuration.
pub const GROUP: &str = "config.kueue.x-k8s.io";
/// Where the manager is installed, unless it is told otherwise.
pub const DEFAULT_NAMESPACE: &str = "kueue-system";
pub(crate) const WEBHOOK_SERVICE: &str = "kueue-webhook-service";
pub(crate) const WEBHOOK_SECRET: &str = "kueue-webhook-server-cert";
const V1BETA1: &str = "config.kueue.x-k8s.io/v1beta1";
const V1BETA2: &str = "config.kueue.x-k8s.io/v1beta2";

section! {
    /// A valid Configuration with its defaults filled in and its gates applied.
    pub struct Settings {
        namespace: SmolStr = DEFAULT_NAMESPACE.into() => "non_empty",
        gates: Gates => (skip),
        /// From `--live-config`.
        live: Option<Live> => (skip),
        extras: Extras => (skip),
        manage_jobs_without_queue_name: bool,
        managed_jobs_namespace_selector: LabelSelector = all_namespaces_but(DEFAULT_NAMESPACE),
        integrations: Integrations,
        /// `None` when turned off, by a gate or by a v1beta1 file.
        wait_for_pods_ready: Option<WaitForPodsReady> = Some(WaitForPodsReady::default()),
        fair_sharing: Option<FairSharing>,
        /// `None` also while the gate `AdmissionFairSharing` is off.
        admission_fair_sharing: Option<AdmissionFairSharing>,
        resources: Resources,
        object_retention_policies: ObjectRetentionPolicies,
        multi_kueue: MultiKueue,
        leader_election: LeaderElection,
        client_connection: ClientConnection,
        controller: Controller,
        webhook: Webhook,
        health: Health,
        metrics: Metrics,
        visibility_server: VisibilityServer,
        pprof_bind_address: Option<SmolStr> => "non_empty",
        /// The default while the gate `TLSOptions` is off.
        tls: Tls,
        internal_cert_management: InternalCertManagement,
    }
}

/// Why the manager cannot start with the settings it was given.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Unreadable(#[from] DocumentError),
    #[error("expected one Configuration, found {0} objects")]
    NotOneObject(usize),
    #[error("{}", summarize(.0))]
    Invalid(Vec<FieldError>),
    #[error("featureGates: {0}")]
    Gates(GateError),
}

impl From<FieldError> for ConfigError {
    fn from(error: FieldError) -> Self {
        Self::Invalid(vec![error])
    }
}

/// A Configuration that sets nothing.
pub fn blank() -> Value {
    json!({"apiVersion": V1BETA2, "kind": "Configuration"})
}

impl Settings {
    /// The defaults of that version.
    pub fn of(version: KueueVersion) -> Self {
        let mut settings = Self { gates: Gates::of(version), ..Self::default() };
        settings.fill_dependent_defaults(&blank(), None);
        settings
    }

    pub fn version(&self) -> KueueVersion {
        self.gates.version()
    }

    /// Resolves the text of `--config` and the value of `--feature-gates`.
    ///
    /// `own_namespace` is that of the ServiceAccount, when the manager runs in a pod.
    pub fn load(
        version: KueueVersion,
        text: Option<&str>,
        gates_flag: Option<&str>,
        own_namespace: Option<&str>,
    ) -> Result<Self, ConfigError> {
        let value = match text {
            None => blank(),
            Some(text) => {
                let [(_, value)] = <[_; 1]>::try_from(documents::read(text.as_bytes())?)
                    .map_err(|objects| ConfigError::NotOneObject(objects.len()))?;
                value
            }
        };
        Self::from_value(version, value, gates_flag, own_namespace)
    }

    /// Like [`Settings::load`], for a Configuration that is already parsed.
    pub fn from_value(
        version: KueueVersion,
        mut value: Value,
        gates_flag: Option<&str>,
        own_namespace: Option<&str>,
    ) -> Result<Self, ConfigError> {
        let is_v1beta1 = take_version(&mut value)? == V1BETA1;
        let gates = read_gates(version, &take(&mut value, "featureGates"), gates_flag)?;
        let switched_off =
            if is_v1beta1 { v1beta1::upgrade(&mut value)? } else { v1beta1::SwitchedOff::default() };
        let mut settings: Self = decode_strictly(&value)?;
        settings.gates = gates;
        settings.fill_dependent_defaults(&value, own_namespace.filter(|name| !name.is_empty()));
        switched_off.apply(&mut settings);
        let errors = validate::validate(&settings);
        if !errors.is_empty() {
            return Err(ConfigError::Invalid(errors));
        }
        settings.apply_gates();
        Ok(settings)
    }

    fn fill_dependent_defaults(&mut self, given: &Value, own_namespace: Option<&str>) {
        let is_unset = |pointer| given.pointer(pointer).is_none_or(|value| value.is_null() || value == "");
        if is_unset("/namespace") {
            self.namespace = own_namespace.unwrap_or(DEFAULT_NAMESPACE).into();
        }
        if is_unset("/leaderElection/resourceNamespace") {
            self.leader_election.resource_namespace = own_namespace.unwrap_or(&self.namespace).into();
        }
        if is_unset("/managedJobsNamespaceSelector") {
            self.managed_jobs_namespace_selector = all_namespaces_but(&self.namespace);
        }
        if let Some(wait) = &mut self.wait_for_pods_ready {
            let follows_timeout = is_unset("/waitForPodsReady/recoveryTimeout");
            wait.recovery_timeout = if follows_timeout {
                Some(wait.timeout)
            } else {
                wait.recovery_timeout.filter(|it| !it.is_zero())
            };
        }
        if self.multi_kueue.dispatcher_name == keys::INCREMENTAL_DISPATCHER {
            self.multi_kueue.incremental_dispatcher_config.get_or_insert_default();
        }
        if self.version() >= KueueVersion::V0_20 {
            if is_unset("/clientConnection/qps") {
                self.client_connection.qps = 1000.0;
            }
            if is_unset("/clientConnection/burst") {
                self.client_connection.burst = 1000;
            }
        }
        // A zero would block every request. client-go reads it as its own default.
        if self.client_connection.qps == 0.0 {
            self.client_connection.qps = 5.0;
        }
        if self.client_connection.burst == 0 {
            self.client_connection.burst = 10;
        }
    }

    fn apply_gates(&mut self) {
        if self.gates.enabled(Gate::DisableWaitForPodsReady) {
            self.wait_for_pods_ready = None;
        }
        if !self.gates.enabled(Gate::AdmissionFairSharing) {
            self.admission_fair_sharing = None;
        }
        if !self.gates.enabled(Gate::QuotaCheckStrategy) {
            self.resources.quota_check_strategy = QuotaCheckStrategy::BlockUndeclared;
        }
        if !self.gates.enabled(Gate::TLSOptions) {
            self.tls = Tls::default();
        }
    }
}

pub(crate) fn all_namespaces_but(own_namespace: &str) -> LabelSelector {
    let term = LabelSelectorRequirement {
        key: keys::NAMESPACE_NAME_LABEL.into(),
        operator: "NotIn".into(),
        values: vec!["kube-system".into(), own_namespace.into()],
    };
    LabelSelector { match_labels: Map::new(), match_expressions: vec![term] }
}

fn take_version(value: &mut Value) -> Result<Value, FieldError> {
    let (version, kind) = (take(value, "apiVersion"), take(value, "kind"));
    if version != V1BETA1 && version != V1BETA2 {
        return Err(FieldError::not_supported("apiVersion", version, &[V1BETA2, V1BETA1]));
    }
    if kind != "Configuration" {
        return Err(FieldError::not_supported("kind", kind, &["Configuration"]));
    }
    Ok(version)
}

fn read_gates(version: KueueVersion, in_file: &Value, flag: Option<&str>) -> Result<Gates, ConfigError> {
    let path = Path::root("featureGates");
    let in_file: Option<Map<bool>> = documents::decode_at(in_file, &path)?;
    let gates = match (in_file, flag.filter(|flag| !flag.is_empty())) {
        (Some(_), Some(_)) => {
            return Err(FieldError::forbidden(path, "may not be set together with --feature-gates").into());
        }
        (None, Some(flag)) => Gates::from_flag(version, flag),
        (values, None) => Gates::from_map(version, &values.unwrap_or_default()),
    };
    gates.map_err(ConfigError::Gates)
}

fn unknown_key(path: impl Into<Path>) -> FieldError {
    FieldError::forbidden(path, "unknown field")
}

fn decode_strictly<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T, ConfigError> {
    fn to_path(ignored: &serde_ignored::Path<'_>) -> Path {
        use serde_ignored::Path::{Map, NewtypeStruct, NewtypeVariant, Root, Seq, Some};
        match ignored {
            Root => Path::default(),
            Seq { parent, index } => to_path(parent).index(*index),
            Map { parent, key } => to_path(parent).child(&key.escape_debug().to_string()),
            Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => to_path(parent),
        }
    }

    let mut errors = Vec::new();
    let mut note = |ignored: serde_ignored::Path<'_>| errors.push(unknown_key(to_path(&ignored)));
    match documents::decode_tracked(serde_ignored::Deserializer::new(value, &mut note), &Path::default()) {
        Ok(decoded) if errors.is_empty() => return Ok(decoded),
        Ok(_) => {}
        Err(error) => errors.push(error),
    }
    Err(ConfigError::Invalid(errors))
}
