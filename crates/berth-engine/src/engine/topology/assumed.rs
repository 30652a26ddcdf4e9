//! The placements that the heads of a cycle have assumed so far, across all cohort trees.

use std::collections::BTreeSet;

use crate::assign::Cursor;
use crate::engine::Engine;
use crate::engine::heads::Nominee;
use crate::evaluator::Evaluation;
use crate::obtainable::Obtainable;
use crate::preempt::Victim;
use crate::topology::Footprint;

#[derive(Default)]
pub(in crate::engine) struct AssumedPlacements {
    /// These count as in use until the cycle ends.
    placed: Vec<Footprint>,
    /// The placements of this cycle's victims.
    leaving: Vec<Footprint>,
    /// Some placements belong to a head that cannot start and is about to be parked.
    pub has_transient: bool,
}

impl Engine {
    pub(in crate::engine) fn assume_placement(
        &mut self,
        evaluation: &Evaluation,
        assumed: &mut AssumedPlacements,
    ) {
        if let Some(placement_plan) = &evaluation.assignment.placement_plan {
            self.nodes.charge(&placement_plan.footprint, 1);
            assumed.placed.push(placement_plan.footprint.clone());
        }
    }

    pub(in crate::engine) fn note_victim_placements(
        evaluation: &Evaluation,
        assumed: &mut AssumedPlacements,
    ) {
        let footprints = evaluation.victims.iter().map(|victim| &victim.footprint);
        assumed.leaving.extend(footprints.filter(|it| it.is_some()).cloned());
    }

    pub(in crate::engine) fn forget_assumed(&mut self, assumed: AssumedPlacements) {
        assumed.placed.iter().for_each(|footprint| self.nodes.charge(footprint, -1));
    }

    /// Returns true if the earlier heads have left this head the nodes that it chose.
    pub(in crate::engine) fn keeps_nodes(
        &mut self,
        evaluation: &Evaluation,
        assumed: &AssumedPlacements,
    ) -> bool {
        let Some(placement_plan) = &evaluation.assignment.placement_plan else { return true };
        let (nodes, names) = (&mut self.nodes, &self.inputs.names);
        let is_own = |footprint: &&Footprint| {
            let address =
                |it: &Footprint| it.as_ref().map(|topology_assignments| topology_assignments.as_ptr());
            !assumed.leaving.iter().any(|other| address(other) == address(footprint))
        };
        let own: Vec<_> = evaluation.victims.iter().map(|victim| &victim.footprint).filter(is_own).collect();
        // Victims keep their nodes until they have stopped, so nothing may start there yet.
        let oversells = evaluation.victims.is_empty()
            && !assumed.leaving.is_empty()
            && !nodes.without(assumed.placed.iter(), |nodes| placement_plan.has_room(nodes, names));
        !oversells
            && nodes.without(assumed.leaving.iter().chain(own), |nodes| placement_plan.has_room(nodes, names))
    }

    /// Evaluates the head again on the same flavors, against the nodes that are left.
    pub(in crate::engine) fn place_again(&mut self, head: &mut Nominee, assumed: &AssumedPlacements) {
        let class = self.entries[&head.id].class;
        if assumed.has_transient {
            self.queue_state(head.queue).backlog.class_mut(class).retried_at = None;
        }
        self.evaluate_without(head, &[]);
    }

    /// Evaluates the head again on the same flavors, as if the victims in `gone` had stopped.
    pub(in crate::engine) fn evaluate_without(&mut self, head: &mut Nominee, gone: &[Victim]) {
        let demand = self.demand(head.queue, self.entries[&head.id].class);
        let (first, mut obtainable) = (head.evaluation.assignment.clone(), Obtainable::default());
        let holders = gone.iter().filter_map(|victim| self.inputs.holders.get(victim.id));
        let mut spared: BTreeSet<_> = holders.map(|holder| holder.identity.uid.clone()).collect();
        for victim in gone {
            self.forest.simulate_remove(victim.queue, &victim.usage);
            self.nodes.charge(&victim.footprint, -1);
        }
        if let Some(mut evaluator) = self.evaluator(head.id, head.queue, &demand, &mut obtainable) {
            spared.extend(evaluator.spared.into_iter().flatten().cloned());
            (evaluator.pinned, evaluator.spared) = (Some(&first), Some(&spared));
            head.evaluation = evaluator.evaluate(&demand, &Cursor::default());
            head.follows_plan = false;
            head.scan.was_skipped = true;
        }
        for victim in gone {
            self.forest.simulate_add(victim.queue, &victim.usage);
            self.nodes.charge(&victim.footprint, 1);
        }
    }
}
