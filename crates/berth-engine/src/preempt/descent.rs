//! The order in which queues give up holders under fair sharing.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Candidate, Candidates, Search};
use crate::forest::{Forest, NodeId};
use crate::holders::Cutoff;
use crate::share::Share;

/// Walks down from the root to the queue that should give up a holder next.
///
/// Only the queue that was visited last may have changed its usage, so the others keep their places.
pub(super) struct Descent<'a> {
    search: Search<'a>,
    root: NodeId,
    /// For each cohort above the preemptor, its child on the way there.
    own_branches: FxHashMap<NodeId, NodeId>,
    /// Finding a queue's first candidate can be slow, so it waits until the queue has the highest share.
    unread: FxHashMap<NodeId, Cutoff>,
    streams: FxHashMap<NodeId, Candidates<'a>>,
    /// Offered since the last step.
    unranked: Vec<NodeId>,
    /// By cohort, the lowest share first.
    ranked: FxHashMap<NodeId, Vec<(Share, NodeId)>>,
    exhausted: FxHashSet<NodeId>,
}

impl<'a> Descent<'a> {
    pub(super) fn new(search: Search<'a>, forest: &Forest) -> Self {
        let own = search.view.queue;
        let own_branches = forest.path(own).skip(1).zip(forest.path(own)).collect();
        let (unread, streams, unranked, ranked, exhausted) = Default::default();
        Self { search, root: forest.root(own), own_branches, unread, streams, unranked, ranked, exhausted }
    }

    pub(super) fn offer(&mut self, queue: NodeId, cutoff: Cutoff) {
        self.unread.insert(queue, cutoff);
        self.unranked.push(queue);
    }

    pub(super) fn offer_back(&mut self, queue: NodeId, candidates: Candidates<'a>) {
        self.streams.insert(queue, candidates);
        self.unranked.push(queue);
    }

    /// Unless the queue has one already.
    pub(super) fn offer_one(&mut self, queue: NodeId, candidate: Candidate<'a>) {
        if !self.streams.contains_key(&queue) {
            let only: Box<dyn Iterator<Item = _>> = Box::new(std::iter::once(candidate));
            self.offer_back(queue, only.peekable());
        }
    }

    /// The queue is not visited again unless its candidates are offered back.
    pub(super) fn next(&mut self, forest: &Forest) -> Option<(NodeId, Candidates<'a>)> {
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

    /// The children of the lowest cohort above both the preemptor and the queue: first ours, then theirs.
    pub(super) fn branches(&self, forest: &Forest, queue: NodeId) -> (NodeId, NodeId) {
        let branches = |node: NodeId| Some((*self.own_branches.get(&forest[node].parent?)?, node));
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

    fn first_of(&mut self, queue: NodeId) -> Option<Candidate<'a>> {
        if let Some(cutoff) = self.unread.remove(&queue) {
            self.streams.insert(queue, self.search.candidates(queue, cutoff));
        }
        self.streams.get_mut(&queue)?.peek().copied()
    }

    /// A queue that is chosen leaves the ranking.
    fn highest_child(&mut self, forest: &Forest, cohort: NodeId) -> Option<NodeId> {
        let own_branch = self.own_branches.get(&cohort).copied();
        let is_open =
            |id: NodeId| !self.exhausted.contains(&id) && (Some(id) == own_branch || forest.borrows(id));
        let cohorts = forest[cohort].cohorts.iter().filter(|&&id| is_open(id));
        let below = cohorts.map(|&id| (forest.share(id), Reverse(&forest[id].name), id)).max();
        let mut ranked = self.ranked.remove(&cohort).unwrap_or_default();
        let queue = self.take_highest(&mut ranked, below.map(|it| it.0));
        self.ranked.insert(cohort, ranked);
        queue.or(below.map(|it| it.2))
    }

    /// Only from above the share `to_beat`.
    fn take_highest(&mut self, ranked: &mut Vec<(Share, NodeId)>, to_beat: Option<Share>) -> Option<NodeId> {
        loop {
            let top = ranked.last().map(|it| it.0).filter(|top| Some(*top) > to_beat)?;
            let tied = ranked.partition_point(|it| it.0 < top);
            let order = |index: usize| {
                let queue = ranked[index].1;
                let (seniority, holder) = self.first_of(queue)?;
                Some((holder.evicted, queue != self.search.view.queue, Reverse(seniority), index))
            };
            match (tied..ranked.len()).filter_map(order).max() {
                Some((.., index)) => return Some(ranked.remove(index).1),
                None => ranked.truncate(tied),
            }
        }
    }
}
