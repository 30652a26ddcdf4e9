//! The pod sets of a job, and where each is kept.

use std::borrow::Cow;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use serde_json::Value;

use crate::json;
use crate::pod_set_info::{self, PodSetInfo};
use crate::run::Grant;

/// The most pod sets that a Workload can have.
pub(crate) const MAX_POD_SETS: usize = 18;

/// One pod set of a job.
#[derive(Debug)]
pub(crate) struct JobPodSet<'a> {
    pub(crate) place: PodSetLocation,
    /// Where its template comes from.
    pub(crate) origin: SmolStr,
    /// The template of the pods as they will run, including what the operator adds.
    pub(crate) template: Cow<'a, Value>,
    pub(crate) count: i32,
    pub(crate) min_count: Option<i32>,
    pub(crate) ranks: Ranks,
}

impl<'a> JobPodSet<'a> {
    pub(crate) fn new(name: &str, pointer: &str, template: Cow<'a, Value>, count: i32) -> Self {
        let place = PodSetLocation { name: name.into(), pointer: pointer.into(), template: None };
        Self {
            origin: place.pointer.clone(),
            place,
            template,
            count,
            min_count: None,
            ranks: Ranks::default(),
        }
    }

    /// Writes the admission at `pointer` instead of in the template, for a kind whose operator merges the two.
    pub(crate) fn granted_at(mut self, pointer: &str) -> Self {
        self.place.pointer = pointer.into();
        self.place.template = Some(Box::new(PodSetInfo::new(self.count, &self.template)));
        self
    }

    pub(crate) fn has_containers(&self) -> bool {
        self.template["spec"]["containers"][0].is_object()
    }
}

/// Where an admission is written for one pod set.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSetLocation {
    pub(crate) name: SmolStr,
    pub(crate) pointer: SmolStr,
    /// The pod template's own values, if the template is not at `pointer`.
    template: Option<Box<PodSetInfo>>,
}

impl PodSetLocation {
    /// Returns a template of only what `grant` adds, and the pod set's template with it added. The error describes a
    /// conflict.
    pub(crate) fn additions(&self, grant: &Grant) -> Result<(Value, Value), String> {
        let mut added = Value::Object(serde_json::Map::new());
        let mut whole = self.template.as_ref().map(|own| own.template()).unwrap_or_default();
        pod_set_info::merge(&mut whole, grant)?;
        pod_set_info::merge(&mut added, grant)?;
        Ok((added, whole))
    }
}

/// The labels that number the pods of a pod set.
#[derive(Clone, Debug, Default)]
pub struct Ranks {
    pub index_label: Option<SmolStr>,
    pub sub_group_label: Option<SmolStr>,
    pub sub_group_count: Option<i32>,
}

pub(crate) fn check_job_pod_sets(job_pod_sets: &[JobPodSet]) -> Result<(), FieldError> {
    match job_pod_sets.len() {
        0 => return Err(FieldError::required("spec", "at least one pod set")),
        count if count > MAX_POD_SETS => {
            return Err(FieldError::malformed(
                "spec",
                format!("has {count} pod sets, and at most {MAX_POD_SETS} can be queued"),
            ));
        }
        _ => {}
    }
    for (index, job_pod_set) in job_pod_sets.iter().enumerate() {
        let path = || json::path(&job_pod_set.origin);
        if !job_pod_set.has_containers() {
            return Err(FieldError::required(path().child("spec.containers"), ""));
        } else if job_pod_sets[..index].iter().any(|earlier| earlier.place.name == job_pod_set.place.name) {
            return Err(FieldError::invalid(
                path(),
                &job_pod_set.place.name,
                "another pod set has this name",
            ));
        } else if job_pod_set.count < 0 {
            return Err(FieldError::invalid(
                path(),
                job_pod_set.count,
                "the number of pods may not be negative",
            ));
        }
    }
    Ok(())
}
