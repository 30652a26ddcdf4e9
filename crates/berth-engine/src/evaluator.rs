//! Evaluates one head: its flavors, its victims, and how many of its pods can start.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::assign::{Assignment, Cursor, Mode};
use crate::demand::{Counts, Demand};
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::{Cutoff, Holder, Holders};
use crate::names::{FlavorResource, Names};
use crate::obtainable::{Obtainable, entitlement};
use crate::preempt::Victim;
use crate::timing::{Bounds, FuturePoint, Timing};
use crate::topology::Nodes;
use crate::{Amount, Identity, Name, Queue, Seconds, Settings, Victims};

/// One queue, and the state that an evaluation reads without changing it.
#[derive(Clone, Copy)]
pub(crate) struct QueueView<'a> {
    pub settings: &'a Settings,
    pub names: &'a Names,
    pub holders: &'a Holders,
    pub local_usage: &'a HashMap<Name, f64>,
    pub orders_by_usage: &'a BTreeSet<QuotaNodeId>,
    /// The reclaim policy of every queue.
    pub reclaim_policies: &'a BTreeMap<QuotaNodeId, Victims>,
    pub timing: &'a Timing,
    /// This is set when evaluating a future start.
    pub future: Option<&'a FuturePoint>,
    pub queue: QuotaNodeId,
    pub policy: &'a Queue,
}

impl QueueView<'_> {
    pub(crate) fn cutoff(&self, policy: Victims, priority: i32, queued_at: Seconds) -> Cutoff {
        Cutoff::new(policy, priority, queued_at.plus(self.settings.age_margin_seconds))
    }

    /// Returns true if the holder, once evicted, could reclaim its quota from a preemptor that takes this amount.
    pub(crate) fn would_be_reclaimed(
        &self,
        forest: &Forest,
        preemptor: &Identity,
        (flavor_resource, amount): (FlavorResource, Amount),
        holder: &Holder,
    ) -> bool {
        let Identity { priority, queued_at, .. } = holder.identity;
        let reclaims = |policy: &Victims| self.cutoff(*policy, priority, queued_at).allows(preemptor);
        holder.queue != self.queue
            && !holder.evicted
            && holder.usage.get(flavor_resource).is_some()
            && amount > entitlement(forest, self.queue, flavor_resource)
            && !forest.borrows_any(holder.queue, [flavor_resource])
            && self.reclaim_policies.get(&holder.queue).is_some_and(reclaims)
    }

    /// Returns true if a request above the queue's nominal quota may search for victims.
    pub(crate) fn preempts_while_borrowing(&self) -> bool {
        self.policy.borrow_within_cohort.is_some()
            || self.policy.has_rules()
            || (self.settings.fair_sharing.is_some() && self.policy.reclaim != Victims::Never)
    }
}

/// Simulates changes on the forest in place, and leaves it as it was.
pub(crate) struct Evaluator<'a> {
    pub view: QueueView<'a>,
    pub forest: &'a mut Forest,
    pub nodes: &'a mut Nodes,
    pub obtainable: &'a mut Obtainable,
    pub identity: &'a Identity,
    /// The uids of the holders that the head must not preempt.
    pub spared: Option<&'a BTreeSet<Name>>,
    /// The uids of those that the head has preempted before. They are listed only if its queue has rules.
    pub past_victims: Vec<&'a Name>,
    /// The uid of the Workload that the head replaces, which it must not preempt either.
    pub predecessor: Option<&'a Name>,
    /// Flavors that need preemption are skipped.
    pub only_fits: bool,
    /// Only the flavors of this assignment are tried.
    pub pinned: Option<&'a Assignment>,
    pub bounds: Option<&'a Bounds>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Evaluation {
    pub assignment: Assignment,
    pub victims: Vec<Victim>,
}

impl Evaluation {
    /// Returns true if the head can start, at once or when its victims have left.
    pub(crate) fn is_viable(&self) -> bool {
        self.assignment.mode == Mode::Fit || !self.victims.is_empty()
    }
}

impl Evaluator<'_> {
    pub(crate) fn evaluate(&mut self, demand: &Demand, cursor: &Cursor) -> Evaluation {
        let full = self.evaluate_at(demand, demand.full_counts.clone(), cursor);
        if full.is_viable() {
            return full;
        }
        let fallback =
            self.largest_part(demand, cursor).or_else(|| self.fit_passed_over(demand, &full, cursor));
        fallback.unwrap_or(full)
    }

    /// A policy may skip a flavor that needs borrowing for one that needs preemption. If the scan then finds no
    /// victims, this goes back to borrowing, which is better than waiting.
    fn fit_passed_over(&mut self, demand: &Demand, last: &Evaluation, cursor: &Cursor) -> Option<Evaluation> {
        let policy = self.view.policy;
        let passes_over =
            policy.try_next_when_borrowing && (policy.prefers_preemption || !policy.try_next_when_preempting);
        // A partial admission may have searched for victims although the whole count could never fit.
        let sought_victims = last.assignment.mode == Mode::Preempt
            || !cursor.is_at_start()
            || demand.min_counts != demand.full_counts;
        if !(passes_over && policy.preempts() && sought_victims && last.assignment.cursor.is_at_start()) {
            return None;
        }
        self.only_fits = true;
        let evaluation = self.evaluate_at(demand, demand.full_counts.clone(), &Cursor::default());
        let evaluation = Some(evaluation)
            .filter(Evaluation::is_viable)
            .or_else(|| self.largest_part(demand, &Cursor::default()));
        self.only_fits = false;
        evaluation
    }

    pub(crate) fn evaluate_at(&mut self, demand: &Demand, counts: Counts, cursor: &Cursor) -> Evaluation {
        if let Some(allowance_exceeded) =
            self.bounds.and_then(|it| it.allowance_exceeded(self.view, demand, &counts))
        {
            return Evaluation {
                assignment: Assignment::over_allowance(demand, allowance_exceeded),
                victims: Vec::new(),
            };
        }
        let mut assignment = self.assign(demand, counts, cursor);
        // Each resource group was checked without the others of its pod set.
        if let Some(exceeded) =
            self.bounds.and_then(|it| it.budget_exceeded(self.view, assignment.usage.iter()))
        {
            let refused = Assignment::over_allowance(demand, exceeded);
            (assignment.mode, assignment.refusals) = (Mode::NoFit, refused.refusals);
        }
        let gangs =
            assignment.placement_plan.as_ref().map_or(&[][..], |placement_plan| &placement_plan.gangs);
        let victims = match assignment.mode {
            Mode::Preempt if !self.only_fits => self.victims(&assignment.usage, &assignment.contested, gangs),
            _ => Vec::new(),
        };
        if let Some(placement_plan) = assignment.placement_plan.as_mut().filter(|_| !victims.is_empty()) {
            placement_plan.place_without(self.nodes, &victims, self.view.names);
        }
        Evaluation { assignment, victims }
    }

    /// Finds the largest partial admission by bisection. The earlier pod sets get their pods first.
    fn largest_part(&mut self, demand: &Demand, cursor: &Cursor) -> Option<Evaluation> {
        let (mut counts, mut best) = (demand.min_counts.clone(), None);
        for (index, (&full, &min)) in demand.full_counts.iter().zip(&demand.min_counts).enumerate() {
            let (mut low, mut high, mut trial) = (0, i64::from(full - min) + 1, counts.clone());
            while full > min && low < high {
                let given_up = (low + high) / 2;
                trial[index] = i32::try_from(i64::from(full) - given_up).unwrap_or(min);
                let evaluation = self.evaluate_at(demand, trial.clone(), cursor);
                if evaluation.is_viable() {
                    (high, best, counts[index]) = (given_up, Some(evaluation), trial[index]);
                } else {
                    low = given_up + 1;
                }
            }
        }
        // The minimum of a Workload that replaces another is what that one has already.
        let replaces = demand.pod_sets.iter().any(|it| it.inheritance.is_some());
        best.filter(|_| !replaces || counts != demand.min_counts)
    }
}
