//! Elastic jobs. Growing takes a new Workload, a *slice*, which replaces the one that holds the quota.

use std::sync::Arc;

use berth_api::annotations::EXTENSION;
use berth_api::gates::Gate;
use berth_api::v1beta2::WorkloadSpec;
use berth_api::{Map, SmolStr, keys};
use berth_engine::WorkloadId;
use berth_jobs::{RunState, workload_name};

use super::matching::{describes, runs_unedited};
use super::spec::resize;
use super::{WorkloadOwner, reclaimed, workloads_of};
use crate::base::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, QUOTA_RESERVED};
use crate::base::{Action, Draft, Lane, Write, add};
use crate::lifecycle::AssignmentUpdate;
use crate::scheduler::Scheduler;
use crate::store::{GroupStatus, JobEntry, PodGroupId, Store, WorkloadEntry, keeps_quota};

pub(crate) const REPLACED: &str = "WorkloadSliceReplaced";
pub(crate) const OUT_OF_SYNC: &str = "OutOfSync";

type Slice<'a> = (WorkloadId, &'a WorkloadEntry);

/// Returns whether it is a slice that has had its turn. It is kept as a record, and says nothing of its job any more.
pub(crate) fn is_past(workload: &WorkloadEntry) -> bool {
    let ended = workload.status.affirmed(FINISHED).filter(|_| workload.details().chain.is_some());
    ended.is_some_and(|finished| matches!(finished.reason.as_str(), REPLACED | OUT_OF_SYNC))
}

fn has_same_pod_sets(slice: &WorkloadEntry, entry: &JobEntry) -> bool {
    let names = || slice.shapes.iter().map(|shape| &shape.name);
    // A slice follows its job's counts, and nothing else: larger pods would run on the old charge.
    let mut pairs = slice.pod_sets.iter().zip(&entry.job.pod_sets);
    let is_alike = names().len() == entry.job.pod_sets.len()
        && (entry.job.is_copy || pairs.all(|(stored, own)| stored.fingerprint.containers == own.containers));
    // Pod sets are paired by their order, so another manager's slice may not differ in that.
    let is_compatible = names().zip(entry.job.pod_set_names()).all(|(stored, own)| stored == own)
        && (is_alike || runs_unedited(slice, entry));
    entry.job.fault.is_some() || (is_compatible && slice.max_seconds == entry.job.max_seconds)
}

/// Returns the slice that holds the job's quota, or else the one that waits for all of it.
pub(super) fn current_slice<'a>(store: &'a Store, job: &'a JobEntry) -> Option<Slice<'a>> {
    let slices = || workloads_of(store, job).filter(|(_, slice)| has_same_pod_sets(slice, job));
    let holding = slices().filter(|(_, slice)| slice.held().is_some());
    holding.max_by_key(|(_, slice)| (keeps_quota(slice), slice.created, &slice.key)).or_else(|| {
        // The earlier slice has the history: its back-off, or that it is deactivated.
        let follows = |slice: &WorkloadEntry| {
            slices().any(|(_, it)| slice.details().replaces.as_ref() == Some(&it.key))
        };
        let first =
            slices().min_by_key(|(_, it)| (it.deleting, it.is_finished(), follows(it), it.created, &it.key));
        first.filter(|(_, slice)| {
            job.job.state == RunState::Running || job.job.is_copy || describes(slice, job)
        })
    })
}

/// Returns the slice that holds too little for the job as it is now.
pub(crate) fn outgrown_slice<'a>(store: &'a Store, job: &'a JobEntry) -> Option<&'a WorkloadEntry> {
    let (_, slice) =
        job.is_elastic().then(|| current_slice(store, job))?.filter(|(_, slice)| keeps_quota(slice))?;
    let reclaims = store.reclaims_pods();
    let held = slice.shapes.iter().map(|shape| slice.granted_pods(&shape.name, reclaims));
    let counts = job.job.pod_sets.iter().map(|pod_set| pod_set.count);
    let needed: Vec<_> = if reclaims { job.needed_pods(slice).collect() } else { counts.collect() };
    // A copy is resized only after its next slice has been admitted.
    (job.job.is_copy || needed.into_iter().zip(held).any(|(needed, held)| needed > held)).then_some(slice)
}

/// Returns whether the pods that the slice covers are ready. Those beyond it are gated, and cannot be.
pub(crate) fn has_its_share_ready(slice: &WorkloadEntry, job: &JobEntry) -> bool {
    matches!((&slice.shapes[..], job.job.progress.ready_pods), ([shape], Some(ready)) if ready >= slice.granted_pods(&shape.name, false))
}

/// Returns the slice that waits to replace the outgrown one.
fn next_slice(store: &Store, job: &JobEntry) -> Option<WorkloadId> {
    let outgrown = outgrown_slice(store, job)?;
    let waiting = workloads_of(store, job).filter(|(_, slice)| {
        let is_open = !slice.status.holds(QUOTA_RESERVED) && !slice.is_finished() && !slice.deleting;
        is_open && slice.details().replaces.as_ref() == Some(&outgrown.key) && has_same_pod_sets(slice, job)
    });
    waiting.min_by_key(|(_, slice)| &slice.key).map(|(id, _)| id)
}

/// Returns the owner of a slice beside its job's current one.
pub(super) fn owner_of_slice<'a>(store: &'a Store, id: WorkloadId, job: &'a JobEntry) -> WorkloadOwner<'a> {
    if next_slice(store, job) == Some(id) { WorkloadOwner::Next(job) } else { WorkloadOwner::Stray(job) }
}

pub(crate) fn lacks_next_slice(store: &Store, job: &JobEntry) -> bool {
    !job.job.is_copy && outgrown_slice(store, job).is_some() && workloads_of(store, job).nth(1).is_none()
}

/// Returns the job's draft as a slice of its chain.
pub(super) fn slice_draft(store: &Store, entry: &JobEntry, draft: &Draft) -> Option<Arc<Draft>> {
    let (job, extra) = (&entry.job, entry.job.slice_extra()?);
    let outgrown = outgrown_slice(store, entry);
    let named = |extra: &str| {
        workload_name(&job.kind.resource, entry.target.key.name(), &entry.uid, extra, &store.settings().gates)
    };
    // A RayCluster that is made anew counts its generations from 1 again, so an earlier slice may have the name.
    let is_taken = |name: &SmolStr| {
        let namesake = store.workloads().find(&entry.target.key.sibling(name));
        namesake.is_some_and(|(_, it)| is_past(it) || outgrown.is_some_and(|outgrown| outgrown.key == it.key))
    };
    let others = (1..).map(|number: u64| named(&format!("{extra}_{number}")));
    let name = std::iter::once(named(extra)).chain(others).find(|name| !is_taken(name))?;
    Some(draft.edited(|slice| {
        let chain =
            outgrown.map_or(name.as_str(), |it| it.details().chain.as_deref().unwrap_or(it.key.name()));
        let annotations = &mut slice.metadata.annotations;
        annotations.insert(keys::ELASTIC_JOB.into(), "true".into());
        annotations.insert(keys::WORKLOAD_SLICE_NAME.into(), chain.into());
        if let Some(outgrown) = outgrown {
            let extension = Some(outgrown.details().extension).filter(|seconds| *seconds > 0);
            annotations.extend(extension.map(|seconds| (EXTENSION.into(), format!("{seconds}s").into())));
            annotations.insert(keys::WORKLOAD_SLICE_REPLACEMENT_FOR.into(), outgrown.key.text().clone());
            // The job's templates hold what its start added, which a later stop has to take out again.
            for (pod_set, original) in slice.spec.pod_sets.iter_mut().zip(&outgrown.pod_sets) {
                original.info.restore(&mut pod_set.template, &[]);
                // The chain outlasts a stop, so its name may stay.
                pod_set.template["metadata"]["annotations"][keys::WORKLOAD_SLICE_NAME] = chain.into();
            }
        }
        set_minimums(&mut slice.spec, entry, outgrown);
        slice.metadata.name = name.clone();
    }))
}

/// A job that grows in part can start with as few pods as it first did. `earlier` has those numbers, if it is given.
pub(super) fn set_minimums(spec: &mut WorkloadSpec, entry: &JobEntry, earlier: Option<&WorkloadEntry>) {
    for (index, pod_set) in spec.pod_sets.iter_mut().enumerate().filter(|_| entry.job.grows_in_part()) {
        let stored = earlier.and_then(|it| it.pod_sets.get(index)).map(|it| it.fingerprint);
        let least = stored.map_or(pod_set.count, |it| it.min_count.unwrap_or(it.count));
        pod_set.min_count = Some(least.min(pod_set.count));
    }
}

/// No count may be below its minimum, so that falls first.
fn lower_minimums(slice: &WorkloadEntry, counts: &[i32]) -> Option<Write> {
    let pod_sets = slice.pod_sets.iter().zip(counts).enumerate();
    let too_high = pod_sets.filter(|(_, (stored, count))| stored.fingerprint.min_count > Some(**count));
    let operations: Vec<_> =
        too_high.map(|(index, (_, count))| add(&format!("/spec/podSets/{index}/minCount"), count)).collect();
    (!operations.is_empty()).then(|| Write::new(Lane::Decide, slice.target(), Action::Patch(operations)))
}

/// A slice shrinks in place, and the next one follows the job in both directions.
pub(super) fn resize_slice(store: &Store, slice: &WorkloadEntry, job: &JobEntry) -> Option<Write> {
    let name = slice
        .details()
        .chain
        .as_ref()
        .filter(|_| job.is_elastic() && job.job.fault.is_none() && !job.job.is_copy)?;
    if slice.details().needed_pods.is_some() {
        return Some(reclaimed::go_on(slice, job));
    }
    let is_binding = slice.status.holds(QUOTA_RESERVED);
    let reclaimed = |index: usize| {
        slice.shapes.get(index).filter(|_| is_binding).map_or(0, |it| it.count - slice.needed_pods(it, true))
    };
    let counts = job.job.pod_sets.iter().zip(job.needed_pods(slice)).enumerate();
    // While it holds quota, reclaimed pods stay so, and must not be taken off twice.
    let counts: Vec<_> =
        counts.map(|(index, (own, needed))| own.count.max(needed.saturating_add(reclaimed(index)))).collect();
    let pod_group = store.pods().pod_group(&PodGroupId::Chain(slice.key.sibling(name)));
    let no_pods = GroupStatus::default();
    let own_counts: Vec<_> = job.job.pod_sets.iter().map(|pod_set| pod_set.count).collect();
    lower_minimums(slice, &own_counts)
        .or_else(|| resize(slice, &counts, pod_group.map_or(&no_pods, |pod_group| &pod_group.status)))
        .or_else(|| reclaimed::begin(store, slice, job))
}

/// Returns the slice that this one is to replace, while that holds quota.
pub(crate) fn predecessor_of<'a>(store: &'a Store, slice: &WorkloadEntry) -> Option<&'a WorkloadEntry> {
    let (_, earlier) = store.workloads().find(slice.details().replaces.as_ref()?)?;
    // A job lets only one next slice ask for quota. Without a job several may, and they cannot all have the same.
    let has_rival = slice.is_ownerless()
        && store.workloads().successors_of(earlier).any(|(_, it)| it.key != slice.key && !it.is_finished());
    (earlier.is_sibling_of(slice) && earlier.held().is_some() && !has_rival).then_some(earlier)
}

/// Returns whether it is a slice whose ProvisioningRequest is only for the pods that it adds.
pub(crate) fn is_provisioned_in_steps(store: &Store, slice: &WorkloadEntry) -> bool {
    slice.details().chain.is_some()
        && store.settings().gates.enabled(Gate::ElasticJobsViaWorkloadSlicesForProvisioningRequests)
}

/// Returns the last admitted slice before this one, unless an eviction has since taken its pods off their nodes.
pub(crate) fn last_admitted<'a>(store: &'a Store, slice: &'a WorkloadEntry) -> Option<&'a WorkloadEntry> {
    // Slices without an owner could name each other in a circle.
    const FARTHEST: usize = 64;
    let earlier = |later: &&'a WorkloadEntry| {
        let was_evicted = later.status.scheduling_stats.as_ref().is_some_and(|it| !it.evictions.is_empty());
        let (_, earlier) = store.workloads().find(later.details().replaces.as_ref()?)?;
        (earlier.is_sibling_of(later) && !was_evicted).then_some(earlier)
    };
    let mut chain = std::iter::successors(earlier(&slice), earlier).take(FARTHEST);
    chain.find(|it| it.status.holds(ADMITTED)).filter(|it| !it.status.holds(EVICTED))
}

/// Returns the pods of each pod set that run on an earlier slice, and that this one takes over with its quota.
pub(crate) fn inherited_pods(store: &Store, slice: &WorkloadEntry) -> Option<Map<i32>> {
    let earlier = match slice.held() {
        None => predecessor_of(store, slice).filter(|it| it.run_start().is_some()),
        Some(_) if slice.run_start().is_some() => None,
        // The job may have started while this reservation was being written, or another manager may have made it.
        Some(_) => {
            let job = store.jobs().get(slice.job.as_ref()?)?;
            last_admitted(store, slice).filter(|_| job.job.state == RunState::Running)
        }
    };
    Some(earlier?.pods_allowed())
}

/// Returns whether it is a slice whose empty pod sets may get other flavors as they grow.
pub(super) fn changes_flavors(store: &Store, slice: &WorkloadEntry) -> bool {
    slice.details().chain.is_some()
        && store.settings().gates.enabled(Gate::ElasticJobsViaWorkloadSlicesFlavorChangeFromZero)
}

/// Returns whether the next slice may give that pod set another flavor: it has no pods, and its template does not
/// hold the present flavor's selector or tolerations.
pub(crate) fn may_leave_flavor(store: &Store, slice: &WorkloadEntry, pod_set: &str) -> bool {
    let is_unbound = |index: usize| {
        let Some(target) = &slice.job else { return Some(slice.is_ownerless()) };
        // Until it runs, its start may still write the flavor.
        let job = &store.jobs().get(target).filter(|it| it.job.state == RunState::Running)?.job;
        let (own, original) = (job.pod_sets.get(index)?, slice.pod_sets.get(index)?.fingerprint);
        Some((own.nodes, own.tolerations) == (original.nodes, original.tolerations))
    };
    let empty = slice.shapes.iter().position(|shape| shape.name == pod_set && shape.count == 0);
    changes_flavors(store, slice) && empty.and_then(is_unbound).unwrap_or(false)
}

/// Returns whether the places that it would take over are being changed.
pub(crate) fn awaits_assignment_update(store: &Store, scheduler: &Scheduler, slice: &WorkloadEntry) -> bool {
    let earlier = slice.details().replaces.as_ref().and_then(|key| store.workloads().id(key));
    matches!(earlier.and_then(|id| scheduler.assignment_update(id)), Some(AssignmentUpdate::Placed(_)))
}

/// Returns whether a reservation that takes over its places is under way.
pub(crate) fn is_being_replaced(store: &Store, scheduler: &Scheduler, slice: &WorkloadEntry) -> bool {
    store.workloads().successors_of(slice).any(|(id, _)| scheduler.intents().reservation(id).is_some())
}
