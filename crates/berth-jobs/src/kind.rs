//! What sets one kind of job apart from another.

use berth_api::SmolStr;
use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::resource::Resource;
use serde_json::Value;

use crate::batch;
use crate::job::Progress;

/// A description of a kind. Places in an object are JSON pointers.
#[derive(Debug)]
pub struct JobKind {
    /// Its name in the Configuration's `integrations.frameworks`.
    pub framework: &'static str,
    pub resource: Resource,
    pub(crate) suspend: &'static str,
    /// A status field that keeps pod templates from changing until it is cleared.
    pub(crate) template_lock: Option<&'static str>,
    /// Template labels that the API server adds. Stopping a job leaves them.
    pub(crate) generated_labels: &'static [&'static str],
    /// The generated labels that its Workload does not copy.
    pub(crate) private_labels: &'static [&'static str],
    /// What [`Shape::slots`] and [`Shape::resize`] use, apart from the templates.
    pub(crate) size_fields: &'static [&'static str],
    pub(crate) shape: &'static dyn Shape,
}

/// What pointers alone cannot say about a kind.
pub(crate) trait Shape: Sync + std::fmt::Debug {
    fn slots(&self, job: &Value) -> Result<Vec<Slot>, FieldError>;

    fn progress(&self, job: &Value, slots: &[Slot]) -> Result<Progress, FieldError>;

    /// Sets the count of a slot that has a `min_count`.
    fn resize(&self, job: &mut Value, slot: &Slot, count: i32);

    /// The kind's own webhook rules.
    fn validate(&self, new: &Value, old: Option<&Value>) -> Result<Vec<FieldError>, FieldError>;
}

/// Where a job keeps one pod set.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(crate) name: SmolStr,
    pub(crate) template: String,
    pub(crate) count: i32,
    pub(crate) min_count: Option<i32>,
    pub(crate) index_label: Option<&'static str>,
}

static BUILT: [&JobKind; 1] = [&batch::JOB];

pub fn built_kinds() -> &'static [&'static JobKind] {
    &BUILT
}

pub fn built_kind(framework: &str) -> Option<&'static JobKind> {
    BUILT.into_iter().find(|kind| kind.framework == framework)
}

pub fn enabled_kinds(settings: &Settings) -> impl Iterator<Item = &'static JobKind> {
    BUILT.into_iter().filter(|kind| settings.integrations.enables(kind.framework))
}
