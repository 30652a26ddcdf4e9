//! Victims under fair sharing: from whoever has the highest share, while that is fair.
//!
//! The preemptor's request is supposed admitted throughout, so that every share includes it.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Candidate, Candidates, Search, Trial, Victim};
use crate::FairStrategy::{self, LessThanInitialShare, LessThanOrEqualToFinalShare};
use crate::PreemptionReason::{InClusterQueue, InCohortFairSharing, InCohortReclamation};
use crate::Victims;
use crate::forest::{Forest, NodeId};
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
        let (forest, own) = (&*trial.forest, self.view.queue);
        let mut descent = Descent::new(forest, own);
        descent.offer(own, self.candidates(own, self.cutoff(self.view.policy.within_queue)));
        if reclaim != Victims::Never {
            for queue in forest.queues_below(forest.root(own)) {
                if queue != own && forest[queue].active && self.borrows(forest, queue) {
                    descent.offer(queue, self.candidates(queue, self.cutoff(reclaim)));
                }
            }
        }
        let mut set_aside = Descent::new(forest, own);
        let fits = self.first_pass(trial, descent, strategies[0], &mut set_aside)
            || (strategies.len() > 1 && self.second_pass(trial, set_aside));
        if fits {
            trial.minimise(|forest| self.fits(forest));
        }
        fits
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
                let contest = descent.contest(trial.forest, queue);
                let least = self.view.holders.least_usage(queue);
                let first = contest.first_to_lose(trial.forest, &mut candidates, &least, strategy, set_aside);
                first.map(|candidate| (candidate, InCohortFairSharing))
            };
            if let Some((candidate, reason)) = taken {
                trial.take(candidate, reason);
                if trial.fits(|forest| self.fits(forest)) {
                    return true;
                }
                descent.offer(queue, candidates);
            }
        }
        false
    }

    fn second_pass(self, trial: &mut Trial, mut descent: Descent<'a>) -> bool {
        while let Some((queue, mut candidates)) = descent.next(trial.forest) {
            let contest = descent.contest(trial.forest, queue);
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
        let descent = Descent::new(trial.forest, self.view.queue);
        let our_share = |victim: &Victim| {
            (victim.reason == InCohortFairSharing).then(|| descent.contest(trial.forest, victim.queue).ours)
        };
        let final_shares: Vec<_> = trial.victims.iter().map(our_share).collect();
        let mut fair = true;
        for (victim, ours) in trial.victims.iter().zip(final_shares).rev() {
            trial.forest.suppose(victim.queue, &victim.usage);
            if let Some(ours) = ours {
                let contest = Contest { ours, ..descent.contest(trial.forest, victim.queue) };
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
            set_aside.streams.entry(self.queue).or_insert_with(|| {
                let only: Box<dyn Iterator<Item = _>> = Box::new(std::iter::once(candidate));
                only.peekable()
            });
            if is_hopeless {
                break;
            }
        }
        None
    }
}

/// Walks down from the root to the queue that should give up a holder next.
struct Descent<'a> {
    own: NodeId,
    root: NodeId,
    /// For each cohort above the preemptor, its child on the way there.
    own_branches: FxHashMap<NodeId, NodeId>,
    streams: FxHashMap<NodeId, Candidates<'a>>,
    exhausted: FxHashSet<NodeId>,
}

impl<'a> Descent<'a> {
    fn new(forest: &Forest, own: NodeId) -> Self {
        let own_branches = forest.path(own).skip(1).zip(forest.path(own)).collect();
        let (streams, exhausted) = Default::default();
        Self { own, root: forest.root(own), own_branches, streams, exhausted }
    }

    fn offer(&mut self, queue: NodeId, candidates: Candidates<'a>) {
        self.streams.insert(queue, candidates);
    }

    /// The queue is not visited again unless its candidates are offered back.
    fn next(&mut self, forest: &Forest) -> Option<(NodeId, Candidates<'a>)> {
        let mut node = self.root;
        while !forest[node].is_queue {
            node = match self.highest_child(forest, node) {
                Some(child) => child,
                None => {
                    self.exhausted.insert(node);
                    forest[node].parent?
                }
            };
        }
        self.streams.remove_entry(&node)
    }

    fn highest_child(&mut self, forest: &Forest, cohort: NodeId) -> Option<NodeId> {
        let own_branch = self.own_branches.get(&cohort).copied();
        let is_open = |node: NodeId| Some(node) == own_branch || forest.borrows(node);
        let queues = forest[cohort].queues.iter().filter_map(|&queue| {
            let &(seniority, holder) = self.streams.get_mut(&queue)?.peek().filter(|_| is_open(queue))?;
            Some((forest.share(queue), holder.evicted, queue != self.own, Reverse(seniority), queue))
        });
        let queue = queues.max().map(|(share, .., queue)| (share, false, queue));
        let cohorts =
            forest[cohort].cohorts.iter().filter(|&&id| !self.exhausted.contains(&id) && is_open(id));
        let cohort = cohorts.map(|&id| (forest.share(id), Reverse(&forest[id].name), id)).max();
        queue.max(cohort.map(|(share, _, id)| (share, true, id))).map(|(.., node)| node)
    }

    fn contest(&self, forest: &Forest, queue: NodeId) -> Contest {
        let branches = |node: NodeId| Some((*self.own_branches.get(&forest[node].parent?)?, node));
        let (our_branch, their_branch) = forest.path(queue).find_map(branches).unwrap_or((self.own, queue));
        Contest { queue, their_branch, ours: forest.share(our_branch), theirs: forest.share(their_branch) }
    }
}
