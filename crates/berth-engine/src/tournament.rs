//! The order of one tree's heads under fair sharing.
//!
//! Each cohort promotes the best of its children's winners. Serving a head changes shares only on
//! its own path, so only that path is played again.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use crate::forest::{Forest, NodeId};
use crate::names::Amounts;
use crate::share::Share;

pub(crate) struct Entrant {
    /// The caller's name for it.
    pub index: usize,
    pub queue: NodeId,
    pub usage: Amounts,
    /// Goes before every entrant without one, the least first.
    pub precedence: Option<u64>,
}

/// The least wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    precedence: u64,
    borrows: bool,
    share: Share,
    entrant: usize,
}

pub(crate) struct Tournament {
    /// In the order that breaks ties.
    entrants: Vec<Entrant>,
    prefers_non_borrowing: bool,
    root: NodeId,
    /// For each cohort, its children's winners.
    matches: FxHashMap<NodeId, BinaryHeap<Reverse<Standing>>>,
    last_winner: Option<NodeId>,
}

impl Tournament {
    /// The root must be a cohort.
    pub(crate) fn new(
        forest: &mut Forest,
        root: NodeId,
        entrants: Vec<Entrant>,
        prefers_non_borrowing: bool,
    ) -> Self {
        let depth = |entrant: &Entrant| forest.path(entrant.queue).count();
        let mut deepest_last: BTreeSet<_> =
            entrants.iter().map(|entrant| (depth(entrant), entrant.queue)).collect();
        let mut of_queue: FxHashMap<_, _> =
            entrants.iter().zip(0..).map(|(each, at)| (each.queue, at)).collect();
        let mut tournament =
            Self { entrants, prefers_non_borrowing, root, matches: FxHashMap::default(), last_winner: None };
        while let Some((depth, node)) = deepest_last.pop_last() {
            let winner = of_queue.remove(&node).or_else(|| tournament.winner(node));
            tournament.promote(forest, node, winner);
            deepest_last.extend(forest[node].parent.map(|parent| (depth - 1, parent)));
        }
        tournament
    }

    /// The next head to serve, given what serving the last one did to the forest.
    pub(crate) fn next(&mut self, forest: &mut Forest) -> Option<usize> {
        let mut node = self.last_winner.take();
        while let Some((child, parent)) = node.and_then(|node| Some((node, forest[node].parent?))) {
            self.matches.entry(parent).or_default().pop();
            self.promote(forest, child, self.winner(child));
            node = Some(parent);
        }
        let winner = &self.entrants[self.winner(self.root)?];
        self.last_winner = Some(winner.queue);
        Some(winner.index)
    }

    fn winner(&self, cohort: NodeId) -> Option<usize> {
        Some(self.matches.get(&cohort)?.peek()?.0.entrant)
    }

    fn promote(&mut self, forest: &mut Forest, node: NodeId, winner: Option<usize>) {
        let (Some(parent), Some(entrant)) = (forest[node].parent, winner) else { return };
        let Entrant { queue, usage, precedence, .. } = &self.entrants[entrant];
        forest.suppose(*queue, usage);
        let standing = Standing {
            precedence: precedence.unwrap_or(u64::MAX),
            borrows: self.prefers_non_borrowing
                && forest.borrows_any(node, usage.positive().map(|entry| entry.0)),
            share: forest.share(node),
            entrant,
        };
        forest.suppose_gone(*queue, usage);
        self.matches.entry(parent).or_default().push(Reverse(standing));
    }
}
