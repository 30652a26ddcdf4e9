//! Classical preemption: victims are chosen by priority and by position in the cohort tree.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Candidates, Trial, Victim, VictimSearch};
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::{Cutoff, Holder};
use crate::{PreemptionReason, Victims};

/// Why a queue's holders are candidates. The variants are in the order in which candidates are taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CandidateKind {
    /// The request fits in a subtree that the other queue is outside of.
    Hierarchy,
    Priority,
    OwnQueue,
}

struct Source {
    queue: QuotaNodeId,
    kind: CandidateKind,
    /// The lowest node above both this queue and the preemptor's.
    meets_at: QuotaNodeId,
}

impl<'a> VictimSearch<'a> {
    pub(super) fn classical(self, trial: &mut Trial) -> Vec<Victim> {
        let queue = self.view.queue;
        let mut sources = self.outside_sources(trial.forest);
        let may_borrow = self.view.policy.borrow_within_cohort.is_some();
        let under_nominal = self
            .contested
            .iter()
            .all(|&flavor_resource| trial.forest.account(queue, flavor_resource).unused() > 0);
        let attempts: &[bool] = if sources.is_empty() || !(may_borrow || under_nominal) {
            &[true]
        } else if may_borrow || sources.iter().any(|source| source.kind == CandidateKind::Hierarchy) {
            &[true, false]
        } else {
            &[false, true]
        };
        sources.push(Source { queue, kind: CandidateKind::OwnQueue, meets_at: queue });
        attempts.iter().find_map(|&borrowing| self.attempt(trial, &sources, borrowing)).unwrap_or_default()
    }

    fn outside_sources(self, forest: &Forest) -> Vec<Source> {
        let (queue, policy) = (self.view.queue, self.view.policy.reclaim);
        let mut sources = Vec::new();
        if policy == Victims::Never {
            return sources;
        }
        let mut headrooms: Vec<_> = self
            .request
            .positive()
            .map(|(flavor_resource, amount)| (forest.headroom(queue, flavor_resource), amount))
            .collect();
        let mut kind = CandidateKind::Priority;
        for (node, meets_at) in forest.path(queue).zip(forest.path(queue).skip(1)) {
            let levels = headrooms.iter_mut().filter_map(|(rooms, amount)| Some((rooms.next()?.1, *amount)));
            if levels.filter(|(headroom, amount)| amount > headroom).count() == 0 {
                kind = CandidateKind::Hierarchy;
            }
            let borrowers =
                forest.queues_through(meets_at, |child| child != node && self.borrows(forest, child));
            let offers = |&queue: &QuotaNodeId| {
                forest[queue].active && self.candidates(queue, self.cutoff(policy)).peek().is_some()
            };
            sources.extend(borrowers.into_iter().filter(offers).map(|queue| Source {
                queue,
                kind,
                meets_at,
            }));
        }
        sources
    }

    /// Merges the sources' candidates, and takes them until the request fits.
    fn attempt(self, trial: &mut Trial, sources: &[Source], borrowing: bool) -> Option<Vec<Victim>> {
        let queue = self.view.queue;
        let fits = |forest: &mut Forest| {
            let within_nominal =
                |(flavor_resource, amount)| amount <= forest.account(queue, flavor_resource).unused();
            (borrowing || self.request.positive().all(within_nominal)) && forest.fits(queue, self.request)
        };
        let mut streams: Vec<_> = sources.iter().map(|source| self.stream(source, borrowing)).collect();
        let front = |index: usize, stream: &mut Candidates<'a>| {
            let &(victim_order, holder) = stream.peek()?;
            Some(Reverse((!holder.evicted, sources[index].kind, victim_order, index)))
        };
        let mut fronts: BinaryHeap<_> =
            streams.iter_mut().enumerate().filter_map(|(index, stream)| front(index, stream)).collect();
        while let Some(Reverse((_, kind, _, index))) = fronts.pop() {
            let Some(candidate) = streams[index].next() else { continue };
            if !self.still_borrows(trial.forest, &sources[index]) {
                continue;
            }
            trial.take(candidate, self.reason(kind, candidate.1));
            if trial.fits(fits) {
                trial.minimize(fits);
                return Some(trial.undo());
            }
            fronts.extend(front(index, &mut streams[index]));
        }
        let is_found = self.take_by_rules(trial, fits);
        if is_found {
            trial.minimize(fits);
        }
        Some(trial.undo()).filter(|_| is_found)
    }

    fn stream(self, source: &Source, borrowing: bool) -> Candidates<'a> {
        let cutoff = match source.kind {
            CandidateKind::OwnQueue => self.cutoff(self.view.policy.within_queue),
            CandidateKind::Priority if borrowing => self.cutoff_while_borrowing(),
            CandidateKind::Priority | CandidateKind::Hierarchy => self.cutoff(self.view.policy.reclaim),
        };
        self.candidates(source.queue, cutoff)
    }

    fn cutoff_while_borrowing(self) -> Cutoff {
        Cutoff::while_borrowing(self.view.policy.borrow_within_cohort, self.identity.priority)
    }

    fn still_borrows(self, forest: &Forest, source: &Source) -> bool {
        forest
            .path(source.queue)
            .take_while(|&node| node != source.meets_at)
            .all(|node| self.borrows(forest, node))
    }

    fn reason(self, kind: CandidateKind, holder: &Holder) -> PreemptionReason {
        match kind {
            CandidateKind::OwnQueue => PreemptionReason::InClusterQueue,
            CandidateKind::Priority if self.cutoff_while_borrowing().allows(&holder.identity) => {
                PreemptionReason::InCohortReclaimWhileBorrowing
            }
            CandidateKind::Priority | CandidateKind::Hierarchy => PreemptionReason::InCohortReclamation,
        }
    }
}
