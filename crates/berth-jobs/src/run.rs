//! Starting and stopping a job, one patch at a time.

use berth_api::v1beta2::PodSetUpdate;
use berth_api::{SmolStr, keys};
use serde_json::Value;

use crate::job::{Job, RunState, stopping_mark};
use crate::json;
use crate::pod_set_info::PodSetInfo;

/// What an admission gives one pod set.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub count: i32,
    /// From the flavors, the queues and each admission check, in that order.
    pub updates: Vec<PodSetUpdate>,
    pub scheduling_gates: Vec<SmolStr>,
}

/// A JSON patch that holds only the intended change.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The patch goes to the status subresource.
    pub status: bool,
    pub patch: json_patch::Patch,
    /// The job's state once the patch is stored.
    pub leaves: RunState,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StartError {
    #[error("the admission has {granted} pod sets, but the job has {needed}")]
    PodSetCount { granted: usize, needed: usize },
    #[error("pod set {pod_set}: {conflict}")]
    Conflict { pod_set: SmolStr, conflict: String },
    #[error("{0}")]
    Shape(Box<str>),
}

impl Job {
    /// Returns the next edit that moves a suspended job towards running.
    pub fn start(&self, grants: &[Grant]) -> Result<Edit, StartError> {
        let before = self.excerpt();
        if let Some(fault) = &self.fault {
            return Err(StartError::Shape(fault.clone()));
        }
        if self.edit_scope.places.len() != grants.len() {
            return Err(StartError::PodSetCount {
                granted: grants.len(),
                needed: self.edit_scope.places.len(),
            });
        }
        let (mut after, adapter) = (before.clone(), self.kind.adapter);
        for ((place, pod_set), grant) in self.edit_scope.places.iter().zip(&self.pod_sets).zip(grants) {
            if pod_set.min_count.is_some() {
                adapter.resize(&mut after, grant.count);
            }
            adapter
                .grant(&mut after, place, grant)
                .map_err(|conflict| StartError::Conflict { pod_set: place.name.clone(), conflict })?;
        }
        if let Some(unlock) = self.unlock(&before).filter(|_| after != before) {
            return Ok(unlock);
        }
        if self.kind.quirks.edited_only_when_stopped && after != before {
            return Ok(edit(&before, &after, RunState::Suspended));
        }
        self.kind.suspend.resume(&mut after);
        Ok(edit(&before, &after, RunState::Running))
    }

    /// Returns the next edit towards a suspended job with the templates of `original`, or `None` if none is due.
    ///
    /// That is one step where the kind allows it, since an operator may act on each change of a spec. Otherwise it
    /// takes up to three: suspend and mark the job, clear the lock, then restore and unmark it. The mark lets another
    /// leader finish the steps.
    pub fn stop(&self, original: Option<&[PodSetInfo]>) -> Option<Edit> {
        let before = self.excerpt();
        let mut restored = before.clone();
        self.restore(&mut restored, original.unwrap_or_default());
        match self.state {
            RunState::Running if self.kind.suspend.with_templates && original.is_some() => {
                self.kind.suspend.suspend(&mut restored);
                json::remove(&mut restored, &stopping_mark());
                Some(edit(&before, &restored, RunState::Suspended))
            }
            RunState::Running => Some(self.interrupt()),
            _ if self.kind.quirks.edited_only_when_stopped && self.progress.active => None,
            RunState::Suspended if restored == before => self.set_stopping_status(&before),
            RunState::Suspended | RunState::Stopping => self.unlock(&before).or_else(|| {
                json::remove(&mut restored, &stopping_mark());
                Some(edit(&before, &restored, RunState::Suspended))
            }),
        }
    }

    pub(crate) fn restore(&self, job: &mut Value, original: &[PodSetInfo]) {
        let original = if original.len() == self.edit_scope.places.len() { original } else { &[] };
        for (pod_set, pod_set_info) in self.pod_sets.iter().zip(original) {
            if pod_set.min_count.is_some() && pod_set.count != pod_set_info.count {
                self.kind.adapter.resize(job, pod_set_info.count);
            }
        }
        self.kind.adapter.restore(&self.kind, job, &self.edit_scope.places, original);
    }

    /// Returns the first step of a stop. It changes even a suspended job, so a start that is still in flight will
    /// conflict.
    pub fn interrupt(&self) -> Edit {
        let before = self.excerpt();
        let mut after = before.clone();
        self.kind.suspend.suspend(&mut after);
        json::set(&mut after, &stopping_mark(), "true".into());
        edit(&before, &after, RunState::Stopping)
    }

    /// Only suspends the job, as is done for the child of another job.
    pub fn suspend(&self) -> Edit {
        let before = self.excerpt();
        let mut after = before.clone();
        self.kind.suspend.suspend(&mut after);
        edit(&before, &after, RunState::Suspended)
    }

    /// Returns the next edit towards a suspended child without its last admission, or `None` if none is due. `original`
    /// finds a pod set of its ancestor's Workload by name.
    pub fn clear_admission<'a>(&self, original: impl Fn(&str) -> Option<&'a PodSetInfo>) -> Option<Edit> {
        let ([place], before) = (&*self.edit_scope.places, self.excerpt()) else { return None };
        let mut after = before.clone();
        let template = after.pointer_mut(&place.pointer)?;
        original(template["metadata"]["labels"][keys::POD_SET_LABEL].as_str()?)?.remove_admission(template);
        if after == before {
            return None;
        }
        // Removing the label makes this happen only once, even if a webhook puts back some of what was removed.
        json::remove(
            &mut after,
            &json::pointer_to(&format!("{}/metadata/labels", place.pointer), keys::POD_SET_LABEL),
        );
        Some(match self.state {
            RunState::Running => self.suspend(),
            _ => self.unlock(&before).unwrap_or_else(|| edit(&before, &after, self.state)),
        })
    }

    fn set_stopping_status(&self, before: &Value) -> Option<Edit> {
        let status = self.kind.quirks.stuck_status?;
        let mut after = before.clone();
        *after.pointer_mut(status.pointer).filter(|value| *value == status.stuck)? = status.stopping.into();
        Some(Edit { status: true, ..edit(before, &after, self.state) })
    }

    fn unlock(&self, before: &Value) -> Option<Edit> {
        let lock = self
            .kind
            .quirks
            .template_lock
            .filter(|lock| before.pointer(lock).is_some_and(|value| !value.is_null()))?;
        let mut after = before.clone();
        json::remove(&mut after, lock);
        Some(Edit { status: true, ..edit(before, &after, self.state) })
    }

    fn excerpt(&self) -> Value {
        serde_json::from_str(&self.edit_scope.excerpt).unwrap_or_default()
    }
}

pub(crate) fn edit(before: &Value, after: &Value, leaves: RunState) -> Edit {
    Edit { status: false, patch: json_patch::diff(before, after), leaves }
}
