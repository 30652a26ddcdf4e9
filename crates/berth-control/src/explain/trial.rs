//! Runs a copy of the engine to see whether the Workload starts.

use std::collections::BTreeSet;

use berth_engine::{Decision, Engine, Waiting, WorkloadId};

use super::Case;
use super::answer::Start;
use crate::scheduler::model::admission;
use crate::scheduler::settle;

/// A victim may preempt in its turn. Longer chains than this count as no start.
const MAX_ROUNDS: usize = 32;
/// So does a trial that takes more of [`Engine::effort`] than this.
const MAX_EFFORT: u64 = 20_000_000;

impl Case {
    /// Victims stop and queue again, until nothing more happens. It must then still hold its quota.
    pub(super) fn trial(&self, engine: &mut Engine, waiting: Waiting) -> Option<Start> {
        engine.set_waiting(self.id, waiting.clone());
        let (mut granted, mut victims) = (None, BTreeSet::<WorkloadId>::new());
        let last_effort = engine.effort() + MAX_EFFORT;
        for _ in 0..MAX_ROUNDS {
            for decision in settle(engine, self.now, last_effort) {
                match decision {
                    Decision::Reserve { workload, reservation } if workload == self.id => {
                        granted = Some(reservation)
                    }
                    Decision::Preempt { victim, .. } if victim == self.id => granted = None,
                    Decision::Preempt { victim, by, .. } if by == self.id => victims.extend([victim]),
                    _ => {}
                }
            }
            if engine.effort() > last_effort {
                return None;
            }
            victims.extend(engine.victims_of(self.id));
            let evicted: Vec<_> =
                engine.holders().into_iter().filter_map(|(id, evicted)| evicted.then_some(id)).collect();
            if evicted.is_empty() {
                let admission = admission(&granted?, &self.gates);
                let checks =
                    self.queues.get(&admission.cluster_queue).map(|it| it.checks_for(Some(&admission)));
                let shrinking = victims.iter().filter(|it| it.is_surplus() && !victims.contains(&it.whole()));
                let shrinks = Some(self.jobs(shrinking.map(|it| it.whole()))).filter(|it| it.count > 0);
                let preempts = self.jobs(victims.into_iter().filter(|it| !it.is_surplus()));
                return Some(Start {
                    shrinks,
                    ..Start::new(&admission, preempts, checks.unwrap_or_default())
                });
            }
            for id in evicted {
                let own = (id == self.id).then_some(&waiting);
                match own.or(self.requeued.get(&id)).cloned().or_else(|| self.engine.waiting_as(id)) {
                    Some(waiting) => engine.set_waiting(id, waiting),
                    None => engine.remove(id),
                }
            }
        }
        None
    }
}
