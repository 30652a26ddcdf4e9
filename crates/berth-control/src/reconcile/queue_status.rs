//! The status of ClusterQueues, LocalQueues and Cohorts, derived from the store's totals.

use berth_api::Time;
use berth_api::meta::{Condition, ObjectMeta};
use berth_api::v1beta2::{
    ClusterQueueStatus, Cohort, CohortStatus, FairSharingStatus, FlavorUsage, LocalQueue,
    LocalQueueFairSharingStatus, LocalQueueFlavorUsage, LocalQueueResourceUsage, LocalQueueStatus,
    ResourceUsage, StopPolicy,
};
use jiff::Timestamp;
use serde::Serialize;

use super::Context;
use crate::base::conditions::{ACTIVE, Moment};
use crate::base::{Action, Lane, Plan, Target, Write, changes};
use crate::scheduler::Scheduler;
use crate::store::{QueueEntry, Store, Totals, to_amount, to_quantity};

/// The schema's limit, which a spec of several resource groups can pass.
const MOST_FLAVORS: usize = 64;

impl<'a> Context<'a> {
    pub(super) fn cluster_queue_status(&self, target: &Target, queue: &QueueEntry) -> Option<Write> {
        let Self { store, scheduler, features, now } = *self;
        let (object, name) = (&queue.object, &queue.object.metadata.name);
        let tally = store.workloads().totals().cluster_queue(name);
        let inactive = queue.inactive.as_ref().map(|it| (it.reason, it.message.as_str()));
        let mut status = ClusterQueueStatus {
            conditions: with_activity(
                &object.metadata,
                &object.status.conditions,
                inactive,
                "Can admit new workloads",
                now,
            ),
            flavors_reservation: flavor_usage(queue, &tally.reserved_usage),
            flavors_usage: flavor_usage(queue, &tally.admitted_usage),
            pending_workloads: store.local_queues_of().get(name).map(|key| store.pending_in(key)).sum(),
            reserving_workloads: tally.reserving,
            admitted_workloads: tally.admitted,
            fair_sharing: fair_sharing(store, scheduler.engine().queue_share(name)),
            effective_quotas: object.status.effective_quotas.clone(),
        };
        features.workers.report_automation(store, queue, &mut status.conditions, now);
        status_write(target, &status, &object.status, status.conditions != object.status.conditions)
    }
}

pub(super) fn cohort_status(
    store: &Store,
    scheduler: &Scheduler,
    target: &Target,
    cohort: &Cohort,
) -> Option<Write> {
    let status = CohortStatus {
        fair_sharing: fair_sharing(store, scheduler.engine().cohort_share(&cohort.metadata.name)),
        effective_quotas: cohort.status.effective_quotas.clone(),
    };
    status_write(target, &status, &cohort.status, false)
}

pub(super) fn plan_local_queue(
    store: &Store,
    scheduler: &Scheduler,
    target: &Target,
    queue: &LocalQueue,
    now: Timestamp,
) -> Plan {
    const CLOSED: &str = "Can't submit new workloads to clusterQueue";
    let (key, cluster) = (&target.key, store.cluster_queues().get(&queue.spec.cluster_queue));
    let inactive = match cluster {
        _ if queue.spec.stop_policy != StopPolicy::None => Some(("Stopped", "LocalQueue is stopped")),
        None => Some(("ClusterQueueDoesNotExist", CLOSED)),
        Some(cluster) => cluster.inactive.as_ref().map(|_| ("ClusterQueueIsInactive", CLOSED)),
    };
    let (tally, history) = (store.workloads().totals().local_queue(key), scheduler.history());
    let usage = |totals| {
        cluster.into_iter().flat_map(|cluster| flavor_usage(cluster, totals)).map(without_borrowing).collect()
    };
    let sharing =
        history.and_then(|history| history.account(key)).map(|account| LocalQueueFairSharingStatus {
            weighted_share: 0,
            admission_fair_sharing_status: Some(account.clone()),
        });
    let status = LocalQueueStatus {
        conditions: with_activity(
            &queue.metadata,
            &queue.status.conditions,
            inactive,
            "Can submit new workloads to localQueue",
            now,
        ),
        pending_workloads: store.pending_in(key),
        reserving_workloads: tally.reserving,
        admitted_workloads: tally.admitted,
        flavors_reservation: usage(&tally.reserved_usage),
        flavors_usage: usage(&tally.admitted_usage),
        fair_sharing: sharing.or_else(|| queue.status.fair_sharing.clone()),
    };
    let write = status_write(target, &status, &queue.status, status.conditions != queue.status.conditions);
    Plan { write, wake_at: history.and_then(|history| history.next_sample(key)), blocking_event: None }
}

fn with_activity(
    metadata: &ObjectMeta,
    stored: &[Condition],
    inactive: Option<(&str, &str)>,
    ready: &str,
    now: Timestamp,
) -> Vec<Condition> {
    let (mut conditions, (reason, message)) = (stored.to_vec(), inactive.unwrap_or(("Ready", ready)));
    let at = Moment { time: Time::truncated(now), generation: metadata.generation };
    at.set(&mut conditions, ACTIVE, inactive.is_none(), reason, message);
    conditions
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "the cast saturates, and an infinite share is reported as the largest"
)]
fn fair_sharing(store: &Store, share: Option<f64>) -> Option<FairSharingStatus> {
    store
        .settings()
        .fair_sharing
        .as_ref()
        .map(|_| FairSharingStatus { weighted_share: share.unwrap_or_default().ceil() as i64 })
}

/// People and programs wait for a queue to turn active, so that does not wait with the counts.
fn status_write<T: PartialEq + Serialize>(
    target: &Target,
    status: &T,
    stored: &T,
    activity_changed: bool,
) -> Option<Write> {
    let lane = if activity_changed { Lane::Tidy } else { Lane::Inform };
    (status != stored).then(|| Write::new(lane, target.clone(), Action::MergeStatus(changes(stored, status))))
}

fn flavor_usage(queue: &QueueEntry, totals: &Totals) -> Vec<FlavorUsage> {
    let spec = &queue.object.spec;
    let mut flavors: Vec<FlavorUsage> = Vec::new();
    for flavor in spec.resource_groups.iter().flat_map(|group| &group.flavors) {
        if flavors.len() == MOST_FLAVORS || flavors.iter().any(|listed| listed.name == flavor.name) {
            continue;
        }
        let resources = flavor.resources.iter().map(|quota| {
            let name = &quota.name;
            let used = totals.get(&(flavor.name.clone(), name.clone())).copied().unwrap_or_default();
            let borrowed = if spec.cohort_name.is_empty() {
                0
            } else {
                (used - to_amount(name, quota.nominal_quota)).max(0)
            };
            ResourceUsage {
                name: name.clone(),
                total: to_quantity(name, used),
                borrowed: to_quantity(name, borrowed),
            }
        });
        let mut resources: Vec<_> = resources.collect();
        resources.sort_by(|a, b| a.name.cmp(&b.name));
        flavors.push(FlavorUsage { name: flavor.name.clone(), resources });
    }
    flavors
}

fn without_borrowing(flavor: FlavorUsage) -> LocalQueueFlavorUsage {
    let resources =
        flavor.resources.into_iter().map(|it| LocalQueueResourceUsage { name: it.name, total: it.total });
    LocalQueueFlavorUsage { name: flavor.name, resources: resources.collect() }
}
