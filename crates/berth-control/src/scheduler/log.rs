//! One `debug` line for each decision, and for each admission, eviction and reason for waiting that is stored.
//!
//! Every line has the fields `workload`, `job`, `cluster_queue` and `cause`, so an operator can follow one job.

use berth_engine::{Decision, WorkloadId};
use tracing::Level;

use super::{Scheduler, describe};
use crate::base::conditions::{ADMITTED, Conditions, EVICTED, QUOTA_RESERVED};
use crate::store::{Mode, Store, WorkloadEntry, to_quantity};

/// Questions and followers decide nothing, so they log nothing.
fn is_logged(store: &Store) -> bool {
    store.mode() == Mode::Leading && tracing::enabled!(Level::DEBUG)
}

fn log(store: &Store, workload: &WorkloadEntry, message: &str, cause: &str, by: Option<&WorkloadEntry>) {
    let owner = store.workloads().parent_or_self(workload);
    let job = owner.job.as_ref().or(owner.details().serving.as_ref().map(|(serving, _)| serving));
    let job = job.map(|job| format!("{} {}", job.source.resource().kind, job.key));
    let cluster_queue = store.route(&workload.local_queue, workload.status.admission.as_deref()).cluster_name;
    let preemptor = by.map(|by| by.key.text().as_str());
    tracing::debug!(workload = %workload.key, job, cluster_queue, preemptor, cause, "{message}");
}

impl Scheduler {
    /// Logs a decision that has just been adopted for the Workload.
    pub(super) fn log_decision(&self, store: &Store, id: WorkloadId, decision: &Decision) {
        let Some(workload) = is_logged(store).then(|| store.workloads().get(id)).flatten() else { return };
        match (decision, self.intents.preemption(id)) {
            (Decision::Reserve { reservation, .. }, _) => {
                let usage = reservation.pod_sets.iter().flat_map(|pod_set| &pod_set.usage);
                let fits: Vec<_> = usage
                    .map(|it| {
                        format!(
                            "{} of {} in {}",
                            to_quantity(&it.resource, it.amount),
                            it.resource,
                            it.flavor
                        )
                    })
                    .collect();
                log(store, workload, "reserving quota", &format!("It fits: {}", fits.join(", ")), None);
            }
            (Decision::Preempt { by, .. }, preemption) => {
                log(
                    store,
                    workload,
                    "preempting",
                    preemption.map_or("", |it| it.reason),
                    store.workloads().get(*by),
                );
            }
            (Decision::Shrink { by, keeps, .. }, _) => log(
                store,
                workload,
                "shrinking",
                &format!("It keeps {keeps} pods"),
                store.workloads().get(*by),
            ),
            // It was kept from preempting, and its condition is about to say why.
            (Decision::Refuse { .. }, _) if self.failed_writes.standing(id, workload).is_some() => {}
            (Decision::Refuse { refusal, .. }, _) => {
                log(store, workload, "refused", &describe(refusal), None)
            }
        }
    }
}

/// Logs an admission, an eviction or a reason for waiting that the stored version has, and the version `before` it had not.
pub(crate) fn log_status_change(store: &Store, before: &WorkloadEntry) {
    let Some((_, after)) = is_logged(store).then(|| store.workloads().find(&before.key)).flatten() else {
        return;
    };
    let told = |workload: &WorkloadEntry| {
        workload.status.denied(QUOTA_RESERVED).map(|it| format!("{}: {}", it.reason, it.message))
    };
    let news = told(after).filter(|cause| Some(cause) != told(before).as_ref());
    for (kind, message) in [(ADMITTED, "admitted"), (EVICTED, "evicted")] {
        if let Some(gained) = after.status.affirmed(kind).filter(|_| !before.status.holds(kind)) {
            log(store, after, message, &format!("{}: {}", gained.reason, gained.message), None);
        }
    }
    if let Some(cause) = news {
        log(store, after, "waiting", &cause, None);
    }
}
