//! Whether a Workload still stands for its job.

use berth_jobs::copies::Delegation;
use berth_jobs::{Fingerprint, Job, PodSetInfo, RunState};

use crate::base::conditions::{ADMITTED, Conditions, EVICTED};
use crate::store::{JobEntry, Phase, WorkloadEntry};

pub(super) fn describes(workload: &WorkloadEntry, entry: &JobEntry) -> bool {
    let job = &entry.job;
    // Halfway through a stop, a job looks neither started nor restored.
    if job.state == RunState::Stopping {
        return true;
    }
    // One that cannot be read is not known to differ. But it cannot start either, so it must not sit on quota.
    if job.fault.is_some() {
        let is_due =
            workload.active && matches!(Phase::of(&workload.status), Phase::Reserved | Phase::Admitted);
        return !(is_due && job.state == RunState::Suspended);
    }
    workload.max_seconds == job.max_seconds
        && (has_its_pod_sets(workload, job) || runs_unedited(workload, entry))
}

fn has_its_pod_sets(workload: &WorkloadEntry, job: &Job) -> bool {
    let admission = workload.status.admission.as_deref();
    // A start adds tolerations, selectors and annotations, and may lower a count.
    let may_have_started =
        was_started(workload, job) || (admission.is_some() && job.state == RunState::Running);
    // A copy runs where its management cluster's Workload says.
    let may_move = !may_have_started && job.state == RunState::Suspended && !job.is_copy;
    // A stop gives a job its Workload's annotations, and a prebuilt one may ask for a topology without any.
    let may_have_lost_topology =
        !job.prebuilt_workload.is_empty() && workload.status.condition(EVICTED).is_some();
    let alike = |index: usize, own: &Fingerprint, stored: &Fingerprint| {
        // A slice has a minimum of its own, and its job is not resized to what it is granted.
        let min_count = stored.min_count.filter(|_| !job.is_elastic());
        let granted =
            admission.filter(|_| min_count.is_some()).and_then(|it| it.pod_set_assignments.get(index)?.count);
        let counts_agree = match granted {
            Some(granted) => {
                own.count == granted || (own.count == stored.count && job.state == RunState::Suspended)
            }
            None => own.count == stored.count,
        };
        let topologies_agree =
            own.topology == stored.topology || (may_have_lost_topology && own.topology.is_none());
        counts_agree
            && (own.min_count, own.containers) == (min_count, stored.containers)
            && (may_have_started || own.tolerations == stored.tolerations)
            && (!may_move || (own.nodes == stored.nodes && topologies_agree))
    };
    let mut pairs = job.pod_sets.iter().zip(&workload.pod_sets).enumerate();
    workload.pod_sets.len() == job.pod_sets.len()
        && pairs.all(|(index, (own, stored))| alike(index, own, &stored.fingerprint))
}

/// Returns false while an admitted job is still just as its user left it.
pub(super) fn was_started(workload: &WorkloadEntry, job: &Job) -> bool {
    let is_untouched = || {
        job.state == RunState::Suspended
            && Phase::of(&workload.status) == Phase::Admitted
            && !job.is_copy
            && !runs_on_a_worker(workload, job)
            && !job.is_granted()
    };
    workload.status.holds(ADMITTED) && !is_untouched()
}

/// It stays suspended here all the while.
fn runs_on_a_worker(workload: &WorkloadEntry, job: &Job) -> bool {
    workload.status.cluster_name.is_some() && job.delegation == Delegation::Impossible
}

/// Returns whether the job is as it was when it started on this admission. If its pod sets differ from the Workload's
/// all the same, another manager has read it differently, and that is put right once the quota is gone.
pub(super) fn runs_unedited(workload: &WorkloadEntry, entry: &JobEntry) -> bool {
    let job = &entry.job;
    let is_under_way = match Phase::of(&workload.status) {
        Phase::Admitted => job.state != RunState::Suspended || runs_on_a_worker(workload, job),
        Phase::Evicted | Phase::Finished => workload.status.holds(ADMITTED),
        Phase::Waiting | Phase::Reserved => false,
    };
    let is_unedited = |digest| workload.job_digest.map_or(entry.is_as_found, |noted| noted == digest);
    is_under_way && job.digest().is_some_and(is_unedited)
}

/// Returns what each of the job's pod sets had before its start.
pub(super) fn templates_before_start(workload: &WorkloadEntry, job: &Job) -> Vec<PodSetInfo> {
    let own = job.pod_set_names().zip(&job.pod_sets).enumerate();
    let original = own.map(|(index, (name, own))| {
        // Those of a prebuilt Workload may have other names.
        let by_order = Some(index).filter(|_| workload.pod_sets.len() == job.pod_sets.len());
        let place = workload.shapes.iter().position(|shape| shape.name == *name).or(by_order);
        place.map_or_else(|| PodSetInfo::none(own.count), |place| workload.pod_sets[place].info.clone())
    });
    original.collect()
}
