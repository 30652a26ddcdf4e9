//! What must hold across the clusters. Each has the usual checkers of its own as well.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_sandbox::{Change, Sandbox};
use serde_json::Value;

use super::WORKERS;
use super::deeds::NAMESAKE;
use crate::checkers::{Checker, Violation};
use crate::journal::Tally;
use crate::view::{CLUSTER_QUEUES, JOBS, Read, View, WORKLOADS};

#[derive(Clone, Default)]
pub(super) struct Witness(Arc<Mutex<Facts>>);

#[derive(Default)]
struct Facts {
    home: View,
    workers: [View; WORKERS.len()],
    /// Whether the worker has had an outage for which it may be given up.
    may_be_lost: [bool; WORKERS.len()],
    violation: Option<Violation>,
    tally: Tally,
}

pub(super) fn is_copy(object: &Value) -> bool {
    !object.label("kueue.x-k8s.io/multikueue-origin").is_empty()
}

fn runs(view: &View, job: &str) -> bool {
    view.get(JOBS, job).is_some_and(|copy| is_copy(copy) && copy.is_live() && !copy.is_suspended())
}

fn place_of(workload: &Value) -> Option<usize> {
    WORKERS.iter().position(|name| workload["status"]["clusterName"] == *name)
}

impl Witness {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `place` is `None` for the management cluster.
    pub(super) fn follow(&self, place: Option<usize>, sandbox: &Sandbox) {
        let witness = self.clone();
        sandbox.observe(move |change| {
            let mut facts = witness.facts();
            if let Err((checker, message)) = facts.judge(place, change) {
                facts.violation.get_or_insert(Violation { checker, message });
            }
        });
    }

    pub(super) fn note_outage(&self, place: usize, is_long: bool) {
        let facts = &mut *self.facts();
        facts.may_be_lost[place] |= is_long;
        for workload in facts.home.all(WORKLOADS).filter(|it| it.holding().is_some()) {
            let phase = if workload.is("Evicted") {
                "evicted"
            } else if workload.is("Admitted") {
                "placed"
            } else {
                "nominated"
            };
            *facts.tally.entry(format!("outage while {phase}")).or_default() += 1;
        }
    }

    pub(super) fn violation(&self) -> Option<Violation> {
        self.facts().violation.clone()
    }

    pub(super) fn tally(&self) -> Tally {
        self.facts().tally.clone()
    }

    pub(super) fn at_rest(&self, asks_all: bool) -> Result<(), Violation> {
        self.facts()
            .at_rest(asks_all)
            .map_or(Ok(()), |(checker, message)| Err(Violation { checker, message }))
    }
}

impl Facts {
    fn count(&mut self, what: &str) {
        *self.tally.entry(what.to_owned()).or_default() += 1;
    }

    fn judge(&mut self, place: Option<usize>, change: &Change) -> Result<(), (Checker, String)> {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        place.map_or(&mut self.home, |place| &mut self.workers[place]).follow(change);
        match (place, &*change.resource) {
            (None, WORKLOADS) => {
                let is_loss = |it: &Value| {
                    it.condition("Evicted").is_some_and(|it| it["message"].text().contains("is lost"))
                };
                let Some(lost) = place_of(old).filter(|_| is_loss(new) && !is_loss(old)) else {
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
            (Some(place), JOBS)
                if old.is_suspended() && self.workers.iter().all(|view| runs(view, new.name())) =>
            {
                self.count("a lost worker still ran the job");
                match self.may_be_lost[1 - place] {
                    true => Ok(()),
                    false => Err((Checker::OneCopy, format!("{} runs on both workers", new.name()))),
                }
            }
            _ => Ok(()),
        }
    }

    fn at_rest(&self, asks_all: bool) -> Option<(Checker, String)> {
        for (place, view) in self.workers.iter().enumerate() {
            for copy in view.all(WORKLOADS).filter(|it| is_copy(it)) {
                let original = self.home.get(WORKLOADS, copy.name()).filter(|it| it.holding().is_some());
                if original.is_none_or(|it| place_of(it).is_some_and(|home| home != place)) {
                    return Some((Checker::OneCopy, format!("{} stays on {}", copy.name(), WORKERS[place])));
                }
            }
            for copy in view.all(JOBS).filter(|it| is_copy(it)) {
                let mut workloads = self.home.all(WORKLOADS).filter(|it| it.owner()["name"] == copy.name());
                if !workloads.any(|it| it.holding().is_some() && place_of(it) == Some(place)) {
                    return Some((Checker::OneCopy, format!("{} stays on {}", copy.name(), WORKERS[place])));
                }
            }
        }
        self.home.all(JOBS).filter(|job| job.is_live()).find_map(|job| self.judge_job(job, asks_all))
    }

    fn judge_job(&self, job: &Value, asks_all: bool) -> Option<(Checker, String)> {
        let (name, fault) =
            (job.name(), |checker, what: &str| Some((checker, format!("{} {what}", job.name()))));
        let Some(workload) = self.home.owned_by(WORKLOADS, job).find(|it| it.is_live()) else {
            return fault(Checker::OneWorkload, "has no live Workload");
        };
        let has_room = |view: &View| {
            let used: i64 = view.holders().map(|(_, holding)| holding.cores).sum();
            let queue = view.get(CLUSTER_QUEUES, "a").filter(|queue| !queue.is_stopped());
            queue
                .into_iter()
                .flat_map(Read::quotas)
                .any(|(_, it)| used + job.width() <= it[0]["nominalQuota"].int())
        };
        match (workload.holding(), place_of(workload)) {
            (None, _) if job["status"]["active"].int() > 0 => {
                fault(Checker::Settled, "shows pods, and has no quota")
            }
            (None, _) => None,
            _ if workload.is("Evicted") => fault(Checker::Settled, "is evicted, and holds quota"),
            (_, Some(place)) if !runs(&self.workers[place], name) => fault(Checker::OneCopy, "runs nowhere"),
            (_, Some(_)) if job["status"]["active"].int() == 0 => fault(Checker::Settled, "shows no pods"),
            (_, None) if asks_all && name != NAMESAKE && self.workers.iter().any(has_room) => {
                fault(Checker::Admissible, "waits beside a worker with room")
            }
            _ => None,
        }
    }
}
