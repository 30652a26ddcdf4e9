//! What a Workload allows its pods, and what is done about those that outlast it.

use berth_api::gates::Gate;
use berth_api::keys;
use berth_api::v1beta2::PodSetAssignment;
use berth_engine::{Usage, WorkloadId};
use berth_jobs::RunState;
use jiff::Timestamp;

use super::tie::Tie;
use super::{Action, Cluster, Write};
use crate::agenda::Lane;
use crate::demand::to_amount;
use crate::events::Event;
use crate::index::WorkloadEntry;
use crate::lifecycle::Phase;
use crate::lifecycle::conditions::{ADMITTED, Conditions};
use crate::live_pods::{PodSetTerms, Stage, Terms};
use crate::source::{Source, Target};

impl<'a> Cluster<'a> {
    /// For a Workload that holds quota.
    pub(crate) fn terms(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> Terms {
        let tie = self.tie(id, workload);
        // Another controller runs these, by rules that Berth does not know.
        let is_foreign = matches!(tie, Tie::Free | Tie::Bystander { .. }) && self.live;
        let assignments =
            workload.held().filter(|_| !is_foreign).into_iter().flat_map(|it| &it.pod_set_assignments);
        Terms {
            pod_sets: assignments.filter_map(|it| self.pod_set_terms(workload, it, &tie)).collect(),
            stage: self.stage(workload, &tie),
            is_orphaned: matches!(tie, Tie::Orphaned) && !workload.details().stands_for_pods(),
        }
    }

    fn stage(&self, workload: &WorkloadEntry, tie: &Tie) -> Stage {
        let must_stop = (workload.deleting || Phase::of(&workload.status) == Phase::Evicted)
            && self.reprieve(workload).is_none();
        let job = match tie {
            Tie::Orphaned => return if must_stop { Stage::Abandoned } else { Stage::Draining },
            Tie::Bystander { .. } => return Stage::Draining,
            Tie::Pods(_) if must_stop && Phase::of(&workload.status) == Phase::Evicted => {
                return Stage::Stopping;
            }
            _ => tie.job().map(|entry| &entry.job),
        };
        let Some(job) = job else { return Stage::Running };
        let (has_ended, is_suspended) = (job.progress.outcome.is_some(), job.state != RunState::Running);
        match must_stop {
            true if has_ended || (is_suspended && !job.progress.active) => Stage::Abandoned,
            true => Stage::Stopping,
            // Its operator still replaces its pods, and may add to them.
            false if job.progress.pods_stay_until.is_some_and(|time| time.0 > self.now) => Stage::Running,
            false if has_ended => Stage::Finished,
            false if is_suspended => Stage::Draining,
            false => Stage::Running,
        }
    }

    fn pod_set_terms(
        &self,
        workload: &WorkloadEntry,
        assignment: &PodSetAssignment,
        tie: &Tie,
    ) -> Option<PodSetTerms> {
        let shape = workload.shapes.iter().find(|shape| shape.name == assignment.name)?;
        let granted = assignment.count.unwrap_or(shape.count);
        let needed = workload.needed_pods(shape, self.settings.gates.enabled(Gate::ReclaimablePods));
        // An earlier manager may have counted fewer pods for the same job. That is corrected at its next admission.
        let uncounted = match tie {
            Tie::Current(entry) if !entry.is_elastic() => {
                let mut own = entry.job.pod_set_names().zip(&entry.job.pod_sets);
                own.find(|(name, _)| **name == shape.name)
                    .map_or(0, |(_, it)| it.count.saturating_sub(shape.count))
            }
            _ => 0,
        };
        let queue = self.index.cluster_queues.get(&workload.held()?.cluster_queue);
        let groups = queue.into_iter().flat_map(|queue| &queue.object.spec.resource_groups);
        let unused = groups
            .flat_map(|group| &group.covered_resources)
            .filter(|resource| !assignment.resource_usage.contains_key(*resource));
        let charge = assignment.resource_usage.keys().chain(unused).map(|resource| {
            let whole = assignment.resource_usage.get(resource).map_or(0, |it| to_amount(resource, *it));
            Usage {
                flavor: assignment.flavors.get(resource).cloned().unwrap_or_default(),
                resource: resource.clone(),
                amount: whole / i128::from(granted.max(1)),
            }
        });
        Some(PodSetTerms {
            name: shape.name.clone(),
            pods: granted.min(needed).saturating_add(uncounted.max(0)),
            charge: charge.collect(),
            containers: shape.pod.as_ref().map_or(0, |pod| pod.lasting_containers()),
        })
    }

    /// Whether it keeps its quota for the sake of pods that have not ended.
    pub(super) fn has_live_pods(&self, workload: &WorkloadEntry) -> bool {
        self.index.live_pods.of(workload).has_live_pods()
    }

    /// A job that is gone says nothing of its pods, and their watch may lag behind its own. So they are listed.
    pub(super) fn list_unreported_pods(&self, workload: &WorkloadEntry) -> Option<Write> {
        let may_have_pods = workload.held().is_some()
            && workload.status.holds(ADMITTED)
            && !workload.details().stands_for_pods()
            && self.index.dispatch_check(workload).is_none();
        let is_sure =
            workload.marks.last_pod_version.is_some_and(|it| self.index.live_pods.is_current_to(it));
        (may_have_pods && !is_sure && self.live).then(|| {
            let job_name = workload.pod_sets.first().and_then(|it| it.directives.label(keys::JOB_NAME_LABEL));
            let selector = match job_name.filter(|name| berth_api::names::label_value(name).is_ok()) {
                Some(name) if workload.pod_sets.len() == 1 => format!("{}={name}", keys::JOB_NAME_LABEL),
                _ => keys::POD_SET_LABEL.to_owned(),
            };
            Write::new(Lane::Decide, workload.target(), Action::ListPods(selector))
        })
    }

    pub(super) fn delete_abandoned_pod(&self, pod: &Target) -> Option<Write> {
        let (action, note) = match self.index.live_pods.deletion(&pod.key)? {
            None => (Action::Delete, "Its Workload is to give its quota back, and no job stops this pod"),
            Some(seconds) => (
                Action::DeleteWithin(seconds),
                "Its Workload is to give its quota back, so it gets no more than its own grace period",
            ),
        };
        Some(Write::new(Lane::Decide, pod.clone(), action).with(pod, Event::normal("Stopped", note)))
    }

    /// When the pods of this Workload must be reviewed again.
    pub(super) fn next_pod_review(&self, target: &Target) -> Option<Timestamp> {
        let (_, workload) =
            (target.source == Source::Workload).then(|| self.index.workloads.find(&target.key))??;
        let summary = self.index.live_pods.of(workload);
        let own = summary.review_at().and_then(|second| Timestamp::from_second(second).ok());
        own.into_iter().chain(summary.has_live_pods().then(|| self.reprieve(workload)).flatten()).min()
    }
}
