//! A job of any kind, reduced to what decisions need.

use std::sync::Arc;

use berth_api::annotations::JobAnnotations;
use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::v1beta2::ReclaimablePod;
use berth_api::{SmolStr, Time, annotations, keys};
use serde_json::Value;

use crate::copies::Delegation;
use crate::fingerprint::Fingerprint;
use crate::job_pod_set::{JobPodSet, PodSetLocation};
use crate::json;
use crate::kind::{Children, JobInput, JobKind};

#[derive(Clone, Debug)]
pub struct Job {
    pub kind: Arc<JobKind>,
    /// This field and the next three are empty if the job does not set them.
    pub queue: SmolStr,
    pub priority_class: SmolStr,
    pub prebuilt_workload: SmolStr,
    pub gated_by: SmolStr,
    pub annotations: JobAnnotations,
    pub pods_ready_timeouts: SmolStr,
    pub max_seconds: Option<i32>,
    /// What its own annotation says is to happen when it runs out of time.
    pub fails_on_timeout: Option<bool>,
    /// Its `completions` must equal its `parallelism`.
    pub completions_follow: bool,
    /// Its pods find each other by name, so they cannot take turns.
    pub has_peers: bool,
    pub controller: Option<Box<OwnerReference>>,
    pub deleting: bool,
    /// The job is not to be queued, whatever its labels say.
    pub ignored: bool,
    /// Why its pod sets or its progress cannot be read. Such a job is never started.
    pub fault: Option<Box<str>>,
    pub delegation: Delegation,
    /// Its status counts pods that run on a worker.
    pub shows_remote_pods: bool,
    /// A management cluster has sent it here, with its Workloads.
    pub is_copy: bool,
    pub state: RunState,
    pub progress: Progress,
    pub pod_sets: Box<[Fingerprint]>,
    /// Similar jobs have equal edit scopes, and may share one.
    pub edit_scope: Arc<EditScope>,
    elastic: Option<Box<Elasticity>>,
}

/// The parts of a job that starting and stopping it edit.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EditScope {
    pub(crate) places: Box<[PodSetLocation]>,
    /// The JSON of only the fields that those edits touch.
    pub(crate) excerpt: Box<str>,
}

#[derive(Clone, Debug)]
struct Elasticity {
    slice_extra: SmolStr,
    grows_in_part: bool,
    missing_annotations: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Suspended,
    /// The job is suspended, but its pod templates are not yet restored.
    Stopping,
    Running,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Some of its pods are still running or pending.
    pub active: bool,
    /// Some of its pods have been told to end, and have not yet. `active` does not count those.
    pub terminating: bool,
    /// It has been resumed, and its controller has not yet said so. Pods may be on their way that it does not count.
    pub resuming: bool,
    pub pods_ready: bool,
    /// An elastic Job counts its ready pods, since it may ask for more than it has quota for.
    pub ready_pods: Option<i32>,
    /// Its controller will not run it as it is, so it needs no quota.
    pub on_hold: bool,
    pub outcome: Option<Box<Outcome>>,
    /// When its work ended, as far as its status tells.
    pub ended_at: Option<Time>,
    /// The job has finished, but its operator keeps its pods running until this time.
    pub pods_stay_until: Option<Time>,
    /// The pods that are done.
    pub reclaimable: Box<[ReclaimablePod]>,
    /// A restart may run the finished pods again, so they keep their quota.
    pub may_restart: bool,
    /// Its operator is starting a second set of pods beside the first.
    pub upgrades: bool,
}

impl Progress {
    pub fn has_pods(&self) -> bool {
        self.active || self.terminating
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub succeeded: bool,
    pub message: SmolStr,
}

impl Job {
    /// `dependency` is the object that [`JobKind::dependency`] names, if that exists.
    pub fn read(
        kind: &Arc<JobKind>,
        object: &Value,
        dependency: Option<&Value>,
        gates: &Gates,
    ) -> Result<Self, FieldError> {
        let (it, metadata) = (JobInput { kind, job: object, dependency, gates }, json::metadata(object)?);
        let mut fault = None;
        let job_pod_sets = it.job_pod_sets().map_err(|error| fault = Some(error)).unwrap_or_default();
        let mut progress = kind.adapter.progress(it, &job_pod_sets).unwrap_or_else(|error| {
            fault.get_or_insert(error);
            // The job counts as active, so that its quota is not released on a guess.
            Progress { active: true, ..Progress::default() }
        });
        let places: Box<[_]> = job_pod_sets.iter().map(|job_pod_set| job_pod_set.place.clone()).collect();
        let ignored = kind.adapter.is_ignored(it);
        let delegation = Delegation::of(kind.managed_by(), object);
        // Its status only mirrors that of a copy, and outlasts it.
        let shows_remote_pods = progress.active && delegation == Delegation::Delegated;
        progress.active &= !shows_remote_pods;
        let last_change = || progress.outcome.as_ref().and_then(|_| last_change(&object["status"]));
        progress.ended_at = completions_reached(&object["status"]).or_else(last_change);
        progress.terminating &= delegation != Delegation::Delegated;
        Ok(Self {
            kind: Arc::clone(kind),
            queue: label(&metadata, keys::QUEUE_LABEL),
            priority_class: label(&metadata, keys::PRIORITY_CLASS_LABEL),
            prebuilt_workload: prebuilt_name(&metadata, gates),
            gated_by: gated_by(&metadata, gates),
            annotations: JobAnnotations::of(&metadata.annotations),
            pods_ready_timeouts: pods_ready_timeouts(&metadata, gates),
            max_seconds: max_seconds(&metadata),
            fails_on_timeout: annotations::read(&kind.resource.kind, &metadata.annotations)
                .0
                .limits
                .fails_on_timeout,
            completions_follow: (metadata.annotations.get(keys::JOB_COMPLETIONS_EQUAL_PARALLELISM))
                .is_some_and(|text| json::parse_bool(text) == Some(true)),
            has_peers: object["spec"]["template"]["spec"]["subdomain"].is_string(),
            controller: metadata.controller().cloned().map(Box::new),
            deleting: metadata.deletion_timestamp.is_some() && !ignored,
            ignored,
            fault: fault.map(|fault| fault.to_string().into()),
            delegation,
            shows_remote_pods,

            is_copy: metadata.labels.contains_key(keys::MULTIKUEUE_ORIGIN_LABEL),
            state: run_state(kind, object)?,
            progress,
            pod_sets: job_pod_sets.iter().map(|job_pod_set| job_pod_set.fingerprint(gates)).collect(),
            elastic: it
                .is_elastic()
                .then(|| Box::new(Elasticity::new(it, &job_pod_sets, metadata.generation))),
            edit_scope: Arc::new(EditScope {
                excerpt: excerpt(kind, object, &places).to_string().into(),
                places,
            }),
        })
    }

    pub fn pod_set_names(&self) -> impl Iterator<Item = &SmolStr> {
        self.edit_scope.places.iter().map(|place| &place.name)
    }

    /// Returns true if the job is resized by slices. One with a prebuilt Workload is not, unless it is a MultiKueue
    /// copy.
    pub fn is_elastic(&self) -> bool {
        self.elastic.is_some() && (self.prebuilt_workload.is_empty() || self.is_copy)
    }

    /// Returns true if its next slice may be admitted with only some of the pods that it adds.
    pub fn grows_in_part(&self) -> bool {
        // A worker would admit a count of its own.
        let runs_here = self.delegation != Delegation::Delegated && !self.is_copy;
        self.is_elastic() && runs_here && self.elastic.as_ref().is_some_and(|it| it.grows_in_part)
    }

    /// Returns true if a start has edited the job and no stop has undone that. Each start adds a pod set label.
    pub fn is_granted(&self) -> bool {
        self.edit_scope.excerpt.split(keys::POD_SET_LABEL).skip(1).any(|rest| rest.starts_with("\":"))
    }

    /// Returns true if fewer pods are done than have released their quota. Only a JobSet runs finished Jobs again.
    pub fn reruns(&self, given_back: &[ReclaimablePod]) -> bool {
        let is_known = self.fault.is_none() && self.progress.outcome.is_none();
        let runs_here = self.state == RunState::Running && self.delegation != Delegation::Delegated;
        let is_done = |given: &ReclaimablePod| {
            let done = self.progress.reclaimable.iter().find(|done| done.name == given.name);
            done.map_or(0, |done| done.count) >= given.count
        };
        is_known
            && runs_here
            && self.kind.children() == Children::KeepAdmission
            && !given_back.iter().all(is_done)
    }

    /// Returns the `extra` in the name of a slice made from the job as it is now, or `None` if it is not elastic.
    pub fn slice_extra(&self) -> Option<&str> {
        self.elastic.as_ref().map(|elastic| elastic.slice_extra.as_str())
    }

    /// Returns JSON patch operations that update the annotations in which an elastic job records its size.
    pub fn annotation_updates(&self) -> Vec<Value> {
        let missing = self.elastic.iter().flat_map(|elastic| &elastic.missing_annotations);
        missing.map(|(key, value)| json::add_annotation(key, value)).collect()
    }
}

impl Elasticity {
    fn new(it: JobInput, job_pod_sets: &[JobPodSet], generation: i64) -> Self {
        let mut annotations = it.kind.adapter.elastic_annotations(it, job_pod_sets);
        let of_cluster =
            annotations.iter().find(|(key, value)| *key == keys::RAYCLUSTER_GENERATION && !value.is_empty());
        let slice_extra =
            of_cluster.map_or(generation.to_string(), |(_, cluster)| format!("{generation}_{cluster}"));
        annotations.retain(|(key, value)| it.annotation(key) != Some(value));
        Self {
            slice_extra: slice_extra.into(),
            grows_in_part: it.grows_in_part(),
            missing_annotations: annotations,
        }
    }
}

/// A Job says this when its last pod has succeeded. It is complete only once their finalizers are gone, which a pod
/// webhook that is down can delay.
fn completions_reached(status: &Value) -> Option<Time> {
    let is_met = |it: &&Value| it["type"] == "SuccessCriteriaMet" && it["reason"] == "CompletionsReached";
    latest(
        json::items(&status["conditions"]).filter(is_met).map(|condition| &condition["lastTransitionTime"]),
    )
}

/// Each kind has its own word for its end, if it has no condition for it.
fn last_change(status: &Value) -> Option<Time> {
    let of_conditions = json::items(&status["conditions"]).map(|condition| &condition["lastTransitionTime"]);
    latest(
        ["completionTime", "endTime", "terminationTime"]
            .map(|field| &status[field])
            .into_iter()
            .chain(of_conditions),
    )
}

pub(crate) fn latest<'a>(times: impl Iterator<Item = &'a Value>) -> Option<Time> {
    times.filter_map(|time| time.as_str()?.parse().ok()).map(Time).max()
}

pub(crate) fn label(metadata: &ObjectMeta, key: &str) -> SmolStr {
    metadata.labels.get(key).cloned().unwrap_or_default()
}

/// Returns the name of the object's prebuilt Workload, which is empty if it has none.
pub fn prebuilt_name(metadata: &ObjectMeta, gates: &Gates) -> SmolStr {
    prebuilt_annotation(metadata, gates).cloned().unwrap_or_else(|| label(metadata, keys::PREBUILT_WORKLOAD))
}

/// Returns the annotation if it counts, and so stands in for the label.
pub(crate) fn prebuilt_annotation<'a>(metadata: &'a ObjectMeta, gates: &Gates) -> Option<&'a SmolStr> {
    let name = metadata.annotations.get(keys::PREBUILT_WORKLOAD).filter(|name| !name.is_empty())?;
    let is_outranked = !gates.enabled(Gate::WorkloadIdentifierAnnotations)
        && !label(metadata, keys::PREBUILT_WORKLOAD).is_empty();
    (is_named_by_annotation(name, gates) && !is_outranked).then_some(name)
}

/// With the gate off, only a name that is too long for a label goes in an annotation.
pub(crate) fn is_named_by_annotation(workload: &str, gates: &Gates) -> bool {
    gates.enabled(Gate::WorkloadIdentifierAnnotations) || workload.len() > 63
}

/// Returns the text of its own timeouts, or the empty one if it has none or their gate is off.
pub fn pods_ready_timeouts(metadata: &ObjectMeta, gates: &Gates) -> SmolStr {
    let text = metadata.annotations.get(keys::WAIT_FOR_PODS_READY);
    text.filter(|_| gates.enabled(Gate::WorkloadLevelWaitForPodsReady)).cloned().unwrap_or_default()
}

pub(crate) fn gated_by(metadata: &ObjectMeta, gates: &Gates) -> SmolStr {
    let annotation = metadata.annotations.get(keys::ADMISSION_GATED_BY);
    annotation.filter(|_| gates.enabled(Gate::AdmissionGatedBy)).cloned().unwrap_or_default()
}

pub(crate) fn max_seconds(metadata: &ObjectMeta) -> Option<i32> {
    metadata.labels.get(keys::MAX_EXEC_TIME_LABEL)?.parse().ok().filter(|seconds| *seconds > 0)
}

pub(crate) fn stopping_mark() -> String {
    json::pointer_to("/metadata/annotations", keys::STOPPING)
}

pub(crate) fn run_state(kind: &JobKind, object: &Value) -> Result<RunState, FieldError> {
    Ok(match kind.suspend.is_suspended(object)? {
        false => RunState::Running,
        true if object.pointer(&stopping_mark()).is_some_and(|mark| mark == "true") => RunState::Stopping,
        true => RunState::Suspended,
    })
}

fn excerpt(kind: &JobKind, object: &Value, places: &[PodSetLocation]) -> Value {
    let (edited, mark) = (kind.adapter.edited_fields(places), stopping_mark());
    let own = [kind.suspend.pointer.as_str(), &mark].into_iter().chain(kind.quirks.template_lock);
    let mut excerpt = Value::Null;
    let own = own.chain(kind.quirks.stuck_status.map(|status| status.pointer));
    for pointer in own.chain(edited.iter().map(String::as_str)) {
        json::project(object, pointer, &mut excerpt);
    }
    // No edit changes the generated labels. Blanking them lets most jobs share one edit scope.
    for place in places {
        let labels =
            excerpt.pointer_mut(&format!("{}/metadata/labels", place.pointer)).and_then(Value::as_object_mut);
        let generated = labels
            .into_iter()
            .flatten()
            .filter(|(key, _)| kind.quirks.generated_labels.contains(&key.as_str()));
        generated.for_each(|(_, value)| *value = "".into());
    }
    excerpt
}
