//! Victims under fair sharing: from whoever has the highest share, while that is fair.
//!
//! The preemptor's request is supposed admitted throughout, so that every share includes it.

use super::descent::Descent;

use super::{Candidate, Candidates, Search, Trial, Victim};
use crate::FairStrategy::{self, LessThanInitialShare, LessThanOrEqualToFinalShare};
use crate::PreemptionReason::{InClusterQueue, InCohortFairSharing, InCohortReclamation};
use crate::Victims;
use crate::forest::{Forest, NodeId};
use crate::ledger::Cell;
use crate::names::Amounts;
use crate::share::Share;

impl<'a> Search<'a> {
    pub(super) fn fair(self, trial: &mut Trial, strategies: &[FairStrategy]) -> Vec<Victim> {
        let strategies = match strategies {
            [] => &[LessThanOrEqualToFinalShare, LessThanInitialShare],
            given => given,
        };
        trial.forest.suppose(self.view.queue, self.request);
        let mut fits = self.take_fairly(trial, strategies, self.view.policy.reclaim);
        if fits && !self.is_still_fair(trial, strategies) {
            trial.undo();
            fits = self.take_fairly(trial, strategies, Victims::Never);
        }
        let victims = trial.undo();
        trial.forest.suppose_gone(self.view.queue, self.request);
        if fits { victims } else { Vec::new() }
    }

    fn take_fairly(self, trial: &mut Trial, strategies: &[FairStrategy], reclaim: Victims) -> bool {
        let (own, least_share) = (self.view.queue, self.least_share(trial.forest));
        let forest = &*trial.forest;
        let mut descent = Descent::new(self, forest);
        descent.offer(own, self.cutoff(self.view.policy.within_queue));
        if reclaim != Victims::Never {
            // No strategy takes from a sibling whose share is lower than ours.
            let is_safe = |queue: NodeId| {
                forest[queue].parent == forest[own].parent && forest.share(queue) < least_share
            };
            for queue in forest.queues_below(forest.root(own)) {
                self.visited.update(|count| count + 1);
                if queue != own && forest[queue].active && self.borrows(forest, queue) && !is_safe(queue) {
                    descent.offer(queue, self.cutoff(reclaim));
                }
            }
        }
        let mut set_aside = Descent::new(self, forest);
        let fits = self.first_pass(trial, descent, strategies[0], &mut set_aside)
            || (strategies.len() > 1 && self.second_pass(trial, set_aside));
        if fits {
            trial.minimise(|forest| self.fits(forest));
        }
        fits
    }

    /// The lowest that the preemptor's share can fall to, by victims of its own queue.
    fn least_share(self, forest: &mut Forest) -> Share {
        let (own, cutoff) = (self.view.queue, self.cutoff(self.view.policy.within_queue));
        if !self.borrows(forest, own) {
            return Share::default();
        }
        let exposed = |cell: &Cell| (cell.pair, self.view.holders.exposed_amount(own, cell.pair, cutoff));
        let exposed: Amounts = forest[own].cells.iter().map(exposed).collect();
        forest.suppose_gone(own, &exposed);
        let share = forest.share(own);
        forest.suppose(own, &exposed);
        share
    }

    fn first_pass(
        self,
        trial: &mut Trial,
        mut descent: Descent<'a>,
        strategy: FairStrategy,
        set_aside: &mut Descent<'a>,
    ) -> bool {
        let own = self.view.queue;
        let within_nominal = self.view.settings.preempt_within_nominal && !self.borrows(trial.forest, own);
        while let Some((queue, mut candidates)) = descent.next(trial.forest) {
            let taken = if queue == own {
                candidates.next().map(|candidate| (candidate, InClusterQueue))
            } else if within_nominal {
                candidates.next().map(|candidate| (candidate, InCohortReclamation))
            } else {
                let contest = Contest::new(&descent, trial.forest, queue);
                let least = self.view.holders.least_usage(queue);
                let first = contest.first_to_lose(trial.forest, &mut candidates, &least, strategy, set_aside);
                first.map(|candidate| (candidate, InCohortFairSharing))
            };
            if let Some((candidate, reason)) = taken {
                trial.take(candidate, reason);
                if trial.fits(|forest| self.fits(forest)) {
                    return true;
                }
                descent.offer_back(queue, candidates);
            }
        }
        false
    }

    fn second_pass(self, trial: &mut Trial, mut descent: Descent<'a>) -> bool {
        while let Some((queue, mut candidates)) = descent.next(trial.forest) {
            let contest = Contest::new(&descent, trial.forest, queue);
            if let Some(candidate) = candidates.next().filter(|_| contest.ours < contest.theirs) {
                trial.take(candidate, InCohortFairSharing);
                if trial.fits(|forest| self.fits(forest)) {
                    return true;
                }
            }
        }
        false
    }

    fn fits(self, forest: &mut Forest) -> bool {
        forest.suppose_gone(self.view.queue, self.request);
        let fits = forest.fits(self.view.queue, self.request);
        forest.suppose(self.view.queue, self.request);
        fits
    }

    /// Sparing a victim on the preemptor's side raises the share that justified the later ones. If
    /// they were taken all the same, they could take the quota back by the same rule.
    fn is_still_fair(self, trial: &mut Trial, strategies: &[FairStrategy]) -> bool {
        let descent = Descent::new(self, trial.forest);
        let our_share = |victim: &Victim| {
            (victim.reason == InCohortFairSharing)
                .then(|| Contest::new(&descent, trial.forest, victim.queue).ours)
        };
        let final_shares: Vec<_> = trial.victims.iter().map(our_share).collect();
        let mut fair = true;
        for (victim, ours) in trial.victims.iter().zip(final_shares).rev() {
            trial.forest.suppose(victim.queue, &victim.usage);
            if let Some(ours) = ours {
                let contest = Contest { ours, ..Contest::new(&descent, trial.forest, victim.queue) };
                fair &= strategies.iter().any(|&each| contest.is_won(trial.forest, &victim.usage, each));
            }
        }
        trial.victims.iter().for_each(|victim| trial.forest.suppose_gone(victim.queue, &victim.usage));
        fair
    }
}

/// The preemptor against another queue, each judged by its branch of their lowest common cohort.
struct Contest {
    queue: NodeId,
    their_branch: NodeId,
    ours: Share,
    theirs: Share,
}

impl Contest {
    fn new(descent: &Descent, forest: &Forest, queue: NodeId) -> Self {
        let (our_branch, their_branch) = descent.branches(forest, queue);
        Self { queue, their_branch, ours: forest.share(our_branch), theirs: forest.share(their_branch) }
    }

    fn is_won(&self, forest: &mut Forest, victim: &Amounts, strategy: FairStrategy) -> bool {
        if strategy == LessThanInitialShare {
            return self.ours < self.theirs;
        }
        forest.suppose_gone(self.queue, victim);
        let after = forest.share(self.their_branch);
        forest.suppose(self.queue, victim);
        self.ours <= after
    }

    /// The first candidate that fails is set aside: a second strategy tries just one per queue.
    /// None has less than `least`, so if that would be too much to take, the rest need no look.
    fn first_to_lose<'a>(
        &self,
        forest: &mut Forest,
        candidates: &mut Candidates<'a>,
        least: &Amounts,
        strategy: FairStrategy,
        set_aside: &mut Descent<'a>,
    ) -> Option<Candidate<'a>> {
        let is_hopeless = !self.is_won(forest, least, strategy);
        for candidate in candidates {
            if self.is_won(forest, &candidate.1.usage, strategy) {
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
