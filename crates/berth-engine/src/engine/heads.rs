//! The first steps of a cycle: finding each queue's head, and evaluating it.

use std::mem::take;
use std::sync::Arc;

use super::activity::Position;
use super::{Engine, Inputs, QueueState, Scan, effort};
use crate::assign::{Cursor, Mode};
use crate::backlog::{Backlog, ClassId, Rank};
use crate::demand::Demand;
use crate::evaluator::{Evaluation, Evaluator};
use crate::forest::QuotaNodeId;
use crate::obtainable::Obtainable;
use crate::timing::Bounds;
use crate::wake::{ChangeCounters, SignalReader};
use crate::workload::Obstacle;
use crate::{Refusal, WorkloadId};

/// Flavor scans of different lengths can take very long to repeat, so a tree goes idle after this many cycles.
const MAX_IDLE_CYCLES: usize = 256;

/// An evaluation, with the nominee's `fallback` and `follows_plan`.
pub(super) type HeadEvaluation = (Evaluation, Option<Box<Evaluation>>, bool);

/// A head with its evaluation.
pub(super) struct Nominee {
    pub id: WorkloadId,
    pub rank: Rank,
    pub queue: QuotaNodeId,
    pub root: QuotaNodeId,
    pub evaluation: Evaluation,
    /// The plan of the head's claim. It is used if the head fits elsewhere but an earlier head takes that quota.
    pub fallback: Option<Box<Evaluation>>,
    /// The evaluation is the plan of the head's claim.
    pub follows_plan: bool,
    /// This is set if the head was refused before its quota was checked.
    pub early_refusal: Option<Refusal>,
    /// The sequence number of the head's claim, once a victim has left.
    pub precedence: Option<u64>,
    pub scan: Scan,
}

impl Nominee {
    /// Returns the refusal of a head that waits only for victims.
    pub(super) fn awaiting_victims(&self) -> Refusal {
        match self.evaluation.victims.len() {
            0 => Refusal::FitsAfterPreemptions,
            victims => Refusal::Unassigned { pod_sets: self.evaluation.assignment.refusals.clone(), victims },
        }
    }
}

impl Engine {
    /// Returns the tree's heads for this cycle. The list is empty once the tree is idle.
    pub(super) fn heads(&mut self, root: QuotaNodeId, obtainable: &mut Obtainable) -> Vec<WorkloadId> {
        if self.forest.is_halted(root) {
            self.awake.remove(&root);
            return Vec::new();
        }
        if take(&mut self.tree(root).released) {
            self.recheck(root, false);
        }
        loop {
            let heads = self.current_heads(root, obtainable);
            let position = self.position(&heads);
            let tree = self.tree(root);
            if !heads.is_empty()
                && tree.positions.len() < MAX_IDLE_CYCLES
                && !tree.positions.contains(&position)
            {
                tree.positions.push(position);
                return heads;
            }
            let idle_cycles = tree.positions.len();
            if self.park_endless_scans(&heads, idle_cycles, obtainable) {
                continue;
            }
            if !take(&mut self.tree(root).recheck_before_idle) {
                self.go_idle(root, &heads);
                return Vec::new();
            }
            self.recheck(root, true);
        }
    }

    /// Makes the tree's parked queues check their wake conditions, and drops the queues that have none left.
    fn recheck(&mut self, root: QuotaNodeId, only_eager: bool) {
        let tree = self.activity.entry(root).or_default();
        let parked_queues = if only_eager { &mut tree.eager_queues } else { &mut tree.parked_queues };
        parked_queues.retain(|queue| {
            let Some(queue_state) = self
                .queue_states
                .get_mut(queue)
                .filter(|queue_state| queue_state.backlog.has_wake_conditions())
            else {
                return false;
            };
            queue_state.needs_recheck = true;
            tree.contenders.insert(*queue);
            true
        });
    }

    fn current_heads(&mut self, root: QuotaNodeId, obtainable: &mut Obtainable) -> Vec<WorkloadId> {
        let mut contenders = take(&mut self.tree(root).contenders);
        let (counters, mut heads) = (self.tree(root).counters, Vec::new());
        contenders.retain(|&queue| {
            self.review_claim(queue);
            self.head(queue, counters, obtainable).map(|head| heads.push(head)).is_some()
        });
        self.tree(root).contenders.append(&mut contenders);
        heads
    }

    /// Returns the queue's head. A woken class is unparked only when it is next in order, so a release costs the same
    /// however many classes it could serve.
    fn head(
        &mut self,
        queue: QuotaNodeId,
        counters: ChangeCounters,
        obtainable: &mut Obtainable,
    ) -> Option<WorkloadId> {
        let queue_state = self.queue_states.get_mut(&queue)?;
        let policy = queue_state.policy.as_ref().filter(|policy| policy.active)?;
        if let Some(claimant) = queue_state.claimant_in_front(self.inputs.has_sub_queues(queue)) {
            return Some(claimant);
        }
        let class = if self
            .inputs
            .timing
            .queue_rules
            .get(&queue)
            .is_some_and(|queue_rules| queue_rules.backfills())
        {
            self.next_to_fill(queue, counters, obtainable)?
        } else {
            let mut met = Vec::new();
            if queue_state.needs_recheck {
                let view = self.inputs.view(queue, policy);
                let mut reader =
                    SignalReader { view, forest: &self.forest, obtainable, counters, bounds: None };
                met = queue_state.backlog.first_woken(|signal, rank| reader.level(signal, rank));
                queue_state.needs_recheck = !met.is_empty();
            }
            self.inputs.first_of(&queue_state.backlog, queue_state.backlog.first_active().chain(met))?
        };
        let queue_state = self.queue_states.get_mut(&queue)?;
        queue_state.backlog.unpark(class);
        let head = queue_state.backlog.class(class).first.id;
        queue_state.claim.take_if(|claim| claim.workload != head);
        self.revoke_behind(head, queue, obtainable);
        Some(head)
    }

    fn position(&self, heads: &[WorkloadId]) -> Position {
        let state = |&id: &WorkloadId| {
            let queue_state = &self.queue_states[&self.entries[&id].queue];
            let cursor = queue_state.scans.get(&id).map(|scan| scan.cursor.clone()).unwrap_or_default();
            (id, cursor, queue_state.claim.as_ref().map(|claim| claim.victim_left))
        };
        heads.iter().map(state).collect()
    }

    pub(super) fn demand(&mut self, queue: QuotaNodeId, class: ClassId) -> Arc<Demand> {
        let QueueState { backlog, layout, .. } = self.queue_states.entry(queue).or_default();
        let (class, Inputs { names, settings, .. }) = (backlog.class_mut(class), &self.inputs);
        let read = || Arc::new(Demand::new(&class.key.pod_sets, layout, names, settings));
        class.demand.get_or_insert_with(read).clone()
    }

    pub(super) fn nominate(
        &mut self,
        id: WorkloadId,
        root: QuotaNodeId,
        obtainable: &mut Obtainable,
    ) -> Nominee {
        let entry = &self.entries[&id];
        let (queue, class, rank) = (entry.queue, entry.class, entry.rank(id));
        let began = self.tree(root).counters.changes;
        let queue_state = self.queue_state(queue);
        let scan = queue_state.scans.remove(&id).unwrap_or(Scan { began, ..Scan::default() });
        let precedence =
            queue_state.claim.as_ref().filter(|claim| claim.victim_left).map(|claim| claim.since);
        let key = &queue_state.backlog.class(class).key;
        let is_gated = key.obstacle == Some(Obstacle::PreemptionGated);
        let mut early_refusal = (key.obstacle.clone().filter(|_| !is_gated).map(Refusal::Obstacle))
            .or(key.pod_sets.is_empty().then_some(Refusal::NoPodSets))
            .or_else(|| {
                let (time_key, demand) = (self.time_key_of_class(queue, class)?, self.demand(queue, class));
                self.allowance_refusal(queue, time_key, &demand)
            });
        let (mut evaluation, fallback, follows_plan) = match early_refusal {
            Some(_) => Default::default(),
            None => self.evaluate_head(id, queue, class, &scan.cursor, obtainable),
        };
        if is_gated && !evaluation.victims.is_empty() {
            (evaluation, early_refusal) =
                (Evaluation::default(), Some(Refusal::Obstacle(Obstacle::PreemptionGated)));
        }
        Nominee { id, rank, queue, root, evaluation, fallback, follows_plan, early_refusal, precedence, scan }
    }

    /// Prefers what can start now. A filler is evaluated again with the time that its victims would take.
    pub(super) fn evaluate_head(
        &mut self,
        id: WorkloadId,
        queue: QuotaNodeId,
        class: ClassId,
        cursor: &Cursor,
        obtainable: &mut Obtainable,
    ) -> HeadEvaluation {
        let mut wait = 0;
        loop {
            let result = self.evaluate_within_bounds(id, (queue, class), cursor, obtainable, wait);
            let evaluation = &result.0;
            if evaluation.assignment.mode == Mode::Fit
                && !self.fits_now(queue, evaluation)
                && let Some(for_now) = self.evaluate_for_now(id, (queue, class), evaluation)
            {
                return (for_now, None, false);
            }
            let is_filling = evaluation.is_viable() && self.is_filler(id, queue);
            match is_filling.then(|| self.longest_wait(queue, evaluation)) {
                Some(longer) if longer > wait => wait = longer,
                _ => return result,
            }
        }
    }

    pub(super) fn evaluator<'a>(
        &'a mut self,
        id: WorkloadId,
        queue: QuotaNodeId,
        demand: &'a Demand,
        obtainable: &'a mut Obtainable,
    ) -> Option<Evaluator<'a>> {
        self.effort += if demand.is_placed() { effort::PLACEMENT } else { effort::VERDICT };
        let (queue_state, identity) = (&self.queue_states[&queue], &self.entries[&id].identity);
        let policy = queue_state.policy.as_ref()?;
        let mut past_victims = Vec::new();
        if policy.has_rules() {
            let preemptions = self.queue_states.values().flat_map(|it| &it.preempted_by);
            past_victims
                .extend(preemptions.filter(|(_, by)| by.contains(&identity.uid)).map(|(victim, _)| victim));
        }
        Some(Evaluator {
            view: self.inputs.view(queue, policy),
            past_victims,
            forest: &mut self.forest,
            nodes: &mut self.nodes,
            obtainable,
            identity,
            spared: queue_state.preempted_by.get(&identity.uid),
            predecessor: demand.pod_sets.iter().find_map(|pod_set| Some(&pod_set.inheritance.as_ref()?.from)),
            only_fits: false,
            pinned: None,
            bounds: None,
        })
    }

    pub(super) fn evaluate(
        &mut self,
        id: WorkloadId,
        (queue, class): (QuotaNodeId, ClassId),
        cursor: &Cursor,
        obtainable: &mut Obtainable,
        bounds: Option<&Bounds>,
    ) -> HeadEvaluation {
        let demand = self.demand(queue, class);
        let Some(mut evaluator) = self.evaluator(id, queue, &demand, obtainable) else {
            return Default::default();
        };
        evaluator.bounds = bounds;
        let mut evaluation = evaluator.evaluate(&demand, cursor);
        if !evaluation.is_viable() && !cursor.is_at_start() {
            // A resumed scan skips the earlier flavors, but a refusal should cover all of them.
            let whole = evaluator.assign(&demand, demand.full_counts.clone(), &Cursor::default());
            if !whole.refusals.is_empty() {
                evaluation.assignment.refusals = whole.refusals;
            }
        }
        let fits_whole =
            evaluation.assignment.mode == Mode::Fit && evaluation.assignment.counts == demand.full_counts;
        // A past victim may reclaim a part from its preemptor. If it then took more, the two would take turns for ever.
        let keeps_part = |engine: &Self, plan: &Evaluation| {
            plan.assignment.counts != demand.full_counts && engine.was_victim(queue, id)
        };
        match self.claimed_plan(queue, id, &evaluation) {
            Some(plan) if !fits_whole || keeps_part(self, &plan) => (plan, None, true),
            plan => (evaluation, plan.map(Box::new), false),
        }
    }
}

impl QueueState {
    /// Returns the preemptor that stays the head. Under a strict order by priority there is none.
    pub(super) fn claimant_in_front(&self, has_sub_queues: bool) -> Option<WorkloadId> {
        let policy = self.policy.as_ref()?;
        self.claim.as_ref().filter(|_| !policy.strict_fifo || has_sub_queues).map(|claim| claim.workload)
    }
}

impl Inputs {
    pub(super) fn first_of(
        &self,
        backlog: &Backlog,
        classes: impl Iterator<Item = ClassId>,
    ) -> Option<ClassId> {
        classes.min_by_key(|&id| self.place(&backlog.class(id).key.sub_queue, &backlog.class(id).first))
    }
}
