//! Fair sharing preemption: victims come from the queue with the highest share, as long as a strategy allows it.
//!
//! The preemptor's request is simulated as admitted throughout, so that every share includes it.

use super::queue_order::QueueOrder;

use super::{Candidate, Candidates, Trial, Victim, VictimSearch};
use crate::FairStrategy::{self, LessThanInitialShare, LessThanOrEqualToFinalShare};
use crate::PreemptionReason::{InClusterQueue, InCohortFairSharing, InCohortReclamation};
use crate::Victims;
use crate::forest::{Forest, QuotaNodeId};
use crate::names::Amounts;
use crate::quota::Cell;
use crate::share::Share;

impl<'a> VictimSearch<'a> {
    pub(super) fn fair(self, trial: &mut Trial, strategies: &[FairStrategy]) -> Vec<Victim> {
        let strategies = match strategies {
            [] => &[LessThanOrEqualToFinalShare, LessThanInitialShare],
            given => given,
        };
        trial.forest.simulate_add(self.view.queue, self.request);
        let mut fits = self.take_fairly(trial, strategies, self.view.policy.reclaim, false);
        // Our own victims lower our share, so holders that were passed over may be fair to take after them.
        if !fits
            && self.view.settings.own_victims_first
            && trial.victims.iter().any(|it| it.queue == self.view.queue)
        {
            trial.undo();
            fits = self.take_fairly(trial, strategies, self.view.policy.reclaim, true);
        }
        if fits && !self.is_still_fair(trial, strategies) {
            trial.undo();
            fits = self.take_fairly(trial, strategies, Victims::Never, false);
        }
        let victims = trial.undo();
        trial.forest.simulate_remove(self.view.queue, self.request);
        if fits { victims } else { Vec::new() }
    }

    fn take_fairly(
        self,
        trial: &mut Trial,
        strategies: &[FairStrategy],
        reclaim: Victims,
        own_first: bool,
    ) -> bool {
        let (own, least_share) = (self.view.queue, self.least_share(trial.forest));
        let mut queue_order = QueueOrder::new(self, trial.forest);
        let within_queue = self.cutoff(self.view.policy.within_queue);
        match own_first {
            true => self.candidates(own, within_queue).for_each(|it| trial.take(it, InClusterQueue)),
            false => queue_order.offer(own, within_queue),
        }
        let forest = &*trial.forest;
        if reclaim != Victims::Never {
            // No strategy takes from a sibling whose share is lower than ours.
            let is_safe = |queue: QuotaNodeId| {
                forest[queue].parent == forest[own].parent && forest.share(queue) < least_share
            };
            for queue in forest.queues_below(forest.root(own)) {
                self.visited.update(|count| count + 1);
                if queue != own && forest[queue].active && self.borrows(forest, queue) && !is_safe(queue) {
                    queue_order.offer(queue, self.cutoff(reclaim));
                }
            }
        }
        let mut set_aside = QueueOrder::new(self, forest);
        let fits = self.first_pass(trial, queue_order, strategies[0], &mut set_aside)
            || (strategies.len() > 1 && self.second_pass(trial, set_aside))
            || self.take_by_rules(trial, |forest| self.fits(forest));
        if fits {
            trial.minimize(|forest| self.fits(forest));
        }
        fits
    }

    /// Returns the lowest share that the preemptor can reach by preempting in its own queue.
    fn least_share(self, forest: &mut Forest) -> Share {
        let (own, cutoff) = (self.view.queue, self.cutoff(self.view.policy.within_queue));
        if !self.borrows(forest, own) {
            return Share::default();
        }
        let preemptible = |cell: &Cell| {
            (cell.flavor_resource, self.view.holders.preemptible_amount(own, cell.flavor_resource, cutoff))
        };
        let preemptible: Amounts = forest[own].cells.iter().map(preemptible).collect();
        forest.simulate_remove(own, &preemptible);
        let share = forest.share(own);
        forest.simulate_add(own, &preemptible);
        share
    }

    fn first_pass(
        self,
        trial: &mut Trial,
        mut queue_order: QueueOrder<'a>,
        strategy: FairStrategy,
        set_aside: &mut QueueOrder<'a>,
    ) -> bool {
        let own = self.view.queue;
        // Victims that are already taken may yet be spared, so they give no right to reclaim.
        let within_nominal = self.view.settings.preempt_within_nominal
            && trial.victims.is_empty()
            && !self.borrows(trial.forest, own);
        while let Some((queue, mut candidates)) = queue_order.next(trial.forest) {
            let taken = if queue == own {
                candidates.next().map(|candidate| (candidate, InClusterQueue))
            } else if within_nominal {
                candidates.next().map(|candidate| (candidate, InCohortReclamation))
            } else {
                let comparison = ShareComparison::new(&queue_order, trial.forest, queue);
                let least = self.view.holders.least_usage(queue);
                let first =
                    comparison.first_allowed(trial.forest, &mut candidates, &least, strategy, set_aside);
                first.map(|candidate| (candidate, InCohortFairSharing))
            };
            if let Some((candidate, reason)) = taken {
                trial.take(candidate, reason);
                if trial.fits(|forest| self.fits(forest)) {
                    return true;
                }
                queue_order.offer_back(queue, candidates);
            }
        }
        false
    }

    fn second_pass(self, trial: &mut Trial, mut queue_order: QueueOrder<'a>) -> bool {
        while let Some((queue, mut candidates)) = queue_order.next(trial.forest) {
            let comparison = ShareComparison::new(&queue_order, trial.forest, queue);
            if let Some(candidate) = candidates.next().filter(|_| comparison.ours < comparison.theirs) {
                trial.take(candidate, InCohortFairSharing);
                if trial.fits(|forest| self.fits(forest)) {
                    return true;
                }
            }
        }
        false
    }

    fn fits(self, forest: &mut Forest) -> bool {
        forest.simulate_remove(self.view.queue, self.request);
        let fits = forest.fits(self.view.queue, self.request);
        forest.simulate_add(self.view.queue, self.request);
        fits
    }

    /// Checks the final set of victims. Sparing a victim on the preemptor's side raises the share that justified the
    /// later ones. If those were still evicted, they could take the quota back by the same rule.
    fn is_still_fair(self, trial: &mut Trial, strategies: &[FairStrategy]) -> bool {
        let queue_order = QueueOrder::new(self, trial.forest);
        let our_share = |victim: &Victim| {
            (victim.reason == InCohortFairSharing)
                .then(|| ShareComparison::new(&queue_order, trial.forest, victim.queue).ours)
        };
        let final_shares: Vec<_> = trial.victims.iter().map(our_share).collect();
        let mut fair = true;
        for (victim, ours) in trial.victims.iter().zip(final_shares).rev() {
            trial.forest.simulate_add(victim.queue, &victim.usage);
            if let Some(ours) = ours {
                let comparison = ShareComparison {
                    ours,
                    ..ShareComparison::new(&queue_order, trial.forest, victim.queue)
                };
                fair &= strategies.iter().any(|&each| comparison.allows(trial.forest, &victim.usage, each));
            }
        }
        trial.victims.iter().for_each(|victim| trial.forest.simulate_remove(victim.queue, &victim.usage));
        fair
    }
}

/// The shares of the preemptor's branch and another queue's branch, below their lowest common cohort.
struct ShareComparison {
    queue: QuotaNodeId,
    their_branch: QuotaNodeId,
    ours: Share,
    theirs: Share,
}

impl ShareComparison {
    fn new(queue_order: &QueueOrder, forest: &Forest, queue: QuotaNodeId) -> Self {
        let (our_branch, their_branch) = queue_order.branches(forest, queue);
        // The past only ever prevents a preemption. If it caused one, two teams would stop each other in turn.
        let ours = forest.share_with_past(our_branch, forest.past_share(their_branch));
        Self { queue, their_branch, ours, theirs: forest.share(their_branch) }
    }

    fn allows(&self, forest: &mut Forest, victim: &Amounts, strategy: FairStrategy) -> bool {
        if strategy == LessThanInitialShare {
            return self.ours < self.theirs;
        }
        forest.simulate_remove(self.queue, victim);
        let after = forest.share(self.their_branch);
        forest.simulate_add(self.queue, victim);
        self.ours <= after
    }

    /// Returns the first candidate that the strategy allows. The first one that fails is set aside for the second
    /// strategy. No candidate uses less than `least`, so if taking that much is unfair, the search stops early.
    fn first_allowed<'a>(
        &self,
        forest: &mut Forest,
        candidates: &mut Candidates<'a>,
        least: &Amounts,
        strategy: FairStrategy,
        set_aside: &mut QueueOrder<'a>,
    ) -> Option<Candidate<'a>> {
        let is_hopeless = !self.allows(forest, least, strategy);
        for candidate in candidates {
            if self.allows(forest, &candidate.1.usage, strategy) {
                return Some(candidate);
            }
            set_aside.offer_one(self.queue, candidate);
            if is_hopeless {
                break;
            }
        }
        None
    }
}
