//! Changes to a stored assignment: a delayed placement, the replacement of a failed host, and the way out of maintenance.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::{CheckState, DelayedTopologyRequestState as Delay};
use berth_engine::{TopologyAssignment, WorkloadId};
use jiff::Timestamp;

use super::assignments::{Layout, layout_of, topology_flavor};
use super::moves::redirect;
use super::{FailedPlacement, Hit, TopologyState};
use crate::base::{Effects, later};
use crate::lifecycle::{AssignmentUpdate, EvictionReason};
use crate::owners;
use crate::scheduler::model::encode;
use crate::scheduler::{Scheduler, describe};
use crate::store::{Mode, NodeSync, Store, WorkloadEntry, keeps_quota};

/// New room brings a retry at once. This one finds new victims, as after a change of priority or policy.
const RETRY: Duration = Duration::from_secs(30);
/// The first repeat of a warning shows that its cause lasts. Later ones come before the Event expires, after an hour.
const FIRST_REPEAT: Duration = Duration::from_secs(5);
const LATER_REPEATS: Duration = Duration::from_mins(30);

/// A failed host is only listed for so long. It may come back, or be the first of a whole rack.
const GRACE: Duration = Duration::from_secs(1);

/// The limit of `status.unhealthyNodes`.
const MOST_FAILED_HOSTS: usize = 8;

enum Need {
    /// Holds the flavor of each pod set that is still to be placed.
    Placement(Vec<Option<SmolStr>>),
    Replacement(BTreeSet<SmolStr>),
    Trimming(Vec<Option<TopologyAssignment>>),
}

impl TopologyState {
    /// Works out what the Workload's assignment and its pods need. Returns whether that changes its charge.
    pub(crate) fn before_plan(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        key: &Key,
        now: Timestamp,
        effects: &mut Effects,
    ) -> bool {
        if store.node_sync() != NodeSync::Complete || store.mode() != Mode::Leading {
            return false;
        }
        let found = store.workloads().find(key);
        let layout = found.and_then(|(_, workload)| kept_layout(store, workload));
        let kept = found.zip(layout.as_ref());
        let (failed, mut review_at) = kept
            .map(|((_, it), layout)| self.failed_hosts(store, scheduler, it, layout, now))
            .unwrap_or_default();
        let mut is_updated = false;
        if let Some((id, workload)) = found {
            let topology_assignments =
                layout.iter().flat_map(|layout| layout.topology_assignments.iter().flatten());
            self.set_hosts(id, topology_assignments.flat_map(TopologyAssignment::hosts).cloned().collect());
            self.unplaced.remove(&id);
            self.failed_placements.remove(&id);
            let grace_end = self.grace_end(store, id, &failed, now);
            review_at = review_at.into_iter().chain(grace_end).min();
            if !matches!(
                scheduler.assignment_update(id),
                Some(
                    AssignmentUpdate::Placed(_)
                        | AssignmentUpdate::Trimmed(_)
                        | AssignmentUpdate::Moving { .. }
                )
            ) {
                let mut hit = Hit::on(store, scheduler, (id, workload), now);
                let assignment_update = match hit.take_if(|hit| hit.notice_at() <= now) {
                    Some(hit) => Some(hit.leave(store, scheduler, workload)),
                    None => redirect(store, scheduler, (id, workload)).or_else(|| {
                        let need = self.need_of(store, scheduler, workload, layout.as_ref()?, &failed)?;
                        self.next_update(store, scheduler, id, layout.as_ref()?, need, grace_end.is_some())
                    }),
                };
                review_at = review_at.into_iter().chain(hit.map(|hit| hit.notice_at())).min();
                is_updated = matches!(
                    assignment_update,
                    Some(AssignmentUpdate::Placed(_) | AssignmentUpdate::Moving { .. })
                );
                scheduler.set_assignment_update(id, assignment_update);
            }
            if self.unplaced.contains(&id) {
                review_at = review_at.into_iter().chain([later(now, RETRY)]).min();
                store.enqueue_workloads(scheduler.adopt_preemptions(store), effects);
            } else {
                scheduler.stop_making_room(id);
            }
            review_at = review_at.into_iter().chain(self.repeat_warning(id, workload, now, effects)).min();
            self.reviews.remove(&id);
            self.reviews.extend(review_at.map(|time| (id, time)));
        }
        self.assign_domains(store, scheduler, key, layout.as_ref(), &failed, effects);
        is_updated
    }

    /// Says again that its placement fails, if that is due. Returns when it is next due.
    fn repeat_warning(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        now: Timestamp,
        effects: &mut Effects,
    ) -> Option<Timestamp> {
        let (due, warning) = (self.next_warnings.remove(&id), self.placement_warning(id)?);
        let next = match due {
            None => later(now, FIRST_REPEAT),
            Some(due) if due > now => due,
            Some(_) => {
                effects.record(workload.target(), warning, now);
                later(now, LATER_REPEATS)
            }
        };
        self.next_warnings.insert(id, next);
        Some(next)
    }

    /// Enqueues the holders that wait for room, if there may be more. Returns true if it did.
    pub(crate) fn retry_unplaced(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        effects: &mut Effects,
    ) -> bool {
        let generation = scheduler.engine().capacity_generation();
        if std::mem::replace(&mut self.capacity_generation, generation) == generation
            || self.unplaced.is_empty()
        {
            return false;
        }
        let unplaced = std::mem::take(&mut self.unplaced);
        store.enqueue_workloads(unplaced, effects);
        true
    }

    /// Returns when its failed hosts are to be replaced, if that is still to come.
    fn grace_end(
        &mut self,
        store: &Store,
        id: WorkloadId,
        failed: &BTreeSet<SmolStr>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        // In a snapshot, nothing comes back.
        if failed.is_empty() || !store.is_live() {
            self.failing_since.remove(&id);
            return None;
        }
        Some(later(*self.failing_since.entry(id).or_insert(now), GRACE)).filter(|end| *end > now)
    }

    fn next_update(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        id: WorkloadId,
        layout: &Layout,
        need: Need,
        is_in_grace: bool,
    ) -> Option<AssignmentUpdate> {
        let (workload, gates) = (store.workloads().get(id)?, &store.settings().gates);
        let can_wait = !gates.enabled(Gate::TASFailedNodeReplacementFailFast);
        let most_hosts =
            if gates.enabled(Gate::TASReplaceMultipleFailedNodes) { MOST_FAILED_HOSTS } else { 1 };
        let outcome = match &need {
            Need::Trimming(topology_assignments) => Ok(topology_assignments.clone()),
            Need::Placement(flavors) => scheduler.place_pods(id, &layout.pod_sets, flavors),
            Need::Replacement(hosts) if is_in_grace && hosts.len() <= most_hosts => {
                let hosts = hosts.iter().cloned().collect();
                self.failed_placements.insert(id, FailedPlacement { hosts, cause: None });
                return None;
            }
            Need::Replacement(hosts) if hosts.len() > most_hosts => {
                let hosts: Vec<_> = hosts.iter().map(SmolStr::as_str).take(MOST_FAILED_HOSTS).collect();
                let message = format!(
                    "Workload eviction triggered due to multiple TAS assigned node failures, including: {}",
                    hosts.join(", ")
                );
                return Some(AssignmentUpdate::Evicted(EvictionReason::NodeFailures, message));
            }
            Need::Replacement(hosts) => scheduler.replace_host(
                id,
                &layout.pod_sets,
                &layout.topology_assignments,
                hosts.first()?,
                can_wait,
            ),
        };
        match (outcome, need) {
            (Ok(topology_assignments), need) => {
                let mut admission = workload.held()?.clone();
                for (assignment, topology_assignment) in
                    admission.pod_set_assignments.iter_mut().zip(topology_assignments)
                {
                    if let Some(topology_assignment) = topology_assignment {
                        assignment.topology_assignment =
                            encode(&topology_assignment, gates).filter(|_| topology_assignment.pods() > 0);
                        assignment.delayed_topology_request.iter_mut().for_each(|it| *it = Delay::Ready);
                    }
                }
                Some(match need {
                    Need::Trimming(_) => AssignmentUpdate::Trimmed(admission),
                    _ => AssignmentUpdate::Placed(admission),
                })
            }
            (Err(refusal), Need::Replacement(hosts)) if !can_wait => {
                let (host, cause) = (hosts.first()?, describe(&refusal));
                Some(AssignmentUpdate::Evicted(
                    EvictionReason::NodeFailures,
                    format!(
                        "Workload was evicted as there was no replacement for unhealthy node {host}: {cause}"
                    ),
                ))
            }
            (Err(refusal), need) => {
                let hosts =
                    if let Need::Replacement(hosts) = need { Vec::from_iter(hosts) } else { Vec::new() };
                self.failed_placements.insert(id, FailedPlacement { hosts, cause: Some(describe(&refusal)) });
                self.unplaced.insert(id);
                None
            }
        }
    }

    fn need_of(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        layout: &Layout,
        failed: &BTreeSet<SmolStr>,
    ) -> Option<Need> {
        let (admission, checks) = (workload.held()?, &workload.status.admission_checks);
        let delayed = admission.pod_set_assignments.iter().map(|pod_set| {
            (pod_set.delayed_topology_request == Some(Delay::Pending))
                .then(|| topology_flavor(store, admission, pod_set))
        });
        let flavors: Vec<_> = delayed.collect();
        if flavors.iter().any(Option::is_some) {
            let is_remote = |name| store.dispatcher(name).is_some();
            let is_due =
                checks.iter().all(|check| check.state == CheckState::Ready && !is_remote(&check.name));
            return is_due.then_some(Need::Placement(flavors));
        }
        if let Some(topology_assignments) =
            workload.details().chain.as_ref().and_then(|_| self.trimmed_assignments(workload, layout))
        {
            return Some(Need::Trimming(topology_assignments));
        }
        // The next slice then has the failed host, and replaces it.
        (!failed.is_empty()
            && !self.keeps_its_host(store, workload)
            && !owners::is_being_replaced(store, scheduler, workload))
        .then(|| Need::Replacement(failed.clone()))
    }

    /// Returns the assignments of a slice that has shrunk, less as many of the last places without a pod, or `None`
    /// for no change.
    fn trimmed_assignments(
        &self,
        slice: &WorkloadEntry,
        layout: &Layout,
    ) -> Option<Vec<Option<TopologyAssignment>>> {
        let mut topology_assignments = layout.topology_assignments.clone();
        for (pod_set, topology_assignment) in layout.pod_sets.iter().zip(&mut topology_assignments) {
            let shape = slice.shapes.iter().find(|shape| shape.name == pod_set.name);
            let Some((topology_assignment, shape)) =
                topology_assignment.as_mut().zip(shape).filter(|(it, shape)| it.pods() > shape.count)
            else {
                continue;
            };
            let mut assigned = BTreeMap::<_, i32>::new();
            let workload_pods = self.pods_of(slice).filter(|(_, it)| it.is_of(slice, &pod_set.name));
            workload_pods
                .filter_map(|(_, it)| it.domain(&topology_assignment.levels))
                .for_each(|it| *assigned.entry(it).or_default() += 1);
            let mut surplus = topology_assignment.pods() - shape.count;
            for (values, count) in topology_assignment.domains.iter_mut().rev() {
                let cut = count.saturating_sub(assigned.get(values).copied().unwrap_or(0)).clamp(0, surplus);
                (*count, surplus) = (*count - cut, surplus - cut);
            }
            topology_assignment.domains.retain(|(_, count)| *count > 0);
        }
        (topology_assignments != layout.topology_assignments).then_some(topology_assignments)
    }
}

/// Returns `None` unless it keeps its quota, and has or awaits an assignment.
fn kept_layout(store: &Store, workload: &WorkloadEntry) -> Option<Layout> {
    let admission = workload.held().filter(|_| keeps_quota(workload))?;
    let mut pod_sets = admission.pod_set_assignments.iter();
    let concerned =
        pod_sets.any(|it| it.topology_assignment.is_some() || it.delayed_topology_request.is_some());
    concerned.then(|| layout_of(store, workload, admission))
}
