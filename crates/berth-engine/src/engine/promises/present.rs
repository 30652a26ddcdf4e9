//! Tells what can start now from what can start only once the leaving victims have gone.

use crate::WorkloadId;
use crate::assign::{Cursor, Mode};
use crate::backlog::ClassId;
use crate::engine::Engine;
use crate::evaluator::Evaluation;
use crate::forest::QuotaNodeId;
use crate::holders::Holder;
use crate::obtainable::Obtainable;

impl Engine {
    /// Runs `query` with the leaving victims charged beside the promises. What fits then delays no promise.
    pub(in crate::engine) fn beside_leaving<T>(
        &mut self,
        with_nodes: bool,
        query: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.charge_leaving(with_nodes, 1);
        let answer = query(self);
        self.charge_leaving(with_nodes, -1);
        answer
    }

    fn charge_leaving(&mut self, with_nodes: bool, sign: i32) {
        self.promises.leaving_usage.simulate(&mut self.forest, sign.into());
        let leaving = self.promises.leaving.iter().take_while(|_| with_nodes);
        for (_, footprint) in leaving.filter_map(|id| self.inputs.holders.get(*id)?.leaving()) {
            self.nodes.charge(footprint, sign);
        }
    }

    /// Returns true if an evaluation that fits needs no leaving victim to go, and no promise to be kept first.
    pub(in crate::engine) fn fits_now(&mut self, queue: QuotaNodeId, evaluation: &Evaluation) -> bool {
        let is_placed = evaluation.assignment.placement_plan.is_some();
        self.promises.is_empty()
            || (!self.is_behind_a_promise(queue)
                && self.beside_leaving(is_placed, |engine| engine.fits_without_victims(queue, evaluation)))
    }

    fn is_behind_a_promise(&self, queue: QuotaNodeId) -> bool {
        self.is_strict(queue) && self.promises.of(queue).next().is_some()
    }

    /// Looks for other flavors or nodes on which as many pods as in `later` can start now.
    pub(in crate::engine) fn evaluate_for_now(
        &mut self,
        id: WorkloadId,
        (queue, class): (QuotaNodeId, ClassId),
        later: &Evaluation,
    ) -> Option<Evaluation> {
        let (demand, bounds) = (self.demand(queue, class), self.bounds(id, queue, class, 0));
        let booked = bounds.iter().flat_map(|bounds| &bounds.nodes);
        booked.clone().for_each(|footprint| self.nodes.charge(footprint, 1));
        let assignment = self.beside_leaving(demand.is_placed(), |engine| {
            let mut obtainable = Obtainable::default();
            let mut evaluator = engine.evaluator(id, queue, &demand, &mut obtainable)?;
            (evaluator.bounds, evaluator.only_fits) = (bounds.as_ref(), true);
            Some(
                evaluator
                    .evaluate_at(&demand, later.assignment.counts.clone(), &Cursor::default())
                    .assignment,
            )
        });
        booked.for_each(|footprint| self.nodes.charge(footprint, -1));
        assignment
            .filter(|it| it.mode == Mode::Fit)
            .map(|assignment| Evaluation { assignment, victims: Vec::new() })
    }

    /// Returns the most seconds until the victims that a viable evaluation needs have stopped.
    pub(in crate::engine) fn longest_wait(&mut self, queue: QuotaNodeId, evaluation: &Evaluation) -> u32 {
        let stops_own_victims = evaluation.victims.iter().any(|victim| !self.promises.contains(victim.id));
        let needs_others = !stops_own_victims && !self.fits_now(queue, evaluation);
        let timing = &self.inputs.timing;
        let own = evaluation.victims.iter().filter_map(|victim| self.inputs.holders.get(victim.id));
        let others = self.leaving_near(queue).take_while(|_| needs_others).map(|(_, holder)| holder);
        let wait = |holder: &Holder| {
            let grace = holder.run_times.as_ref().map_or(0, |run_times| run_times.grace);
            let until_end = holder.ends_at().map(|end| end.0.saturating_sub(timing.now.0).max(0));
            let until_end = until_end.and_then(|seconds| u32::try_from(seconds).ok());
            until_end.into_iter().fold(timing.notice(holder.queue).saturating_add(grace), Ord::min)
        };
        own.filter(|holder| !holder.is_promised()).chain(others).map(wait).max().unwrap_or(0)
    }
}
