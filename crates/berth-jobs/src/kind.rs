//! What sets one kind of job apart from another.

use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::resource::Resource;
use berth_api::{SmolStr, keys};
use serde_json::Value;

use crate::dependency::Dependency;
use crate::description::Rules;
use crate::job::Progress;
use crate::job_pod_set::{JobPodSet, PodSetLocation, check_job_pod_sets};
use crate::json;
use crate::pod_set_info::{self, PodSetInfo};
use crate::run::Grant;

/// A kind of job. Places in an object are JSON pointers.
#[derive(Debug)]
pub struct JobKind {
    pub resource: Resource,
    pub(crate) suspend: SuspendField,
    pub(crate) quirks: Quirks,
    pub(crate) rules: Rules,
    pub(crate) adapter: &'static dyn Adapter,
}

impl JobKind {
    /// Returns true if its jobs may be resized while they run. See [`Job::slice_extra`](crate::Job::slice_extra).
    pub(crate) fn can_be_elastic(&self) -> bool {
        self.quirks.elastic != Elastic::Never
    }

    pub fn children(&self) -> Children {
        self.quirks.children
    }

    pub(crate) fn managed_by(&self) -> Option<&str> {
        self.rules.managed_by.as_ref().map(|field| field.0.as_str())
    }
}

/// The field that suspends a job. Any value but `suspended` lets it run.
#[derive(Debug)]
pub(crate) struct SuspendField {
    pub(crate) pointer: SmolStr,
    pub(crate) suspended: Value,
    pub(crate) running: Value,
    /// The write that suspends a running job may change its pod templates too.
    pub(crate) with_templates: bool,
}

impl SuspendField {
    pub(crate) fn flag(pointer: &str) -> Self {
        Self { pointer: pointer.into(), suspended: true.into(), running: false.into(), with_templates: false }
    }

    pub(crate) fn is_suspended(&self, job: &Value) -> Result<bool, FieldError> {
        match self.suspended.as_bool() {
            Some(suspended) => {
                Ok(json::read::<Option<bool>>(job, &self.pointer)?.is_some_and(|flag| flag == suspended))
            }
            None => Ok(json::at(job, &self.pointer) == Some(&self.suspended)),
        }
    }

    pub(crate) fn suspend(&self, job: &mut Value) {
        json::set(job, &self.pointer, self.suspended.clone());
    }

    pub(crate) fn resume(&self, job: &mut Value) {
        json::set(job, &self.pointer, self.running.clone());
    }
}

/// The ways in which a built-in kind differs from the usual behaviour.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks {
    /// A status field that keeps pod templates from changing until it is cleared.
    pub(crate) template_lock: Option<&'static str>,
    /// Its operator lets templates change only while the job stays suspended and has no pods.
    pub(crate) edited_only_when_stopped: bool,
    /// A status in which the operator does not notice a suspension.
    pub(crate) stuck_status: Option<StuckStatus>,
    pub(crate) children: Children,
    /// Template labels that the API server adds. Stopping a job leaves them.
    pub(crate) generated_labels: &'static [&'static str],
    /// The generated labels that its Workload does not copy.
    pub(crate) private_labels: &'static [&'static str],
    pub(crate) dependencies: &'static [Dependency],
    pub(crate) elastic: Elastic,
    pub(crate) refuses_prebuilt: bool,
    /// Kueue does not validate this kind's pod set groups, so jobs with invalid ones exist.
    pub(crate) any_groups: bool,
    /// The kind's own validation applies even to a job that names no queue.
    pub(crate) always_checked: bool,
    /// Its pod sets are its own templates and counts, so no two managers read it differently.
    pub(crate) read_verbatim: bool,
}

/// While a suspended job has `stuck` in the status field at `pointer`, it stops only once `stopping` is written there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StuckStatus {
    pub(crate) pointer: &'static str,
    pub(crate) stuck: &'static str,
    pub(crate) stopping: &'static str,
}

/// How an operator treats the child jobs that it creates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Children {
    /// It stops and starts them together with their owner.
    #[default]
    Follow,
    /// It suspends its Jobs, and later adds the next admission to what they have of the last one.
    KeepAdmission,
    /// It never suspends or resumes its RayClusters, but it replaces one that is deleted.
    IgnoreSuspension,
    /// It keeps its RayCluster for a time after its own end, suspended or not.
    OutliveOwner,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Elastic {
    #[default]
    Never,
    /// Its templates get the scheduling gate for elastic jobs.
    Gated,
    /// The child job that it creates gets the gates.
    ThroughChild,
}

/// A job, with everything that is needed to read it.
#[derive(Clone, Copy)]
pub(crate) struct JobInput<'a> {
    pub(crate) kind: &'a JobKind,
    pub(crate) job: &'a Value,
    pub(crate) dependency: Option<&'a Value>,
    pub(crate) gates: &'a Gates,
}

impl<'a> JobInput<'a> {
    pub(crate) fn job_pod_sets(self) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let job_pod_sets = self.kind.adapter.job_pod_sets(self)?;
        // The API server has already validated a batch Job, the only kind that is not a CRD.
        if !self.kind.quirks.always_checked {
            check_job_pod_sets(&job_pod_sets)?;
        }
        Ok(job_pod_sets)
    }

    pub(crate) fn annotation(self, key: &str) -> Option<&'a str> {
        self.job["metadata"]["annotations"][key].as_str()
    }

    pub(crate) fn asks_to_be_elastic(self) -> bool {
        self.annotation(keys::ELASTIC_JOB) == Some("true")
            && self.gates.enabled(Gate::ElasticJobsViaWorkloadSlices)
    }

    pub(crate) fn is_elastic(self) -> bool {
        self.kind.can_be_elastic() && self.asks_to_be_elastic()
    }

    pub(crate) fn scale_up_strategy(self) -> Option<&'a str> {
        let is_on = self.gates.enabled(Gate::ElasticJobsViaWorkloadSlicesWithPartialReplicaScaleUp);
        self.annotation(keys::SCALE_UP_STRATEGY).filter(|_| is_on)
    }

    pub(crate) fn grows_in_part(self) -> bool {
        self.scale_up_strategy() == Some("partial")
    }
}

/// Reads and edits the jobs of one kind. The default methods follow the kind's description.
pub(crate) trait Adapter: Sync + std::fmt::Debug {
    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        it.kind.rules.job_pod_sets(it.job)
    }

    /// `job_pod_sets` is empty if the pod sets cannot be read.
    fn progress(&self, it: JobInput, _slots: &[JobPodSet]) -> Result<Progress, FieldError> {
        it.kind.rules.progress(it.job)
    }

    /// Applies the kind's own webhook rules.
    fn validate(&self, new: JobInput, _old: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
        Ok(new.kind.rules.refusals(new.job))
    }

    /// Returns true if the job is to be left alone, even if it names a queue.
    fn is_ignored(&self, it: JobInput) -> bool {
        it.kind.rules.ignores(it.job)
    }

    /// Returns the kind and name of another object that the job's pod sets depend on.
    fn dependency(&self, _: JobInput) -> Option<(Dependency, SmolStr)> {
        None
    }

    /// Applies the kind's own defaults to a new job that is queued.
    fn add_defaults(&self, _job: &mut Value, _: &Gates) {}

    /// Returns the annotations that an elastic job should have.
    fn elastic_annotations(&self, _: JobInput, _: &[JobPodSet]) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Returns every field that the three methods below read or write.
    fn edited_fields(&self, places: &[PodSetLocation]) -> Vec<String> {
        template_fields(places)
    }

    /// Writes one pod set's admission into the job. The error describes a conflict.
    fn grant(&self, job: &mut Value, place: &PodSetLocation, grant: &Grant) -> Result<(), String> {
        grant_template(job, place, grant)
    }

    /// Undoes [`Self::grant`]. `original` has an entry for each place, or none.
    fn restore(&self, kind: &JobKind, job: &mut Value, places: &[PodSetLocation], original: &[PodSetInfo]) {
        restore_templates(kind, job, places, original);
    }

    /// Sets the count of a pod set that has a `min_count`.
    fn resize(&self, _job: &mut Value, _count: i32) {}
}

pub(crate) fn template_fields(places: &[PodSetLocation]) -> Vec<String> {
    let fields = |place: &PodSetLocation| PodSetInfo::FIELDS.map(|field| format!("{}{field}", place.pointer));
    places.iter().flat_map(fields).collect()
}

pub(crate) fn grant_template(job: &mut Value, place: &PodSetLocation, grant: &Grant) -> Result<(), String> {
    job.pointer_mut(&place.pointer).map_or(Ok(()), |template| pod_set_info::merge(template, grant))
}

pub(crate) fn restore_templates(
    kind: &JobKind,
    job: &mut Value,
    places: &[PodSetLocation],
    original: &[PodSetInfo],
) {
    for (place, pod_set_info) in places.iter().zip(original) {
        if let Some(template) = job.pointer_mut(&place.pointer) {
            pod_set_info.restore(template, kind.quirks.generated_labels);
        }
    }
}
