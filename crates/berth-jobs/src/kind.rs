//! What sets one kind of job apart from another.

use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::resource::Resource;
use berth_api::{SmolStr, keys};
use serde_json::Value;

use crate::dependency::Dependency;
use crate::description::Rules;
use crate::directives::{self, PodSetInfo};
use crate::job::Progress;
use crate::json;
use crate::run::Grant;
use crate::slot::{Place, Slot, check_slots};

/// A kind of job. Places in an object are JSON pointers.
#[derive(Debug)]
pub struct JobKind {
    pub resource: Resource,
    pub(crate) suspend: Switch,
    pub(crate) habits: Habits,
    pub(crate) rules: Rules,
    pub(crate) shape: &'static dyn Shape,
}

impl JobKind {
    /// Whether its jobs may ask to be resized while they run. See [`Job::slice_extra`](crate::Job::slice_extra).
    pub(crate) fn can_be_elastic(&self) -> bool {
        self.habits.elastic != Elastic::Never
    }

    pub fn children(&self) -> Children {
        self.habits.children
    }

    pub(crate) fn managed_by(&self) -> Option<&str> {
        self.rules.managed_by.as_ref().map(|field| field.0.as_str())
    }
}

/// The field that holds a job back. Any value but `suspended` lets it run.
#[derive(Debug)]
pub(crate) struct Switch {
    pub(crate) pointer: SmolStr,
    pub(crate) suspended: Value,
    pub(crate) running: Value,
    /// The write that suspends a running job may change its pod templates too.
    pub(crate) with_templates: bool,
}

impl Switch {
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

/// Where a built-in kind departs from the rule.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Habits {
    /// A status field that keeps pod templates from changing until it is cleared.
    pub(crate) template_lock: Option<&'static str>,
    /// Its operator lets templates change only while the job stays suspended and has no pods.
    pub(crate) edited_at_rest: bool,
    /// A status in which its operator overlooks a suspension.
    pub(crate) overlooks: Option<Overlooked>,
    pub(crate) children: Children,
    /// Template labels that the API server adds. Stopping a job leaves them.
    pub(crate) generated_labels: &'static [&'static str],
    /// The generated labels that its Workload does not copy.
    pub(crate) private_labels: &'static [&'static str],
    pub(crate) dependencies: &'static [Dependency],
    pub(crate) elastic: Elastic,
    pub(crate) refuses_prebuilt: bool,
    /// Kueue takes any pod set group of this kind, so jobs with odd ones exist.
    pub(crate) any_groups: bool,
    /// Its own rules bind even a job that names no queue.
    pub(crate) always_checked: bool,
    /// Its pod sets are its own templates and counts, so no two managers read it differently.
    pub(crate) read_verbatim: bool,
}

/// While a suspended job has `stuck` in the status field at `pointer`, it stops only once `stopping` is written there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overlooked {
    pub(crate) pointer: &'static str,
    pub(crate) stuck: &'static str,
    pub(crate) stopping: &'static str,
}

/// What an operator leaves undone for the jobs that it creates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Children {
    /// Nothing: it stops and starts them as their owner says.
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
    /// The job that it creates gets them.
    ThroughChild,
}

/// A job, with all that its reading depends on.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub(crate) kind: &'a JobKind,
    pub(crate) job: &'a Value,
    pub(crate) dependency: Option<&'a Value>,
    pub(crate) gates: &'a Gates,
}

impl<'a> Reading<'a> {
    pub(crate) fn slots(self) -> Result<Vec<Slot<'a>>, FieldError> {
        let slots = self.kind.shape.slots(self)?;
        // The API server has checked the only kind that is no CRD.
        if !self.kind.habits.always_checked {
            check_slots(&slots)?;
        }
        Ok(slots)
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
}

/// How a kind is read and edited. By default, just as its description says.
pub(crate) trait Shape: Sync + std::fmt::Debug {
    fn slots<'a>(&self, it: Reading<'a>) -> Result<Vec<Slot<'a>>, FieldError> {
        it.kind.rules.slots(it.job)
    }

    /// `slots` is empty if they cannot be read.
    fn progress(&self, it: Reading, _slots: &[Slot]) -> Result<Progress, FieldError> {
        it.kind.rules.progress(it.job)
    }

    /// The kind's own webhook rules.
    fn validate(&self, new: Reading, _old: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
        Ok(new.kind.rules.refusals(new.job))
    }

    /// Whether the job is to be left alone, even if it names a queue.
    fn is_ignored(&self, it: Reading) -> bool {
        it.kind.rules.ignores(it.job)
    }

    /// The kind and name of another object that its pod sets depend on.
    fn dependency(&self, _: Reading) -> Option<(Dependency, SmolStr)> {
        None
    }

    /// The kind's own defaults, for a new job that is queued.
    fn add_defaults(&self, _job: &mut Value, _: &Gates) {}

    /// The annotations that an elastic job should have.
    fn elastic_annotations(&self, _: Reading, _: &[Slot]) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Every field that the three methods below read or write.
    fn edited_fields(&self, places: &[Place]) -> Vec<String> {
        template_fields(places)
    }

    /// The error describes a conflict.
    fn grant(&self, job: &mut Value, place: &Place, grant: &Grant) -> Result<(), String> {
        grant_template(job, place, grant)
    }

    /// Undoes [`Self::grant`]. `original` has an entry for each place, or none.
    fn restore(&self, kind: &JobKind, job: &mut Value, places: &[Place], original: &[PodSetInfo]) {
        restore_templates(kind, job, places, original);
    }

    /// Sets the count of a slot that has a `min_count`.
    fn resize(&self, _job: &mut Value, _count: i32) {}
}

pub(crate) fn template_fields(places: &[Place]) -> Vec<String> {
    let fields = |place: &Place| PodSetInfo::FIELDS.map(|field| format!("{}{field}", place.pointer));
    places.iter().flat_map(fields).collect()
}

pub(crate) fn grant_template(job: &mut Value, place: &Place, grant: &Grant) -> Result<(), String> {
    job.pointer_mut(&place.pointer).map_or(Ok(()), |template| directives::merge(template, grant))
}

pub(crate) fn restore_templates(kind: &JobKind, job: &mut Value, places: &[Place], original: &[PodSetInfo]) {
    for (place, directives) in places.iter().zip(original) {
        if let Some(template) = job.pointer_mut(&place.pointer) {
            directives.restore(template, kind.habits.generated_labels);
        }
    }
}
