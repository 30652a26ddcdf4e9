//! Runs a copy of the engine to see whether the Workload starts.

use std::collections::BTreeSet;

use berth_engine::{Decision, Engine, Waiting};

use super::{Case, Start};
use crate::scheduling::admission;

/// A victim may preempt in its turn. Longer chains than this count as no start.
const MAX_ROUNDS: usize = 32;
/// So does a trial that takes more of [`Engine::effort`] than this.
const MAX_EFFORT: u64 = 20_000_000;

impl Case {
    pub(super) fn starts_as(&self, waiting: Waiting) -> Option<Start> {
        self.settle(&mut self.engine.clone(), waiting)
    }

    /// Victims stop and queue again, until nothing more happens. It must then still hold its quota.
    pub(super) fn settle(&self, engine: &mut Engine, waiting: Waiting) -> Option<Start> {
        engine.set_waiting(self.id, waiting.clone());
        let (mut granted, mut victims) = (None, BTreeSet::new());
        let last_effort = engine.effort() + MAX_EFFORT;
        for _ in 0..MAX_ROUNDS {
            while engine.cycle(self.now) {
                if engine.effort() > last_effort {
                    return None;
                }
                while let Some(decision) = engine.poll_decision() {
                    match decision {
                        Decision::Reserve { workload, reservation } if workload == self.id => {
                            granted = Some(reservation)
                        }
                        Decision::Preempt { victim, .. } if victim == self.id => granted = None,
                        Decision::Preempt { victim, by, .. } if by == self.id => victims.extend([victim]),
                        _ => {}
                    }
                }
            }
            victims.extend(engine.victims_of(self.id));
            let evicted: Vec<_> =
                engine.holders().into_iter().filter_map(|(id, evicted)| evicted.then_some(id)).collect();
            if evicted.is_empty() {
                let admission = admission(&granted?, &self.gates);
                let checks =
                    self.queues.get(&admission.cluster_queue).map(|it| it.checks_for(Some(&admission)));
                return Some(Start::new(&admission, self.jobs(victims), checks.unwrap_or_default()));
            }
            for id in evicted {
                let own = (id == self.id).then_some(&waiting);
                match own.or(self.comebacks.get(&id)).cloned().or_else(|| self.engine.waiting_as(id)) {
                    Some(waiting) => engine.set_waiting(id, waiting),
                    None => engine.remove(id),
                }
            }
        }
        None
    }
}
