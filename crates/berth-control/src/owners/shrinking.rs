//! An elastic Job that gives up pods for a preemptor. `docs/waste.md` gives the rules.
//!
//! Its parallelism is lowered, so that its controller ends pods without counting them as failed. Once its slice has
//! shrunk, the parallelism is raised again, and a new slice waits for the pods that it has lost.

use berth_api::annotations::{SHRUNK, Shrunk};
use berth_engine::Elastic;
use berth_jobs::{RunState, pointer_to};

use super::current_workload;
use crate::base::{Action, Event, Lane, Write, add, remove};
use crate::scheduler::Scheduler;
use crate::store::{JobEntry, Phase, Store, WorkloadEntry, job_of, keeps_quota};

const PARALLELISM: &str = "/spec/parallelism";

fn pods_of(entry: &JobEntry) -> Option<i32> {
    entry.job.pod_sets.first().map(|it| it.count).filter(|_| entry.job.kind.resource.is("batch/v1", "Job"))
}

/// Returns how far the slice's Job can shrink, and how far it is shrinking.
pub(crate) fn elasticity(store: &Store, slice: &WorkloadEntry) -> Option<Elastic> {
    let details = Some(slice.details()).filter(|it| it.chain.is_some() && !it.is_copy)?;
    let entry = slice.job.as_ref().and_then(|job| store.jobs().get(job));
    let stated = entry.map_or(&details.annotations, |it| &it.job.annotations);
    let ([shape], min_pods) = (&slice.shapes[..], stated.min_pods().or(stated.shrunk().map(|it| it.to))?)
    else {
        return None;
    };
    let pods = slice.granted_pods(&shape.name, store.reclaims_pods());
    let (wanted, runs) = match entry {
        Some(entry) => {
            (pods_of(entry)?, entry.job.state == RunState::Running && !entry.job.completions_follow)
        }
        // A snapshot has no jobs.
        None if !store.is_live() && job_of(slice).0 == "Job" => {
            (stated.shrunk().map_or(pods, |it| it.to), true)
        }
        None => return None,
    };
    let can_shrink = runs
        && Phase::of(&slice.status) == Phase::Admitted
        && slice.needed_pods(shape, store.reclaims_pods()) == shape.count
        && store.dispatch_check(slice).is_none()
        && store.live_pods().of(slice).excess().is_empty();
    let min_pods = if can_shrink { min_pods } else { pods };
    Some(Elastic { pods, min_pods, shrinks_to: (wanted <= pods && wanted > 0).then_some(wanted) })
}

/// Returns true once the slice has given back the quota and the places of all but so many pods.
fn has_shrunk(store: &Store, slice: &WorkloadEntry, pods: i32) -> bool {
    let assignments = slice.held().into_iter().flat_map(|it| &it.pod_set_assignments);
    let domains = assignments.filter_map(|it| it.topology_assignment.as_ref()?.decode().ok()).flatten();
    let places = domains.fold(0, |sum: i32, it| sum.saturating_add(it.count));
    slice.shapes.iter().all(|it| slice.needed_pods(it, store.reclaims_pods()) <= pods && places <= it.count)
}

pub(super) fn plan_shrink(store: &Store, scheduler: &Scheduler, entry: &JobEntry) -> Option<Write> {
    let (stated, pods) = (entry.job.annotations.shrunk(), entry.job.is_elastic().then(|| pods_of(entry))??);
    let (slice, path) = (current_workload(store, entry), pointer_to("/metadata/annotations", SHRUNK));
    let patch = |operations| Write::new(Lane::Decide, entry.target.clone(), Action::Patch(operations));
    // A size that its user has set since is theirs to keep.
    let ours = stated.filter(|it| it.to == pods);
    if let Some((id, slice)) = slice
        && let Some((to, by)) = scheduler.shrink_of(id).filter(|(to, _)| *to < pods)
    {
        let shrunk = Shrunk { from: ours.map_or(pods, |it| it.from), to };
        let by = store.workloads().get(by)?.named_for(slice);
        let event =
            Event::normal("Shrunk", format!("Keeps {to} of its pods, to make room for workload {by}"));
        return Some(
            patch(vec![add(PARALLELISM, to), add(&path, shrunk.to_string())]).with(&entry.target, event),
        );
    }
    let is_under_way =
        |it: Shrunk| slice.is_some_and(|(_, slice)| keeps_quota(slice) && !has_shrunk(store, slice, it.to));
    let restore = ours.map(|it| add(PARALLELISM, it.from));
    (stated.is_some() && !ours.is_some_and(is_under_way))
        .then(|| patch(restore.into_iter().chain([remove(&path)]).collect()))
}
