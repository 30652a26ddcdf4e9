//! The order in which queues give up holders under fair sharing.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Candidate, Candidates, VictimSearch};
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::Cutoff;
use crate::share::Share;

/// Walks down from the root to the queue that should give up a holder next.
///
/// Only the queue that was visited last can have changed its usage, so the others keep their positions.
pub(super) struct QueueOrder<'a> {
    search: VictimSearch<'a>,
    root: QuotaNodeId,
    /// For each cohort above the preemptor, the child that leads to the preemptor.
    own_branches: FxHashMap<QuotaNodeId, QuotaNodeId>,
    /// Finding a queue's first candidate can be slow, so it waits until the queue has the highest share.
    unread: FxHashMap<QuotaNodeId, Cutoff>,
    streams: FxHashMap<QuotaNodeId, Candidates<'a>>,
    /// The queues that were offered since the last step.
    unranked: Vec<QuotaNodeId>,
    /// The queues of each cohort, the lowest share first.
    ranked: FxHashMap<QuotaNodeId, Vec<(Share, QuotaNodeId)>>,
    exhausted: FxHashSet<QuotaNodeId>,
}

impl<'a> QueueOrder<'a> {
    pub(super) fn new(search: VictimSearch<'a>, forest: &Forest) -> Self {
        let own = search.view.queue;
        let own_branches = forest.path(own).skip(1).zip(forest.path(own)).collect();
        let (unread, streams, unranked, ranked, exhausted) = Default::default();
        Self { search, root: forest.root(own), own_branches, unread, streams, unranked, ranked, exhausted }
    }

    pub(super) fn offer(&mut self, queue: QuotaNodeId, cutoff: Cutoff) {
        self.unread.insert(queue, cutoff);
        self.unranked.push(queue);
    }

    pub(super) fn offer_back(&mut self, queue: QuotaNodeId, candidates: Candidates<'a>) {
        self.streams.insert(queue, candidates);
        self.unranked.push(queue);
    }

    /// Offers one candidate, unless the queue already has candidates.
    pub(super) fn offer_one(&mut self, queue: QuotaNodeId, candidate: Candidate<'a>) {
        if !self.streams.contains_key(&queue) {
            let only: Box<dyn Iterator<Item = _>> = Box::new(std::iter::once(candidate));
            self.offer_back(queue, only.peekable());
        }
    }

    /// The queue is not visited again unless its candidates are offered back.
    pub(super) fn next(&mut self, forest: &Forest) -> Option<(QuotaNodeId, Candidates<'a>)> {
        self.rank(forest);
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
        self.first_of(node)?;
        self.streams.remove_entry(&node)
    }

    /// Returns the two children of the lowest common cohort: the preemptor's branch, then the queue's.
    pub(super) fn branches(&self, forest: &Forest, queue: QuotaNodeId) -> (QuotaNodeId, QuotaNodeId) {
        let branches = |node: QuotaNodeId| Some((*self.own_branches.get(&forest[node].parent?)?, node));
        forest.path(queue).find_map(branches).unwrap_or((self.search.view.queue, queue))
    }

    fn rank(&mut self, forest: &Forest) {
        for queue in self.unranked.drain(..).filter(|&it| it == self.search.view.queue || forest.borrows(it))
        {
            let Some(cohort) = forest[queue].parent else { continue };
            let (ranked, place) = (self.ranked.entry(cohort).or_default(), (forest.share(queue), queue));
            ranked.insert(ranked.partition_point(|other| *other < place), place);
        }
    }

    fn first_of(&mut self, queue: QuotaNodeId) -> Option<Candidate<'a>> {
        if let Some(cutoff) = self.unread.remove(&queue) {
            self.streams.insert(queue, self.search.candidates(queue, cutoff));
        }
        self.streams.get_mut(&queue)?.peek().copied()
    }

    /// A queue that is chosen leaves the ranking.
    fn highest_child(&mut self, forest: &Forest, cohort: QuotaNodeId) -> Option<QuotaNodeId> {
        let own_branch = self.own_branches.get(&cohort).copied();
        let is_open =
            |id: QuotaNodeId| !self.exhausted.contains(&id) && (Some(id) == own_branch || forest.borrows(id));
        let cohorts = forest[cohort].cohorts.iter().filter(|&&id| is_open(id));
        let below = cohorts.map(|&id| (forest.share(id), Reverse(&forest[id].name), id)).max();
        let mut ranked = self.ranked.remove(&cohort).unwrap_or_default();
        let queue = self.take_highest(&mut ranked, below.map(|it| it.0));
        self.ranked.insert(cohort, ranked);
        queue.or(below.map(|it| it.2))
    }

    /// Takes the queue with the highest share, if that is above `to_beat`.
    fn take_highest(
        &mut self,
        ranked: &mut Vec<(Share, QuotaNodeId)>,
        to_beat: Option<Share>,
    ) -> Option<QuotaNodeId> {
        loop {
            let top = ranked.last().map(|it| it.0).filter(|top| Some(*top) > to_beat)?;
            let tied = ranked.partition_point(|it| it.0 < top);
            let order = |index: usize| {
                let queue = ranked[index].1;
                let (victim_order, holder) = self.first_of(queue)?;
                Some((holder.evicted, queue != self.search.view.queue, Reverse(victim_order), index))
            };
            match (tied..ranked.len()).filter_map(order).max() {
                Some((.., index)) => return Some(ranked.remove(index).1),
                None => ranked.truncate(tied),
            }
        }
    }
}
