//! Looks at a whole crew: which Workload is its own, how they stand to each other, and what each pod must do.

use std::collections::BTreeSet;

use berth_api::SmolStr;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::ReclaimablePod;
use berth_engine::WorkloadId;
use berth_jobs::Outcome;
use berth_jobs::pods::{Phase as PodPhase, Pod};

use super::roll::{Member, Roll};
use super::{Duty, Fit, Obstacle, Report};
use crate::index::{Crew, CrewId, PodEntry, ServerEntry, WorkloadEntry};
use crate::lifecycle::conditions::{Conditions, EVICTED};
use crate::lifecycle::{Phase, may_start};
use crate::reconcile::Cluster;

const WORKLOAD_DELETED: &str = "WorkloadDeleted";

/// A single pod or a group, with its Workload.
struct Posting<'a> {
    id: WorkloadId,
    workload: &'a WorkloadEntry,
    server: Option<&'a ServerEntry>,
    lead: &'a Pod,
}

impl<'a> Cluster<'a> {
    /// The duties are in the order of the crew's pods.
    pub(crate) fn muster(&self, id: &CrewId, crew: &'a Crew) -> (Report, Vec<Duty>) {
        let unspent = crew.pods.iter().find(|(_, it)| !it.pod.is_deleting() && !it.pod.has_ended());
        let Some((key, lead)) = unspent.or(crew.pods.first_key_value()) else { return Default::default() };
        let hasty = self.settings.gates.enabled(Gate::FastQuotaReleaseInPodIntegration);
        let mut roll = Roll::new(crew, lead.pod.is_serving(), hasty, self.now);
        let mut report = Report { wake_at: roll.next_write_off(), ..Report::default() };
        match id {
            CrewId::Recruits(server) => {
                let known = self.index.servers.get(server).filter(|it| self.is_ours(key, &it.server.queue));
                roll.assign(Duty::Enlist, |it| known.is_some() && !it.spent);
                roll.release(|member| member.spent);
            }
            CrewId::Chain(first) => report.workload = self.muster_chain(first, &mut roll),
            CrewId::Alone(_) | CrewId::Group(_) => self.muster_queued(key, lead, &mut roll, &mut report),
        }
        report.live = roll.by_role(|member| member.live || member.duty == Duty::Ungate);
        report.oversized = roll.count(|member| member.duty == Duty::Oversized) > 0;
        report.stopping = roll.count(|member| member.duty == Duty::Stop) > 0;
        (report, roll.0.iter().map(|member| member.duty).collect())
    }

    /// Returns the slice that pays for the pods.
    fn muster_chain(&self, first: &Key, roll: &mut Roll) -> Option<WorkloadId> {
        let (id, slice, job) = self.index.workloads.in_chain(first).find_map(|(id, slice)| {
            let job = self.index.jobs.get(slice.job.as_ref()?)?;
            (self.current_workload(job)?.0 == id).then_some((id, slice, job))
        })?;
        let wanted: Vec<_> = job.job.pod_sets.iter().map(|pod_set| pod_set.count).collect();
        self.ungate_within(slice, &wanted, roll);
        Some(id)
    }

    /// `wanted` may lower the counts of its pod sets, ahead of the write that does.
    fn ungate_within(&self, workload: &WorkloadEntry, wanted: &[i32], roll: &mut Roll) {
        if self.index.dispatch_check(workload).is_some() {
            return;
        }
        // A write that lowers them may be under way.
        let Some(admission) = workload.held().filter(|_| may_start(workload) && !workload.sent.may_land())
        else {
            return;
        };
        for (index, shape) in workload.shapes.iter().enumerate() {
            let Some(assignment) = admission.pod_set_assignments.iter().find(|it| it.name == shape.name)
            else {
                continue;
            };
            let needed = workload.needed_pods(shape, self.settings.gates.enabled(Gate::ReclaimablePods));
            let limit =
                assignment.count.iter().chain(wanted.get(index)).fold(needed, |least, it| least.min(*it));
            roll.ungate(|pod| pod.role == shape.name || pod.is_alone(), limit);
        }
    }

    fn muster_queued(&self, key: &Key, lead: &'a PodEntry, roll: &mut Roll, report: &mut Report) {
        let own = self.workload_of(key, lead);
        let server = own.and_then(|(_, workload)| self.server_of(workload));
        // Until its namespace is reported, it is not known whether the pod is ours.
        let ours = server.is_some() || self.is_ours(key, &lead.pod.queue);
        (report.lead, report.outcome) = (Some(key.clone()), outcome(&lead.pod, roll));
        report.workload = own.map(|(id, _)| id);
        let posting = own.map(|(id, workload)| Posting { id, workload, server, lead: &lead.pod });
        if let Some(posting) = &posting {
            self.mark_oversized(posting.workload, roll);
            report.fit = self.fit(posting, roll);
        }
        report.stop = ours.then(|| stop_cause(own.map(|(_, workload)| workload), &report.fit)).flatten();
        if let Some(stop_at) =
            own.and_then(|(_, it)| self.reprieve(it)).filter(|_| report.fit == Fit::Matches)
        {
            (report.stop, report.wake_at) = (None, report.wake_at.into_iter().chain([stop_at]).min());
        }
        let spares_none =
            server.is_none() && report.stop.as_ref().is_some_and(|(reason, _)| reason == WORKLOAD_DELETED);
        // An evicted serving group's Workload is collected with its last pod, and the replacements may be there by then.
        let owners =
            own.filter(|_| spares_none).map(|(_, workload)| owner_uids(workload)).unwrap_or_default();
        let came_later = |it: &Member| it.pod.is_serving() && !owners.contains(&it.entry.uid);
        let stops = |it: &Member| report.stop.is_some() && (it.live || (spares_none && !came_later(it)));
        roll.assign(Duty::Stop, |it| {
            !it.pod.is_deleting() && ((it.pod.doomed && !it.pod.has_ended()) || stops(it))
        });

        match posting
            .filter(|it| report.fit != Fit::Differs && !it.workload.deleting && !it.workload.is_finished())
        {
            Some(posting) => self.muster_posted(&posting, ours, roll, report),
            None => {
                let is_over = own.map_or(report.outcome.is_some(), |(_, it)| {
                    it.is_finished() && report.fit != Fit::Differs
                });
                // It may be the first of a new group, which starts once the last one's pods are deleted.
                roll.assign(Duty::Stray, |it| is_over && it.pod.gated && !it.spent && !it.pod.is_alone());
                roll.release(|member| is_over || member.spent || member.pod.is_deleting());
                let founds = ours && own.is_none() && report.outcome.is_none();
                roll.assign(Duty::Found, |member| founds && member.key == key && !member.spent);
            }
        }
    }

    fn workload_of(
        &self,
        key: &Key,
        PodEntry { uid, pod, .. }: &PodEntry,
    ) -> Option<(WorkloadId, &'a WorkloadEntry)> {
        let (workloads, prebuilt) = (&self.index.workloads, !pod.prebuilt_workload.is_empty());
        match pod.group() {
            Some(group) => workloads.find(&key.sibling(&group.name)).filter(|(_, it)| {
                let trusted =
                    prebuilt || !self.settings.gates.enabled(Gate::PodIntegrationValidateGroupOwner);
                it.controller_uid.is_none() && (it.details().is_group || trusted)
            }),
            None if prebuilt => {
                // Of several pods that name it, the first takes it.
                let is_free = |it: &WorkloadEntry| {
                    self.index.pods.suitors(it).first() == Some(&CrewId::Alone(key.clone()))
                };
                let named = workloads.find(&key.sibling(&pod.prebuilt_workload));
                named.filter(|(_, it)| {
                    it.controller_uid.as_ref().map_or_else(|| is_free(it), |own| own == uid)
                })
            }
            None => workloads.controlled_by(uid).min_by_key(|(_, it)| (it.held().is_none(), &it.key)),
        }
    }

    fn fit(&self, &Posting { workload, server, lead, .. }: &Posting, roll: &Roll) -> Fit {
        let has_left = lead.queue.is_empty() && !self.settings.manage_jobs_without_queue_name;
        let same_limit = workload.max_seconds == lead.max_seconds;
        let matches = match (server, &*workload.pod_sets) {
            // A group of a surge lasts until the operator deletes its pods.
            (Some(entry), _) => match roll.count(|member| !member.pod.is_deleting()) {
                0 => workload.details().group_index < entry.server.groups,
                _ => workload.details().group_index < entry.server.most_groups,
            },
            _ if lead.is_alone() && lead.is_deleting() => return Fit::Deserted,
            _ if has_left => false,
            (None, [only]) if lead.is_alone() => {
                let (own, stored) = (&lead.fingerprint, &only.fingerprint);
                let same_shape = (own.count, own.containers) == (stored.count, stored.containers);
                let same_nodes = own.tolerations == stored.tolerations
                    && (workload.details().is_copy
                        || (own.nodes, own.topology) == (stored.nodes, stored.topology));
                lead.has_ended() || (same_limit && same_shape && (!lead.gated || same_nodes))
            }
            _ if lead.is_alone() => false,
            _ if !lead.prebuilt_workload.is_empty() => true,
            // A later group may reuse the name.
            _ if workload.is_finished() => {
                let owners = owner_uids(workload);
                roll.count(|member| owners.contains(&member.entry.uid) || member.pod.has_ended()) > 0
            }
            _ => same_limit && roll.count(|member| has_place(workload, member)) > 0,
        };
        if matches { Fit::Matches } else { Fit::Differs }
    }

    /// For a crew whose Workload stands.
    fn muster_posted(&self, posting: &Posting, ours: bool, roll: &mut Roll, report: &mut Report) {
        let &Posting { id, workload, server, lead } = posting;
        let owners = owner_uids(workload);
        match self.expiry(workload).filter(|_| !lead.has_parent) {
            Some(time) if time <= self.now => {
                roll.assign(Duty::Expire, |member| !member.pod.is_deleting());
                roll.release(|_| true);
            }
            time => report.wake_at = report.wake_at.into_iter().chain(time).min(),
        }
        // Its replacement has the same name, or there will be none.
        roll.release(|it| it.pod.is_deleting() && (it.pod.is_alone() || it.pod.has_parent));
        // A serving pod's replacement may need its name too, and an evicted group has no quota to keep for it.
        let was_stopped = |pod: &Pod| pod.is_deleting() && (pod.doomed || report.stop.is_some());
        roll.release(|it| it.pod.is_serving() && was_stopped(it.pod) && !it.live);
        if !lead.is_alone() {
            roll.release(|member| member.spent && !has_place(workload, member));
            roll.assign(Duty::Oversized, |member| !member.spent && member.oversized);
            roll.assign(Duty::Stray, |member| !member.spent && !has_place(workload, member));
            let surplus = if lead.has_parent || !ours { Duty::Stray } else { Duty::Discard };
            workload.shapes.iter().for_each(|shape| roll.trim(&shape.name, shape.count, surplus, &owners));
        }
        // The place of a pod that has succeeded is about to be given back.
        let done = roll.by_role(|member| !member.spent && member.pod.phase == PodPhase::Succeeded);
        let left = workload.shapes.iter().map(|it| it.count - done.get(&it.name).copied().unwrap_or(0));
        let wanted = server.map_or_else(|| left.collect(), |entry| entry.server.counts.to_vec());
        // An outgrown Workload gives its quota back only while no pod runs, so the first one must wait for that.
        let is_outgrown = workload.shapes.iter().zip(&wanted).any(|(shape, wanted)| *wanted > shape.count)
            && roll.count(|member| member.live) == 0;
        if ours && !is_outgrown && report.outcome.is_none() && self.scheduler.intents.preemption(id).is_none()
        {
            self.ungate_within(workload, &wanted, roll);
            self.hold_back_if_unstartable(workload, roll, report);
        }
        roll.assign(Duty::Enlist, |it| {
            it.pod.gated && server.is_some_and(|entry| entry.server.queue != it.pod.queue)
        });

        let belongs = |member: &Member| {
            !member.spent && !matches!(member.duty, Duty::Stray | Duty::Oversized | Duty::Discard)
        };
        let size = workload.shapes.iter().fold(0i32, |sum, shape| sum.saturating_add(shape.count));
        // A pod that has done its part is no longer ready, and need not be.
        report.pods_ready =
            roll.count(|it| belongs(it) && (it.pod.ready || it.pod.phase == PodPhase::Succeeded)) >= size;
        let Some(group) = lead.group() else { return };
        let present = roll.by_role(belongs);
        let lacks = |name: &SmolStr, count: i32| {
            present.get(name).copied().unwrap_or(0) < if group.fast_admission { count.min(1) } else { count }
        };
        report.lacks_pods =
            lead.prebuilt_workload.is_empty() && workload.shapes.iter().any(|it| lacks(&it.name, it.count));
        let succeeded = roll.by_role(|member| belongs(member) && member.pod.phase == PodPhase::Succeeded);
        report.succeeded =
            succeeded.into_iter().map(|(name, count)| ReclaimablePod { name, count }).collect();
        let newcomers = roll
            .0
            .iter()
            .filter(|it| belongs(it) && !it.pod.is_deleting() && !owners.contains(&it.entry.uid));
        report.newcomers = newcomers.map(|member| member.key.clone()).collect();
    }

    /// A group starts whole or not at all. Once some pods run, one that cannot start only gets an event.
    fn hold_back_if_unstartable(&self, workload: &WorkloadEntry, roll: &mut Roll, report: &mut Report) {
        if roll.count(|member| member.live) > 0 {
            return;
        }
        let mut roles = BTreeSet::new();
        let mut firsts = roll.0.iter().filter(|it| it.duty == Duty::Ungate && roles.insert(&it.pod.role));
        let lasting = |member: &Member| match self.ungate(member.pod, workload) {
            Err(Obstacle::Lasting(error)) => Some(error.to_string()),
            _ => None,
        };
        if let Some(cause) = firsts.find_map(lasting) {
            report.fit = Fit::Unstartable(cause);
            roll.0.iter_mut().filter(|it| it.duty == Duty::Ungate).for_each(|it| it.duty = Duty::None);
        }
    }
}

fn owner_uids(workload: &WorkloadEntry) -> BTreeSet<&SmolStr> {
    workload.details().owners.iter().map(|owner| &owner.uid).collect()
}

fn has_place(workload: &WorkloadEntry, member: &Member) -> bool {
    !member.oversized && workload.shapes.iter().any(|shape| shape.name == member.pod.role)
}

fn outcome(lead: &Pod, roll: &Roll) -> Option<Outcome> {
    let Some(group) = lead.group() else {
        let succeeded = lead.phase == PodPhase::Succeeded;
        return (lead.has_ended() && !lead.is_deleting())
            .then(|| Outcome { succeeded, message: lead.message.clone() });
    };
    let total = group.total.filter(|_| !group.serving)?;
    let succeeded = roll.count(|member| member.pod.phase == PodPhase::Succeeded);
    let is_last_try = roll.count(|member| member.pod.group().is_some_and(|group| !group.retriable)) > 0;
    let all_over = roll.count(|member| member.live || !(member.spent || member.pod.has_ended())) == 0;
    let is_done = succeeded >= total && roll.count(|member| member.live) == 0;
    let message = || format!("Pods succeeded: {succeeded}/{total}.").into();
    (is_done || (is_last_try && all_over)).then(|| Outcome { succeeded: true, message: message() })
}

fn stop_cause(workload: Option<&WorkloadEntry>, fit: &Fit) -> Option<(SmolStr, SmolStr)> {
    let Some(workload) = workload.filter(|_| *fit != Fit::Differs) else {
        return Some(("NoMatchingWorkload".into(), "No Workload matches the pod".into()));
    };
    let (reason, message) = match (Phase::of(&workload.status), workload.status.affirmed(EVICTED)) {
        (Phase::Finished, _) => ("NotAdmitted", "The workload is finished"),
        _ if workload.deleting => (WORKLOAD_DELETED, "Workload is deleted"),
        (Phase::Admitted, _) => return None,
        (_, Some(evicted)) => {
            return Some((format!("WorkloadEvictedDueTo{}", evicted.reason).into(), evicted.message.clone()));
        }
        (_, None) => ("NotAdmitted", "Not admitted by cluster queue"),
    };
    Some((reason.into(), message.into()))
}
