//! The pod sets of a job, and where each is kept.

use std::borrow::Cow;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use serde_json::Value;

use crate::directives::{self, PodSetInfo};
use crate::json;
use crate::run::Grant;

/// The most that a Workload can have.
pub(crate) const MOST_POD_SETS: usize = 18;

/// One pod set of a job.
#[derive(Debug)]
pub(crate) struct Slot<'a> {
    pub(crate) place: Place,
    /// Where its template comes from.
    pub(crate) origin: SmolStr,
    /// As its pods will be, which may be more than the job spells out.
    pub(crate) template: Cow<'a, Value>,
    pub(crate) count: i32,
    pub(crate) min_count: Option<i32>,
    pub(crate) ranks: Ranks,
}

impl<'a> Slot<'a> {
    pub(crate) fn new(name: &str, pointer: &str, template: Cow<'a, Value>, count: i32) -> Self {
        let place = Place { name: name.into(), pointer: pointer.into(), template: None };
        Self {
            origin: place.pointer.clone(),
            place,
            template,
            count,
            min_count: None,
            ranks: Ranks::default(),
        }
    }

    /// For a kind whose operator adds an admission to the template, once it is written at `pointer`.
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
pub(crate) struct Place {
    pub(crate) name: SmolStr,
    pub(crate) pointer: SmolStr,
    /// Where the pod template itself is elsewhere: what it has.
    template: Option<Box<PodSetInfo>>,
}

impl Place {
    /// A template of only what `grant` brings, and the pod set's own with that added. The error describes a conflict.
    pub(crate) fn additions(&self, grant: &Grant) -> Result<(Value, Value), String> {
        let mut added = Value::Object(serde_json::Map::new());
        let mut whole = self.template.as_ref().map(|own| own.template()).unwrap_or_default();
        directives::merge(&mut whole, grant)?;
        directives::merge(&mut added, grant)?;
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

pub(crate) fn check_slots(slots: &[Slot]) -> Result<(), FieldError> {
    match slots.len() {
        0 => return Err(FieldError::required("spec", "at least one pod set")),
        count if count > MOST_POD_SETS => {
            return Err(FieldError::malformed(
                "spec",
                format!("has {count} pod sets, and at most {MOST_POD_SETS} can be queued"),
            ));
        }
        _ => {}
    }
    for (index, slot) in slots.iter().enumerate() {
        let path = || json::path(&slot.origin);
        if !slot.has_containers() {
            return Err(FieldError::required(path().child("spec.containers"), ""));
        } else if slots[..index].iter().any(|earlier| earlier.place.name == slot.place.name) {
            return Err(FieldError::invalid(path(), &slot.place.name, "another pod set has this name"));
        } else if slot.count < 0 {
            return Err(FieldError::invalid(path(), slot.count, "the number of pods may not be negative"));
        }
    }
    Ok(())
}
