//! Elastic jobs. Growing takes a new Workload, a *slice*, which replaces the one that holds the quota.

use std::sync::Arc;

use berth_api::gates::Gate;
use berth_api::{SmolStr, keys};
use berth_engine::WorkloadId;
use berth_jobs::{RunState, workload_name};

use super::matching::{describes, runs_unedited};
use super::pods::Report;
use super::tie::Tie;
use super::workload_spec::resize;
use super::{Cluster, Write};
use crate::index::{CrewId, Draft, JobEntry, WorkloadEntry};
use crate::lifecycle::conditions::{Conditions, FINISHED, QUOTA_RESERVED};
use crate::lifecycle::keeps_quota;
use crate::topology::Amendment;

pub(crate) const REPLACED: &str = "WorkloadSliceReplaced";
pub(super) const OUT_OF_SYNC: &str = "OutOfSync";

type Slice<'a> = (WorkloadId, &'a WorkloadEntry);

impl JobEntry {
    pub(crate) fn is_elastic(&self) -> bool {
        self.job.is_elastic()
    }

    /// The pods of each pod set that still need quota.
    fn needed_pods(&self, slice: &WorkloadEntry) -> impl Iterator<Item = i32> {
        self.job.pod_sets.iter().zip(slice.shapes.iter()).map(|(pod_set, shape)| {
            let done = self.job.progress.reclaimable.iter().find(|it| it.name == shape.name);
            pod_set.count.saturating_sub(done.map_or(0, |it| it.count))
        })
    }
}

/// Whether it is a slice that has had its turn. It is kept as a record, and says nothing of its job any more.
pub(super) fn is_past(workload: &WorkloadEntry) -> bool {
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

impl<'a> Cluster<'a> {
    /// The slice that holds the job's quota, or else the one that waits for all of it.
    pub(super) fn current_slice(&self, job: &'a JobEntry) -> Option<Slice<'a>> {
        let slices = || self.workloads_of(job).filter(|(_, slice)| has_same_pod_sets(slice, job));
        let holding = slices().filter(|(_, slice)| slice.held().is_some());
        holding.max_by_key(|(_, slice)| (keeps_quota(slice), slice.created, &slice.key)).or_else(|| {
            // The earlier slice has the history: its back-off, or that it is deactivated.
            let follows = |slice: &WorkloadEntry| {
                slices().any(|(_, it)| slice.details().replaces.as_ref() == Some(&it.key))
            };
            let first = slices()
                .min_by_key(|(_, it)| (it.deleting, it.is_finished(), follows(it), it.created, &it.key));
            first.filter(|(_, slice)| {
                job.job.state == RunState::Running || job.job.is_copy || describes(slice, job)
            })
        })
    }

    /// The slice that holds too little for the job as it is now.
    pub(crate) fn outgrown_slice(&self, job: &'a JobEntry) -> Option<&'a WorkloadEntry> {
        let (_, slice) =
            job.is_elastic().then(|| self.current_slice(job))?.filter(|(_, slice)| keeps_quota(slice))?;
        let reclaims = self.settings.gates.enabled(Gate::ReclaimablePods);
        let held = slice.shapes.iter().map(|shape| slice.needed_pods(shape, reclaims));
        let counts = job.job.pod_sets.iter().map(|pod_set| pod_set.count);
        let needed: Vec<_> = if reclaims { job.needed_pods(slice).collect() } else { counts.collect() };
        // A copy is resized only after its next slice has been admitted.
        (job.job.is_copy || needed.into_iter().zip(held).any(|(needed, held)| needed > held)).then_some(slice)
    }

    /// The slice that waits to replace the outgrown one.
    fn next_slice(&self, job: &'a JobEntry) -> Option<WorkloadId> {
        let outgrown = self.outgrown_slice(job)?;
        let waiting = self.workloads_of(job).filter(|(_, slice)| {
            let is_open = !slice.status.holds(QUOTA_RESERVED) && !slice.is_finished() && !slice.deleting;
            is_open
                && slice.details().replaces.as_ref() == Some(&outgrown.key)
                && has_same_pod_sets(slice, job)
        });
        waiting.min_by_key(|(_, slice)| &slice.key).map(|(id, _)| id)
    }

    /// For a slice beside its job's current one.
    pub(super) fn tie_to_chain(&self, id: WorkloadId, job: &'a JobEntry) -> Tie<'a> {
        if self.next_slice(job) == Some(id) { Tie::Next(job) } else { Tie::Stray(job) }
    }

    pub(crate) fn lacks_next_slice(&self, job: &'a JobEntry) -> bool {
        !job.job.is_copy && self.outgrown_slice(job).is_some() && self.workloads_of(job).nth(1).is_none()
    }

    /// The job's draft as a slice of its chain.
    pub(super) fn slice_draft(&self, entry: &'a JobEntry, draft: &Draft) -> Option<Arc<Draft>> {
        let (job, extra) = (&entry.job, entry.job.slice_extra()?);
        let outgrown = self.outgrown_slice(entry);
        let named = |extra: &str| {
            workload_name(
                &job.kind.resource,
                entry.target.key.name(),
                &entry.uid,
                extra,
                &self.settings.gates,
            )
        };
        // A RayCluster that is made anew counts its generations from 1 again, so an earlier slice may have the name.
        let is_taken = |name: &SmolStr| {
            let namesake = self.index.workloads.find(&entry.target.key.sibling(name));
            namesake
                .is_some_and(|(_, it)| is_past(it) || outgrown.is_some_and(|outgrown| outgrown.key == it.key))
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
                annotations.insert(keys::WORKLOAD_SLICE_REPLACEMENT_FOR.into(), outgrown.key.text().clone());
                // The job's templates hold what its start added, which a later stop has to take out again.
                for (pod_set, original) in slice.spec.pod_sets.iter_mut().zip(&outgrown.pod_sets) {
                    original.directives.restore(&mut pod_set.template, &[]);
                }
            }
            slice.metadata.name = name.clone();
        }))
    }

    /// A slice shrinks in place, and the next one follows the job in both directions.
    pub(super) fn resize_slice(&self, slice: &WorkloadEntry, job: &JobEntry) -> Option<Write> {
        let name = slice
            .details()
            .chain
            .as_ref()
            .filter(|_| job.is_elastic() && job.job.fault.is_none() && !job.job.is_copy)?;
        let is_binding = slice.status.holds(QUOTA_RESERVED);
        let reclaimed = |index: usize| {
            slice
                .shapes
                .get(index)
                .filter(|_| is_binding)
                .map_or(0, |it| it.count - slice.needed_pods(it, true))
        };
        let counts = job.job.pod_sets.iter().zip(job.needed_pods(slice)).enumerate();
        // While it holds quota, reclaimed pods stay so, and must not be taken off twice.
        let counts: Vec<_> = counts
            .map(|(index, (own, needed))| own.count.max(needed.saturating_add(reclaimed(index))))
            .collect();
        let crew = self.index.pods.crew(&CrewId::Chain(slice.key.sibling(name)));
        resize(slice, &counts, crew.map_or(&Report::default(), |crew| &crew.report))
    }

    /// The slice that this one is to replace, while that holds quota.
    pub(crate) fn predecessor(&self, slice: &WorkloadEntry) -> Option<&'a WorkloadEntry> {
        let (_, earlier) = self.index.workloads.find(slice.details().replaces.as_ref()?)?;
        (earlier.is_sibling_of(slice) && earlier.held().is_some()).then_some(earlier)
    }

    /// Whether the places that it would take over are being changed.
    pub(crate) fn follows_a_move(&self, slice: &WorkloadEntry) -> bool {
        let earlier = slice.details().replaces.as_ref().and_then(|key| self.index.workloads.id(key));
        matches!(earlier.and_then(|id| self.index.sites.amendments.get(&id)), Some(Amendment::Placed(_)))
    }

    /// Whether a reservation that takes over its places is under way.
    pub(crate) fn is_being_replaced(&self, slice: &'a WorkloadEntry) -> bool {
        self.index.workloads.successors_of(slice).any(|id| self.scheduler.intents.reservation(id).is_some())
    }
}
