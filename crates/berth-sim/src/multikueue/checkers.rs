//! These checkers compare the clusters with each other. Each cluster has the usual checkers as well.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_sandbox::{Change, Sandbox};
use serde_json::Value;

use super::WORKERS;
use super::actions::SHARED_NAME;
use crate::checkers::{Checker, Violation};
use crate::journal::Counts;
use crate::view::{CLUSTER_QUEUES, JOBS, Read, View, WORKLOADS};

#[derive(Clone, Default)]
pub(super) struct Observer(Arc<Mutex<Observed>>);

#[derive(Default)]
struct Observed {
    management: View,
    workers: [View; WORKERS.len()],
    /// A worker may be given up only after a long outage.
    may_be_lost: [bool; WORKERS.len()],
    violation: Option<Violation>,
    counts: Counts,
}

pub(super) fn is_copy(object: &Value) -> bool {
    !object.label("kueue.x-k8s.io/multikueue-origin").is_empty()
}

fn runs(view: &View, job: &str) -> bool {
    view.get(JOBS, job).is_some_and(|copy| is_copy(copy) && copy.is_live() && !copy.is_suspended())
}

fn worker_of(workload: &Value) -> Option<usize> {
    WORKERS.iter().position(|name| workload["status"]["clusterName"] == *name)
}

impl Observer {
    fn observed(&self) -> MutexGuard<'_, Observed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `worker` is `None` for the management cluster.
    pub(super) fn follow(&self, worker: Option<usize>, sandbox: &Sandbox) {
        let observer = self.clone();
        sandbox.observe(move |change| {
            let mut observed = observer.observed();
            if let Err((checker, message)) = observed.judge(worker, change) {
                observed.violation.get_or_insert(Violation { checker, message });
            }
        });
    }

    pub(super) fn note_outage(&self, worker: usize, is_long: bool) {
        let observed = &mut *self.observed();
        observed.may_be_lost[worker] |= is_long;
        for workload in observed.management.all(WORKLOADS).filter(|it| it.reservation().is_some()) {
            let phase = if workload.is("Evicted") {
                "evicted"
            } else if workload.is("Admitted") {
                "placed"
            } else {
                "nominated"
            };
            *observed.counts.entry(format!("outage while {phase}")).or_default() += 1;
        }
    }

    pub(super) fn violation(&self) -> Option<Violation> {
        self.observed().violation.clone()
    }

    pub(super) fn counts(&self) -> Counts {
        self.observed().counts.clone()
    }

    pub(super) fn at_rest(&self, asks_all: bool) -> Result<(), Violation> {
        self.observed()
            .at_rest(asks_all)
            .map_or(Ok(()), |(checker, message)| Err(Violation { checker, message }))
    }
}

impl Observed {
    fn count(&mut self, what: &str) {
        *self.counts.entry(what.to_owned()).or_default() += 1;
    }

    fn judge(&mut self, worker: Option<usize>, change: &Change) -> Result<(), (Checker, String)> {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        worker.map_or(&mut self.management, |worker| &mut self.workers[worker]).follow(change);
        match (worker, &*change.resource) {
            (None, WORKLOADS) => {
                let is_loss = |it: &Value| {
                    it.condition("Evicted").is_some_and(|it| it["message"].text().contains("is lost"))
                };
                let Some(lost) = worker_of(old).filter(|_| is_loss(new) && !is_loss(old)) else {
                    return Ok(());
                };
                self.count("a worker was lost");
                match self.may_be_lost[lost] {
                    true => Ok(()),
                    false => {
                        Err((Checker::Harmless, format!("{} was evicted over a short outage", new.name())))
                    }
                }
            }
            (Some(_), JOBS) if !old.is_null() && !is_copy(old) && old["spec"] != new["spec"] => {
                Err((Checker::Harmless, format!("a worker's own {} was touched", old.name())))
            }
            (Some(worker), JOBS)
                if old.is_suspended() && self.workers.iter().all(|view| runs(view, new.name())) =>
            {
                self.count("a lost worker still ran the job");
                match self.may_be_lost[1 - worker] {
                    true => Ok(()),
                    false => Err((Checker::OneCopy, format!("{} runs on both workers", new.name()))),
                }
            }
            _ => Ok(()),
        }
    }

    fn at_rest(&self, asks_all: bool) -> Option<(Checker, String)> {
        for (worker, view) in self.workers.iter().enumerate() {
            for copy in view.all(WORKLOADS).filter(|it| is_copy(it)) {
                let original =
                    self.management.get(WORKLOADS, copy.name()).filter(|it| it.reservation().is_some());
                if original.is_none_or(|it| worker_of(it).is_some_and(|recorded| recorded != worker)) {
                    return Some((Checker::OneCopy, format!("{} stays on {}", copy.name(), WORKERS[worker])));
                }
            }
            for copy in view.all(JOBS).filter(|it| is_copy(it)) {
                let mut workloads =
                    self.management.all(WORKLOADS).filter(|it| it.owner()["name"] == copy.name());
                if !workloads.any(|it| it.reservation().is_some() && worker_of(it) == Some(worker)) {
                    return Some((Checker::OneCopy, format!("{} stays on {}", copy.name(), WORKERS[worker])));
                }
            }
        }
        self.management.all(JOBS).filter(|job| job.is_live()).find_map(|job| self.judge_job(job, asks_all))
    }

    fn judge_job(&self, job: &Value, asks_all: bool) -> Option<(Checker, String)> {
        let (name, fault) =
            (job.name(), |checker, what: &str| Some((checker, format!("{} {what}", job.name()))));
        let Some(workload) = self.management.owned_by(WORKLOADS, job).find(|it| it.is_live()) else {
            return fault(Checker::OneWorkload, "has no live Workload");
        };
        let has_room = |view: &View| {
            let used: i64 = view.holders().map(|(_, reservation)| reservation.cores).sum();
            let queue = view.get(CLUSTER_QUEUES, "a").filter(|queue| !queue.is_stopped());
            queue
                .into_iter()
                .flat_map(Read::quotas)
                .any(|(_, it)| used + job.pods_at_once() <= it[0]["nominalQuota"].int())
        };
        match (workload.reservation(), worker_of(workload)) {
            (None, _) if job["status"]["active"].int() > 0 => {
                fault(Checker::Settled, "shows pods, and has no quota")
            }
            (None, _) => None,
            _ if workload.is("Evicted") => fault(Checker::Settled, "is evicted, and holds quota"),
            (_, Some(worker)) if !runs(&self.workers[worker], name) => {
                fault(Checker::OneCopy, "runs nowhere")
            }
            (_, Some(_)) if job["status"]["active"].int() == 0 => fault(Checker::Settled, "shows no pods"),
            (_, None) if asks_all && name != SHARED_NAME && self.workers.iter().any(has_room) => {
                fault(Checker::Admissible, "waits beside a worker with room")
            }
            _ => None,
        }
    }
}
