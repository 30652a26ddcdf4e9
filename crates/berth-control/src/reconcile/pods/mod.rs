//! Pods that are queued themselves.
//!
//! A *crew* is the pods that share a Workload. A *muster* looks at all of them at once, gives each its
//! [`Duty`], and sums them up in a [`Report`] for their Workload. Each pod then makes its own write, so a
//! large group starts in parallel and costs a number of writes linear in its size.

mod coverage;
mod founding;
mod muster;
mod roll;
mod servers;
mod troop;

use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::ReclaimablePod;
use berth_api::{Map, SmolStr, Time, keys};
use berth_engine::WorkloadId;
use berth_jobs::pods::{Membership, Pod};
use berth_jobs::{Edit, Outcome, StartError, in_scope};
use jiff::Timestamp;
use serde_json::json;

pub(super) use self::troop::Troop;
use super::{Action, Cluster, Plan, Write, finalizers};
use crate::agenda::Lane;
use crate::events::Event;
use crate::index::{Crew, CrewId, PodEntry, ServerEntry, WorkloadEntry};
use crate::source::{Source, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Duty {
    #[default]
    None,
    /// Take the marks of its server's group.
    Enlist,
    /// Create the crew's Workload.
    Found,
    Ungate,
    /// Be deleted, for the report's reason.
    Stop,
    /// Be deleted, since its role is full.
    Discard,
    /// Be deleted, since its Workload has long been deactivated.
    Expire,
    /// Lose our finalizer.
    Release,
    /// Stay gated, since the Workload has no place for it.
    Stray,
    /// Stay gated, since it asks for more than its pod set.
    Oversized,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Report {
    pub(crate) workload: Option<WorkloadId>,
    /// The pod whose labels speak for all.
    lead: Option<Key>,
    fit: Fit,
    outcome: Option<Outcome>,
    /// The reason and message for which no pod may run.
    stop: Option<(SmolStr, SmolStr)>,
    /// By role, the pods that run or may be about to.
    live: Map<i32>,
    /// Some pod has yet to be deleted.
    stopping: bool,
    pods_ready: bool,
    lacks_pods: bool,
    /// Some pod stays gated because it is larger than its pod set.
    oversized: bool,
    succeeded: Vec<ReclaimablePod>,
    /// The pods that are not among the Workload's owners yet.
    newcomers: Vec<Key>,
    wake_at: Option<Timestamp>,
}

/// How a Workload suits its crew.
#[derive(Debug, Default, PartialEq)]
enum Fit {
    #[default]
    Matches,
    Differs,
    /// Its one pod is being deleted.
    Deserted,
    Unstartable(String),
}

impl Report {
    pub(super) fn live(&self, role: &str) -> i32 {
        self.live.get(role).copied().unwrap_or(0)
    }
}

impl<'a> Cluster<'a> {
    /// When the crews that are mustered at this object must be mustered again.
    pub(super) fn next_muster(&self, target: &Target) -> Option<Timestamp> {
        let ids = match target.source {
            Source::Pod => [Some(CrewId::Alone as fn(Key) -> CrewId), None],
            Source::Workload => [Some(CrewId::Group as fn(Key) -> CrewId), Some(CrewId::Chain)],
            _ => return None,
        };
        ids.into_iter()
            .flatten()
            .filter_map(|id| self.index.pods.crew(&id(target.key.clone()))?.report.wake_at)
            .min()
    }

    pub(super) fn plan_pod(&self, target: &Target, crew: &'a Crew, entry: &'a PodEntry) -> Plan {
        let write = |lane, action| Write::new(lane, target.clone(), action);
        let delete =
            |lane, reason, note: &str| write(lane, Action::Delete).with(target, Event::normal(reason, note));
        let workload = crew.report.workload.and_then(|id| self.index.workloads.get(id));
        match entry.duty {
            Duty::None => Plan::default(),
            Duty::Enlist => self
                .join_group(&target.key, &entry.pod, workload)
                .map(|edit| write(Lane::Create, Action::EditJob(edit)))
                .into(),
            Duty::Found => self.found(crew, target, entry),
            Duty::Ungate => match workload.map(|workload| (workload, self.ungate(&entry.pod, workload))) {
                Some((workload, Ok(edit))) => {
                    let ungate = write(Lane::Decide, Action::EditJob(edit));
                    match entry.pod.membership {
                        Membership::ElasticJob(_) => ungate.into(),
                        _ => ungate.with(target, super::job::started(workload)).into(),
                    }
                }
                Some((_, Err(obstacle))) => Event::warning("CannotStart", obstacle.to_string()).into(),
                None => Plan::default(),
            },
            Duty::Stop => match (&crew.report.stop, entry.pod.is_termination_target) {
                (Some((reason, message)), false) => {
                    let condition = json!({
                        "type": Pod::TERMINATION_TARGET, "status": "True", "reason": reason, "message": message,
                        "lastTransitionTime": Time::truncated(self.now),
                    });
                    let status = json!({"conditions": [condition]});
                    write(Lane::Decide, Action::ApplyPart { manager: keys::MANAGER, status }).into()
                }
                (stop, _) => {
                    delete(Lane::Decide, "Stopped", stop.as_ref().map_or("", |(_, message)| message)).into()
                }
            },
            Duty::Discard => delete(Lane::Create, "ExcessPodDeleted", "Excess pod deleted").into(),
            Duty::Expire => delete(Lane::Tidy, "Deleted", super::job::RETENTION_EXPIRED).into(),
            Duty::Release => {
                let removal = |place| match self.settings.gates.enabled(Gate::RemoveFinalizersWithStrictPatch)
                {
                    true => Action::Patch(finalizers::removal(place)),
                    false => Action::ReleaseLoosely(place),
                };
                entry.pod.finalizer.map(|place| write(Lane::Tidy, removal(place))).into()
            }
            Duty::Stray => {
                let note =
                    format!("Its Workload has no place for another pod of the role {}", entry.pod.role);
                Event::warning(super::job::CANNOT_COMPOSE, note).into()
            }
            Duty::Oversized => {
                let excess = workload.and_then(|workload| self.excess(&entry.pod, workload));
                let note = |excess| {
                    format!("It is larger than its pod set {}: it asks for {excess}", entry.pod.role)
                };
                let remark = excess.map(|excess| Event::warning(super::job::CANNOT_COMPOSE, note(excess)));
                Plan { remark, ..Plan::default() }
            }
        }
    }

    fn ungate(&self, pod: &Pod, workload: &WorkloadEntry) -> Result<Edit, Obstacle> {
        let grant = match pod.membership {
            Membership::ElasticJob(_) => super::grants::late_grant(workload, &pod.role),
            _ => {
                let alone = pod.membership == Membership::Alone;
                let admission =
                    workload.held().ok_or_else(|| Obstacle::Passing("It has no quota".to_owned()))?;
                let assignment = admission.pod_set_assignments.iter().find(|it| alone || it.name == pod.role);
                let assignment = assignment.ok_or(StartError::PodSetCount { granted: 0, needed: 1 })?;
                self.grant(workload, admission, assignment).map_err(Obstacle::Passing)?
            }
        };
        Ok(pod.start(&grant)?)
    }

    fn join_group(&self, key: &Key, pod: &Pod, workload: Option<&WorkloadEntry>) -> Option<Edit> {
        let gates = &self.settings.gates;
        if let Some(workload) = workload {
            return pod.join_group(&self.server_of(workload)?.server, workload.key.name(), gates);
        }
        let CrewId::Recruits(server) = self.index.pods.home(key)? else { return None };
        let entry @ ServerEntry { uid, server, .. } = self.index.servers.get(server)?;
        let index = pod.group_index(uid)?;
        // One that an older Kueue made has another name.
        let name =
            match self.index.workloads.serving_group(uid, index).or_else(|| self.left_behind(entry, index)) {
                Some(workload) => workload.key.name().into(),
                None => server.workload_name(index, gates),
            };
        pod.join_group(server, &name, gates)
    }

    pub(super) fn server_of(&self, workload: &WorkloadEntry) -> Option<&'a ServerEntry> {
        let (target, uid) = workload.details().server.as_ref()?;
        self.index
            .servers
            .get(target)
            .filter(|entry| entry.uid == *uid && self.is_ours(&target.key, &entry.server.queue))
    }

    fn is_ours(&self, key: &Key, queue: &str) -> bool {
        let labels = self.index.namespaces.get(key.namespace());
        labels.is_some_and(|labels| in_scope(self.settings, labels))
            && (!queue.is_empty() || self.settings.manage_jobs_without_queue_name)
    }
}

/// Why an admitted pod's gate stays shut.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("{0}")]
    Passing(String),
    #[error(transparent)]
    Lasting(#[from] StartError),
}
