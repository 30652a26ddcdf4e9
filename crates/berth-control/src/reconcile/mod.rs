//! For each kind, a pure function from the state to the next write that an object needs.

mod annotations;
mod description;
mod dry_run;
mod engine_input;
mod finalizers;
mod populator;
mod queue_status;
mod status;
#[cfg(test)]
mod tests;
mod workload;

use berth_api::v1alpha1::AlphaKind;
use jiff::Timestamp;

use self::description::plan_description;
pub(crate) use self::engine_input::{identity, waiting};
use self::finalizers::{guard_cluster_queue, guard_referenced};
use self::populator::populate;
use self::queue_status::{cohort_status, plan_local_queue};
pub(crate) use self::status::reason_for_waiting;
use crate::base::{Event, Plan, Source, TURN, Target};
use crate::features::{Features, time};
use crate::owners;
use crate::scheduler::Scheduler;
use crate::store::Store;

/// All that a plan may depend on.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) store: &'a Store,
    pub(crate) scheduler: &'a Scheduler,
    pub(crate) features: &'a Features,
    pub(crate) now: Timestamp,
}

impl<'a> Context<'a> {
    pub(crate) fn plan(&self, target: &Target) -> Plan {
        let Self { store, scheduler, features, now } = *self;
        let name = target.key.name();
        let plan = match target.source {
            Source::Job(_) => {
                store.jobs().get(target).map(|job| owners::plan_job(store, scheduler, job, now))
            }
            Source::Pod => Some(self.plan_pod(target)),
            Source::Serving(_) => store
                .serving_workloads()
                .get(target)
                .map(|serving| owners::plan_serving_workload(store, serving)),
            Source::Workload => store
                .workloads()
                .find(&target.key)
                .map(|(id, workload)| self.with_dry_run(id, workload, self.plan_workload(id, workload))),
            Source::LocalQueue => store
                .local_queues()
                .get(&target.key)
                .map(|queue| plan_local_queue(store, scheduler, target, queue, now)),
            Source::ClusterQueue => store.cluster_queues().get(name).map(|queue| {
                let write = guard_cluster_queue(store, scheduler, target, queue)
                    .or_else(|| features.orchestration.plan_member(target))
                    .or_else(|| features.workers.automate_quota(store, target, queue, now))
                    .or_else(|| self.cluster_queue_status(target, queue));
                let fault = store.preemption_rules(queue).err();
                Plan {
                    write,
                    wake_at: None,
                    blocking_event: fault.map(|it| Event::warning("PreemptionConfigUnusable", it)),
                }
            }),
            Source::KindDescription => plan_description(store, target),
            Source::UsageLedger => features.budgets.plan(store, scheduler, target, now),
            Source::LiveSettings => store.live_settings().cloned().map(Plan::from),
            Source::Cohort => {
                let status = || cohort_status(store, scheduler, target, store.cohorts().get(name)?);
                Some(features.orchestration.plan_member(target).or_else(status).into())
            }
            Source::Alpha(AlphaKind::CapacityProvider) => features.orchestration.plan_provider(target, now),
            Source::Alpha(_) => Some(features.orchestration.plan_orchestrator(target, now).into()),
            Source::Flavor => Some(
                guard_referenced(store, target)
                    .or_else(|| features.budgets.plan_prices(store, target))
                    .into(),
            ),
            Source::Topology => Some(guard_referenced(store, target).into()),
            Source::AdmissionCheck => Some(
                guard_referenced(store, target)
                    .or_else(|| features.provisioning.plan_check(store, target, now))
                    .or_else(|| features.workers.plan_check(store, target, now))
                    .into(),
            ),
            TURN => features.provisioning.plan(store, &target.key, now),
            Source::MultiKueue(_) => Some(features.workers.plan_cluster(target, now).into()),
            Source::Namespace => Some(populate(store, name).into()),
            Source::Node => features.topology.node_warning(&target.key).map(Plan::from),
            Source::DisruptionBudget
            | Source::Devices(_)
            | Source::Provisioning(_)
            | Source::Dependency(_)
            | Source::LimitRange
            | Source::RuntimeClass
            | Source::PriorityClass
            | Source::WorkloadPriorityClass => None,
        };
        let mut plan = plan.unwrap_or_default();
        plan.write = plan.write.or_else(|| features.workers.plan_mirror(store, target));
        plan.blocking_event = plan.blocking_event.or_else(|| annotations::warning(store, target));
        time::give_notice(store, scheduler, target, &mut plan, now);
        plan.wake_at = plan
            .wake_at
            .into_iter()
            .chain(owners::next_evaluation(store, target))
            .chain(owners::next_pod_review(store, scheduler, target, now))
            .min();
        plan
    }

    fn plan_pod(&self, target: &Target) -> Plan {
        let Self { store, scheduler, features, now } = *self;
        let own = store
            .pods()
            .get(&target.key)
            .map(|(group, pod)| owners::plan_pod(store, target, group, pod, now));
        let (own, recovery) = (own.unwrap_or_default(), features.recovery.plan(target, now));
        let write = (recovery.write.or(own.write))
            .or_else(|| owners::delete_abandoned_pod(store, target))
            .or_else(|| features.topology.plan(target, now))
            .or_else(|| {
                time::plan_notice(store, scheduler, features.topology.running_pod(&target.key)?, now)
            });
        Plan {
            write,
            wake_at: own.wake_at.into_iter().chain(recovery.wake_at).min(),
            blocking_event: own.blocking_event,
        }
    }
}
