//! Gives a running slice its job's size after a shrink, although it has given back the quota of more pods than that
//! size allows for.
//!
//! The count is in the spec and `reclaimablePods` in the status, so they cannot fall in one write. Between the two, the
//! slice would pay for fewer pods than run. An annotation holds the charge steady meanwhile.

use berth_api::annotations::NEEDED_PODS;
use berth_api::v1beta2::ReclaimablePod;
use berth_api::{Map, SmolStr};
use berth_jobs::pointer_to;
use serde_json::json;

use super::spec::{add_annotation, resize};
use crate::base::{Action, Lane, Write, add, remove};
use crate::store::{GroupStatus, JobEntry, PodSetShape, Store, WorkloadEntry};

/// Returns each pod set's count once it is as near to the job's as the pods that it pays for allow.
fn final_counts(slice: &WorkloadEntry, job: &JobEntry) -> Vec<i32> {
    let pairs = slice.shapes.iter().zip(&job.job.pod_sets);
    pairs.map(|(shape, own)| shape.count.min(own.count.max(slice.needed_pods(shape, true)))).collect()
}

fn patch(slice: &WorkloadEntry, operation: serde_json::Value) -> Write {
    Write::new(Lane::Decide, slice.target(), Action::Patch(vec![operation]))
}

/// Returns the first write, if the counts are to fall.
pub(super) fn begin(store: &Store, slice: &WorkloadEntry, job: &JobEntry) -> Option<Write> {
    let is_due = |((shape, count), own): ((&PodSetShape, i32), &berth_jobs::Fingerprint)| {
        count < shape.count && count == own.count
    };
    let mut pod_sets = slice.shapes.iter().zip(final_counts(slice, job)).zip(&job.job.pod_sets);
    // A worker would get the lower count without the annotation.
    let runs_here = slice.held().is_some() && store.dispatch_check(slice).is_none();
    (runs_here && store.is_live() && store.reclaims_pods() && pod_sets.any(is_due)).then(|| {
        let needed = |shape: &PodSetShape| (shape.name.clone(), slice.needed_pods(shape, true));
        let needed: Map<i32> = slice.shapes.iter().map(needed).collect();
        patch(slice, add_annotation(slice, NEEDED_PODS, &json!(needed).to_string()))
    })
}

/// Returns the next write for a slice that has the annotation. The last one takes it off.
pub(super) fn go_on(slice: &WorkloadEntry, job: &JobEntry) -> Write {
    // No pod loses its quota, so none has to end first.
    let lower_counts = || resize(slice, &final_counts(slice, job), &GroupStatus::default());
    let next = slice.held().and_then(|_| lower_counts().or_else(|| lower_reclaimable(slice)));
    next.unwrap_or_else(|| patch(slice, remove(&pointer_to("/metadata/annotations", NEEDED_PODS))))
}

fn lower_reclaimable(slice: &WorkloadEntry) -> Option<Write> {
    let unneeded = |name: &SmolStr| {
        let shape = slice.shapes.iter().find(|shape| shape.name == *name);
        shape.map_or(0, |shape| shape.count - slice.needed_pods(shape, true))
    };
    let stored = &slice.status.reclaimable_pods;
    stored.iter().any(|it| it.count > unneeded(&it.name)).then(|| {
        let lowered =
            stored.iter().map(|it| ReclaimablePod { name: it.name.clone(), count: unneeded(&it.name) });
        let lowered: Vec<_> = lowered.filter(|it| it.count > 0).collect();
        Write::new(
            Lane::Decide,
            slice.target(),
            Action::PatchStatus(vec![add("/status/reclaimablePods", lowered)]),
        )
    })
}
