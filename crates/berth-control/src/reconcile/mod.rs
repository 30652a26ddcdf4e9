//! For each kind, a pure function from the state to the next write that an object needs.

mod children;
mod description;
mod dry_run;
mod finalizers;
mod grants;
mod job;
mod live_pods;
mod matching;
mod pods;
mod populator;
mod priority;
mod queue_status;
mod slices;
mod status;
mod tie;
mod time_sharing;
mod variants;
mod workload;
mod workload_spec;
mod write;

use berth_api::config::Settings;
use berth_jobs::Kinds;
use jiff::Timestamp;

pub(crate) use self::finalizers::removal;
pub(crate) use self::matching::is_as_found;
pub(crate) use self::pods::{Duty, Report};
pub(crate) use self::slices::REPLACED;
pub(crate) use self::tie::Role;
pub(crate) use self::write::{Action, Write, add, remove};
use crate::events::Event;
use crate::index::Index;
use crate::provisioning;
use crate::scheduling::Scheduler;
use crate::source::{Source, Target};

/// All that a plan may depend on.
#[derive(Clone, Copy)]
pub(crate) struct Cluster<'a> {
    pub(crate) index: &'a Index,
    pub(crate) scheduler: &'a Scheduler,
    pub(crate) settings: &'a Settings,
    pub(crate) kinds: &'a Kinds,
    pub(crate) now: Timestamp,
    /// False for a set of files, where an object that is absent need not be gone.
    pub(crate) live: bool,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) write: Option<Write>,
    /// When the plan changes by the mere passing of time.
    pub(crate) wake_at: Option<Timestamp>,
    /// What holds it up. This becomes an Event whenever it is new.
    pub(crate) remark: Option<Event>,
}

impl From<Option<Write>> for Plan {
    fn from(write: Option<Write>) -> Self {
        Self { write, ..Self::default() }
    }
}

impl From<Write> for Plan {
    fn from(write: Write) -> Self {
        Some(write).into()
    }
}

impl From<Event> for Plan {
    fn from(remark: Event) -> Self {
        Self { remark: Some(remark), ..Self::default() }
    }
}

impl Cluster<'_> {
    pub(crate) fn plan(&self, target: &Target) -> Plan {
        let (index, name) = (self.index, target.key.name());
        let plan = match target.source {
            Source::Job(_) => index.jobs.get(target).map(|job| self.plan_job(job)),
            Source::Pod => {
                let own = index.pods.get(&target.key).map(|(crew, pod)| self.plan_pod(target, crew, pod));
                let (own, recovery) = (own.unwrap_or_default(), self.plan_recovery(target));
                Some(Plan {
                    write: recovery
                        .write
                        .or(own.write)
                        .or_else(|| self.delete_abandoned_pod(target))
                        .or_else(|| self.plan_tenant(target))
                        .or_else(|| self.plan_notice(target)),
                    wake_at: own.wake_at.into_iter().chain(recovery.wake_at).min(),
                    remark: own.remark,
                })
            }
            Source::Server(_) => index.servers.get(target).map(|server| self.plan_server(server)),
            Source::Workload => index
                .workloads
                .find(&target.key)
                .map(|(id, workload)| self.with_dry_run(id, workload, self.plan_workload(id, workload))),
            Source::LocalQueue => {
                index.local_queues.get(&target.key).map(|queue| self.plan_local_queue(target, queue))
            }
            Source::ClusterQueue => index.cluster_queues.get(name).map(|queue| {
                self.guard_cluster_queue(target, queue)
                    .or_else(|| self.automate_quota(target, queue))
                    .or_else(|| self.cluster_queue_status(target, queue))
                    .into()
            }),
            Source::KindDescription => self.plan_description(target),
            Source::UsageLedger => self.plan_ledger(target),
            Source::LiveSettings => index.live_settings.clone().map(Plan::from),
            Source::Cohort => index.cohorts.get(name).map(|cohort| self.cohort_status(target, cohort).into()),
            Source::Flavor | Source::Topology => Some(self.guard_referenced(target).into()),
            Source::AdmissionCheck => Some(
                self.guard_referenced(target)
                    .or_else(|| self.provisioner_status(target))
                    .or_else(|| self.dispatcher_status(target))
                    .into(),
            ),
            provisioning::TURN => self.plan_provisioning(&target.key),
            Source::MultiKueue(_) => Some(self.worker_status(target).into()),
            Source::Namespace => Some(self.populate(name).into()),
            Source::Node
            | Source::Devices(_)
            | Source::Provisioning(_)
            | Source::Companion(_)
            | Source::LimitRange
            | Source::RuntimeClass
            | Source::PriorityClass
            | Source::WorkloadPriorityClass => None,
        };
        let mut plan = plan.unwrap_or_default();
        plan.write = plan.write.or_else(|| self.plan_mirror(target));
        plan.remark = plan.remark.or_else(|| self.index.timetable.warning(target));
        self.give_notice(target, &mut plan);
        plan.wake_at = plan
            .wake_at
            .into_iter()
            .chain(self.next_muster(target))
            .chain(self.next_pod_review(target))
            .min();
        plan
    }

    /// `write`, once `time` has come.
    pub(crate) fn not_before(&self, time: Timestamp, write: impl FnOnce() -> Write) -> Plan {
        if time <= self.now { write().into() } else { Plan { wake_at: Some(time), ..Plan::default() } }
    }
}
