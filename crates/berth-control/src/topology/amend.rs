//! Changes to a stored assignment: a delayed placement, and the replacement of a failed host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::{Admission, CheckState, DelayedTopologyRequestState as Delay};
use berth_engine::{TopologyAssignment, WorkloadId};
use jiff::Timestamp;

use super::Survey;
use super::spreads::{Layout, encode};
use crate::agenda::later;
use crate::control::{Control, Mode};
use crate::index::WorkloadEntry;
use crate::lifecycle::keeps_quota;
use crate::reconcile::Cluster;
use crate::scheduling::describe;

/// New room brings a retry at once. This one finds new victims, as after a change of priority or policy.
const RETRY: Duration = Duration::from_secs(30);

pub(crate) enum Amendment {
    Placed(Admission),
    /// It has fewer places, which are released once that is stored.
    Trimmed(Admission),
    /// Holds the message of the eviction.
    Evicted(String),
}

enum Need {
    /// The flavor of each pod set that is still to be placed.
    Placement(Vec<Option<SmolStr>>),
    Replacement(BTreeSet<SmolStr>),
    Trimming(Vec<Option<TopologyAssignment>>),
}

impl Control {
    /// Works out what the Workload's assignment and its pods need. Returns whether that changes its charge.
    pub(crate) fn review_topology(&mut self, key: &Key, now: Timestamp) -> bool {
        if self.index.sites.survey != Survey::Complete || self.mode != Mode::Leading {
            return false;
        }
        let found = self.index.workloads.find(key);
        let layout = found.and_then(|(_, workload)| self.cluster(now).standing_layout(workload));
        let standing = found.zip(layout.as_ref());
        let (failed, mut review_at) =
            standing.map(|((_, it), layout)| self.cluster(now).failed_hosts(it, layout)).unwrap_or_default();
        let mut is_amended = false;
        if let Some((id, _)) = found {
            let spreads = layout.iter().flat_map(|layout| layout.spreads.iter().flatten());
            self.index.sites.set_hosts(id, spreads.flat_map(TopologyAssignment::hosts).cloned().collect());
            self.index.sites.unplaced.remove(&id);
            if !matches!(
                self.index.sites.amendments.get(&id),
                Some(Amendment::Placed(_) | Amendment::Trimmed(_))
            ) {
                let amendment = layout.as_ref().and_then(|layout| self.amend(id, layout, &failed, now));
                is_amended = matches!(amendment, Some(Amendment::Placed(_)));
                self.index.sites.amendments.remove(&id);
                self.index.sites.amendments.extend(amendment.map(|amendment| (id, amendment)));
            }
            if self.index.sites.unplaced.contains(&id) {
                review_at = review_at.into_iter().chain([later(now, RETRY)]).min();
                self.adopt_preemptions(now);
            } else {
                self.scheduler.engine.stop_making_room(id);
            }
            self.index.sites.reviews.remove(&id);
            self.index.sites.reviews.extend(review_at.map(|time| (id, time)));
        }
        self.seat_tenants(key, layout.as_ref(), &failed, now);
        is_amended
    }

    /// They are made outside a cycle, and must be intents before their victims are looked at.
    fn adopt_preemptions(&mut self, now: Timestamp) {
        while let Some(decision) = self.scheduler.engine.poll_decision() {
            let victim = self.adopt(&decision, now);
            self.touch_workloads([victim]);
        }
    }

    /// Marks the holders that wait for room, if there may be more. Returns whether it did.
    pub(crate) fn retry_unplaced(&mut self) -> bool {
        let (sites, edition) = (&mut self.index.sites, self.scheduler.engine.capacity_generation());
        if std::mem::replace(&mut sites.capacity_generation, edition) == edition || sites.unplaced.is_empty()
        {
            return false;
        }
        let unplaced = std::mem::take(&mut sites.unplaced);
        self.touch_workloads(unplaced);
        true
    }

    fn amend(
        &mut self,
        id: WorkloadId,
        layout: &Layout,
        failed: &BTreeSet<SmolStr>,
        now: Timestamp,
    ) -> Option<Amendment> {
        let workload = self.index.workloads.get(id)?;
        let (need, gates) = (self.cluster(now).need(workload, layout, failed)?, &self.settings.gates);
        let (engine, can_wait) =
            (&mut self.scheduler.engine, !gates.enabled(Gate::TASFailedNodeReplacementFailFast));
        let outcome = match &need {
            Need::Trimming(spreads) => Ok(spreads.clone()),
            Need::Placement(flavors) => engine.place(id, &layout.pod_sets, flavors),
            Need::Replacement(hosts) if hosts.len() > 1 => {
                let hosts: Vec<_> = hosts.iter().map(SmolStr::as_str).take(8).collect();
                let message = format!(
                    "Workload eviction triggered due to multiple TAS assigned node failures, including: {}",
                    hosts.join(", ")
                );
                return Some(Amendment::Evicted(message));
            }
            Need::Replacement(hosts) => {
                engine.replace_host(id, &layout.pod_sets, &layout.spreads, hosts.first()?, can_wait)
            }
        };
        match (outcome, need) {
            (Ok(spreads), need) => {
                let mut admission = workload.held()?.clone();
                for (assignment, spread) in admission.pod_set_assignments.iter_mut().zip(spreads) {
                    if let Some(spread) = spread {
                        assignment.topology_assignment = encode(&spread, gates).filter(|_| spread.pods() > 0);
                        assignment.delayed_topology_request.iter_mut().for_each(|it| *it = Delay::Ready);
                    }
                }
                Some(match need {
                    Need::Trimming(_) => Amendment::Trimmed(admission),
                    _ => Amendment::Placed(admission),
                })
            }
            (Err(refusal), Need::Replacement(hosts)) if !can_wait => {
                let (host, cause) = (hosts.first()?, describe(&refusal));
                Some(Amendment::Evicted(format!(
                    "Workload was evicted as there was no replacement for unhealthy node {host}: {cause}"
                )))
            }
            (Err(_), _) => {
                self.index.sites.unplaced.insert(id);
                None
            }
        }
    }
}

impl Cluster<'_> {
    /// `None` unless it keeps its quota, and has or awaits an assignment.
    fn standing_layout(&self, workload: &WorkloadEntry) -> Option<Layout> {
        let admission = workload.held().filter(|_| keeps_quota(workload))?;
        let mut pod_sets = admission.pod_set_assignments.iter();
        let concerned =
            pod_sets.any(|it| it.topology_assignment.is_some() || it.delayed_topology_request.is_some());
        concerned.then(|| self.layout(workload, admission))
    }

    fn need(&self, workload: &WorkloadEntry, layout: &Layout, failed: &BTreeSet<SmolStr>) -> Option<Need> {
        let (admission, checks) = (workload.held()?, &workload.status.admission_checks);
        let delayed = admission.pod_set_assignments.iter().map(|pod_set| {
            (pod_set.delayed_topology_request == Some(Delay::Pending))
                .then(|| self.index.topology_flavor(admission, pod_set))
        });
        let flavors: Vec<_> = delayed.collect();
        if flavors.iter().any(Option::is_some) {
            let is_remote = |name| self.index.dispatcher(name).is_some();
            let is_due =
                checks.iter().all(|check| check.state == CheckState::Ready && !is_remote(&check.name));
            return is_due.then_some(Need::Placement(flavors));
        }
        if let Some(spreads) = workload.details().chain.as_ref().and_then(|_| self.trimmed(workload, layout))
        {
            return Some(Need::Trimming(spreads));
        }
        // The next slice then has the failed host, and replaces it.
        (!failed.is_empty() && !self.stays_put(workload) && !self.is_being_replaced(workload))
            .then(|| Need::Replacement(failed.clone()))
    }

    /// The spreads of a slice that has shrunk, less as many of the last places without a pod. `None` for no change.
    fn trimmed(&self, slice: &WorkloadEntry, layout: &Layout) -> Option<Vec<Option<TopologyAssignment>>> {
        let mut spreads = layout.spreads.clone();
        for (pod_set, spread) in layout.pod_sets.iter().zip(&mut spreads) {
            let shape = slice.shapes.iter().find(|shape| shape.name == pod_set.name);
            let Some((spread, shape)) =
                spread.as_mut().zip(shape).filter(|(it, shape)| it.pods() > shape.count)
            else {
                continue;
            };
            let mut seated = BTreeMap::<_, i32>::new();
            let tenants = self.index.sites.tenants_of(slice).filter(|(_, it)| it.pod_set == pod_set.name);
            tenants
                .filter_map(|(_, it)| it.domain(&spread.levels))
                .for_each(|it| *seated.entry(it).or_default() += 1);
            let mut surplus = spread.pods() - shape.count;
            for (values, count) in spread.domains.iter_mut().rev() {
                let cut = count.saturating_sub(seated.get(values).copied().unwrap_or(0)).clamp(0, surplus);
                (*count, surplus) = (*count - cut, surplus - cut);
            }
            spread.domains.retain(|(_, count)| *count > 0);
        }
        (spreads != layout.spreads).then_some(spreads)
    }
}
