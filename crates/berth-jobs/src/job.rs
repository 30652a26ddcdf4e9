//! A job of any kind, reduced to what decisions need.

use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::v1beta2::ReclaimablePod;
use berth_api::{SmolStr, keys};
use serde_json::Value;

use crate::directives::Directives;
use crate::fingerprint::Fingerprint;
use crate::json;
use crate::kind::{JobKind, Slot};

#[derive(Clone, Debug)]
pub struct Job {
    pub kind: &'static JobKind,
    /// Each of these four is empty where the job names none.
    pub queue: SmolStr,
    pub priority_class: SmolStr,
    pub prebuilt_workload: SmolStr,
    pub gated_by: SmolStr,
    pub max_seconds: Option<i32>,
    pub controller: Option<Box<OwnerReference>>,
    pub deleting: bool,
    pub state: RunState,
    pub progress: Progress,
    pub pod_sets: Box<[Fingerprint]>,
    /// JSON of only the fields that starting and stopping touch.
    pub(crate) skeleton: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Suspended,
    /// Suspended, with its pod templates not yet restored.
    Stopping,
    Running,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Some of its pods still live.
    pub active: bool,
    pub pods_ready: bool,
    pub outcome: Option<Box<Outcome>>,
    pub reclaimable: Box<[ReclaimablePod]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub succeeded: bool,
    pub message: SmolStr,
}

impl Job {
    pub fn read(kind: &'static JobKind, object: &Value, gates: &Gates) -> Result<Self, FieldError> {
        let metadata = json::metadata(object)?;
        let slots = kind.shape.slots(object)?;
        let fingerprint = |slot: &Slot| {
            let template = object.pointer(&slot.template).unwrap_or(&Value::Null);
            Fingerprint::new(slot.count, min_count(slot, gates), template)
        };
        Ok(Self {
            kind,
            queue: label(&metadata, keys::QUEUE_LABEL),
            priority_class: label(&metadata, keys::PRIORITY_CLASS_LABEL),
            prebuilt_workload: prebuilt_name(&metadata),
            gated_by: gated_by(&metadata, gates),
            max_seconds: max_seconds(&metadata),
            controller: metadata.controller().cloned().map(Box::new),
            deleting: metadata.deletion_timestamp.is_some(),
            state: run_state(kind, object)?,
            progress: kind.shape.progress(object, &slots)?,
            pod_sets: slots.iter().map(fingerprint).collect(),
            skeleton: skeleton(kind, object, &slots).to_string().into(),
        })
    }
}

pub(crate) fn label(metadata: &ObjectMeta, key: &str) -> SmolStr {
    metadata.labels.get(key).cloned().unwrap_or_default()
}

pub(crate) fn prebuilt_name(metadata: &ObjectMeta) -> SmolStr {
    let annotated = metadata.annotations.get(keys::PREBUILT_WORKLOAD).filter(|name| !name.is_empty());
    annotated.cloned().unwrap_or_else(|| label(metadata, keys::PREBUILT_WORKLOAD))
}

pub(crate) fn gated_by(metadata: &ObjectMeta, gates: &Gates) -> SmolStr {
    let annotation = metadata.annotations.get(keys::ADMISSION_GATED_BY);
    annotation.filter(|_| gates.enabled(Gate::AdmissionGatedBy)).cloned().unwrap_or_default()
}

pub(crate) fn max_seconds(metadata: &ObjectMeta) -> Option<i32> {
    metadata.labels.get(keys::MAX_EXEC_TIME_LABEL)?.parse().ok().filter(|seconds| *seconds > 0)
}

pub(crate) fn min_count(slot: &Slot, gates: &Gates) -> Option<i32> {
    slot.min_count.filter(|_| gates.enabled(Gate::PartialAdmission))
}

pub(crate) fn stopping_mark() -> String {
    json::pointer_to("/metadata/annotations", keys::STOPPING)
}

pub(crate) fn run_state(kind: &JobKind, object: &Value) -> Result<RunState, FieldError> {
    Ok(match json::read::<bool>(object, kind.suspend)? {
        false => RunState::Running,
        true if object.pointer(&stopping_mark()).is_some_and(|mark| mark == "true") => RunState::Stopping,
        true => RunState::Suspended,
    })
}

fn skeleton(kind: &JobKind, object: &Value, slots: &[Slot]) -> Value {
    let own = [kind.suspend].into_iter().chain(kind.template_lock).chain(kind.size_fields.iter().copied());
    let directives =
        slots.iter().flat_map(|slot| Directives::FIELDS.map(|field| format!("{}{field}", slot.template)));
    let mut skeleton = Value::Null;
    for pointer in own.map(str::to_owned).chain(directives).chain([stopping_mark()]) {
        json::project(object, &pointer, &mut skeleton);
    }
    skeleton
}
