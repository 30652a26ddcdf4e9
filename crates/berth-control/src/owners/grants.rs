//! What an admission adds to a job's pod templates.

use berth_api::gates::Gate;
use berth_api::v1beta2::{Admission, PodSetAssignment, PodSetUpdate};
use berth_api::{keys, names};
use berth_engine::WorkloadId;
use berth_jobs::copies::Delegation;
use berth_jobs::{Edit, Grant, RunState, StartError};

use super::children::waits_for_children;
use super::job::edit;
use super::slices::{changes_flavors, is_provisioned_in_steps};
use crate::base::Write;
use crate::scheduler::Scheduler;
use crate::store::{JobEntry, Store, WorkloadEntry, may_start};

pub(super) enum Start {
    /// The job is not suspended, or not admitted.
    NotDue,
    MissingFlavor(String),
    Impossible(StartError),
    Next(Edit),
}

pub(super) fn next_start(
    store: &Store,
    scheduler: &Scheduler,
    job: &JobEntry,
    id: WorkloadId,
    workload: &WorkloadEntry,
) -> Start {
    let due = job.job.state == RunState::Suspended
        && job.job.fault.is_none()
        && may_start(workload)
        && (job.job.delegation == Delegation::Delegated || store.dispatch_check(workload).is_none())
        && scheduler.intents().preemption(id).is_none()
        && !waits_for_children(store, job, workload);
    let Some(admission) = workload.held().filter(|_| due) else { return Start::NotDue };
    start_with(store, job, workload, admission)
}

/// Returns the write that would start a suspended job on that admission.
pub(crate) fn start_on(
    store: &Store,
    job: &JobEntry,
    workload: &WorkloadEntry,
    admission: &Admission,
) -> Option<Write> {
    match start_with(store, job, workload, admission) {
        Start::Next(next) if job.job.state == RunState::Suspended => Some(edit(job, next)),
        _ => None,
    }
}

fn start_with(store: &Store, job: &JobEntry, workload: &WorkloadEntry, admission: &Admission) -> Start {
    let grants = admission
        .pod_set_assignments
        .iter()
        .map(|assignment| grant_for(store, workload, admission, assignment));
    match grants.collect::<Result<Vec<_>, _>>() {
        Err(missing) => Start::MissingFlavor(missing),
        Ok(grants) => job.job.start(&grants).map_or_else(Start::Impossible, Start::Next),
    }
}

pub(crate) fn grant_for(
    store: &Store,
    workload: &WorkloadEntry,
    admission: &Admission,
    assignment: &PodSetAssignment,
) -> Result<Grant, String> {
    let gates = store.settings().gates;
    let shape = workload.shapes.iter().find(|shape| shape.name == assignment.name);
    let count = assignment.count.or(shape.map(|shape| shape.count)).unwrap_or_default();
    // The template is not written again, so a flavor that may yet change goes on each pod instead.
    let may_change = count == 0 && changes_flavors(store, workload);
    let mut own = if may_change { PodSetUpdate::default() } else { flavor_update(store, assignment)? };
    let mut scheduling_gates = Vec::new();
    own.labels.insert(keys::POD_SET_LABEL.into(), assignment.name.clone());
    if workload.details().is_copy {
        own.labels.insert(keys::MULTIKUEUE_WORKER_POD_LABEL.into(), "true".into());
    }
    if gates.enabled(Gate::AssignQueueLabelsForPods) {
        let queues = [
            (keys::LOCAL_QUEUE_LABEL, workload.local_queue.name()),
            (keys::CLUSTER_QUEUE_LABEL, &admission.cluster_queue),
        ];
        let fits = |key, name| {
            if key == keys::CLUSTER_QUEUE_LABEL { names::dns_label(name) } else { names::label_value(name) }
                .is_ok()
        };
        own.labels.extend(
            queues
                .into_iter()
                .filter(|(key, name)| fits(*key, *name))
                .map(|(key, name)| (key.into(), name.into())),
        );
    }
    if let Some(first) = &workload.details().chain {
        own.annotations.insert(keys::WORKLOAD_SLICE_NAME.into(), first.clone());
    }
    own.annotations.insert(keys::WORKLOAD_ANNOTATION.into(), workload.key.name().into());
    if gates.enabled(Gate::TopologyAwareScheduling) {
        // An elastic job's pod set may be empty now, and its template is not written again.
        let will_be_placed = workload.details().chain.is_some()
            && assignment.flavors.values().any(|flavor| store.has_topology(flavor));
        if assignment.topology_assignment.is_some() || will_be_placed {
            scheduling_gates.push(keys::TOPOLOGY_GATE.into());
            if !shape.is_some_and(|shape| shape.names_topology_mode()) {
                own.annotations.insert(keys::UNCONSTRAINED_TOPOLOGY.into(), "true".into());
            }
        }
    }
    let checked = store.workloads().variant_in_use(workload).unwrap_or(workload);
    let of_checks = check_updates(checked, &assignment.name).cloned().map(|mut update| {
        // Later pods have other requests, and a pod's node selector can only grow. So each gets these as it is ungated.
        if is_provisioned_in_steps(store, workload) {
            update.node_selector.clear();
            update.annotations.remove(keys::CONSUMED_REQUEST);
        }
        update
    });
    Ok(Grant { count, updates: std::iter::once(own).chain(of_checks).collect(), scheduling_gates })
}

/// Returns the node selector and the tolerations of the pod set's flavors.
fn flavor_update(store: &Store, assignment: &PodSetAssignment) -> Result<PodSetUpdate, String> {
    let mut update = PodSetUpdate::default();
    for name in assignment.flavors.values() {
        let flavor =
            store.flavors().get(name).ok_or_else(|| format!("ResourceFlavor {name} doesn't exist"))?;
        update.node_selector.extend(flavor.spec.node_labels.clone());
        update.tolerations.extend_from_slice(&flavor.spec.tolerations);
    }
    Ok(update)
}

/// Returns the flavors for an elastic job's pod, if its template may lack them.
pub(super) fn late_flavors(
    store: &Store,
    slice: &WorkloadEntry,
    pod_set: &str,
) -> Result<Option<PodSetUpdate>, String> {
    let mut assignments = slice.held().into_iter().flat_map(|it| &it.pod_set_assignments);
    let own = assignments.find(|it| it.name == pod_set).filter(|_| changes_flavors(store, slice));
    own.map(|assignment| flavor_update(store, assignment)).transpose()
}

fn check_updates<'a>(
    workload: &'a WorkloadEntry,
    pod_set: &'a str,
) -> impl Iterator<Item = &'a PodSetUpdate> {
    let checks = workload.status.admission_checks.iter();
    checks.filter_map(move |check| check.pod_set_updates.iter().find(|update| update.name == pod_set))
}

/// An elastic job's templates were written for an earlier slice. Its pods also get what the checks of this one ask.
pub(super) fn late_grant(slice: &WorkloadEntry, pod_set: &str) -> Grant {
    let placing = |update: &PodSetUpdate| {
        let mut annotations = update.annotations.clone();
        annotations.retain(|key, _| key.starts_with("autoscaling.x-k8s.io/"));
        PodSetUpdate { annotations, node_selector: update.node_selector.clone(), ..PodSetUpdate::default() }
    };
    Grant { updates: check_updates(slice, pod_set).map(placing).collect(), ..Grant::default() }
}
