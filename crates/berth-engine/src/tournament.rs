//! The order of one tree's heads under fair sharing.
//!
//! Each cohort promotes the best of its children's winners. Serving a head changes shares only on
//! its own path, so only that path is played again.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use crate::forest::{Forest, QuotaNodeId};
use crate::names::Amounts;
use crate::share::Share;

pub(crate) struct Participant {
    /// The index by which the caller knows this head.
    pub index: usize,
    pub queue: QuotaNodeId,
    pub usage: Amounts,
    /// A participant with a precedence goes before all without one, the lowest number first.
    pub precedence: Option<u64>,
}

/// The lowest key wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MatchKey {
    precedence: u64,
    borrows: bool,
    share: Share,
    participant: usize,
}

pub(crate) struct Tournament {
    /// The order of the participants breaks ties.
    participants: Vec<Participant>,
    prefers_non_borrowing: bool,
    root: QuotaNodeId,
    /// For each cohort, its children's winners.
    matches: FxHashMap<QuotaNodeId, BinaryHeap<Reverse<MatchKey>>>,
    last_winner: Option<QuotaNodeId>,
}

impl Tournament {
    /// The root must be a cohort.
    pub(crate) fn new(
        forest: &mut Forest,
        root: QuotaNodeId,
        participants: Vec<Participant>,
        prefers_non_borrowing: bool,
    ) -> Self {
        let depth = |participant: &Participant| forest.path(participant.queue).count();
        let mut deepest_last: BTreeSet<_> =
            participants.iter().map(|participant| (depth(participant), participant.queue)).collect();
        let mut of_queue: FxHashMap<_, _> =
            participants.iter().zip(0..).map(|(each, at)| (each.queue, at)).collect();
        let mut tournament = Self {
            participants,
            prefers_non_borrowing,
            root,
            matches: FxHashMap::default(),
            last_winner: None,
        };
        while let Some((depth, node)) = deepest_last.pop_last() {
            let winner = of_queue.remove(&node).or_else(|| tournament.winner(node));
            tournament.promote(forest, node, winner);
            deepest_last.extend(forest[node].parent.map(|parent| (depth - 1, parent)));
        }
        tournament
    }

    /// Returns the next head to serve, given what serving the last one did to the forest.
    pub(crate) fn next(&mut self, forest: &mut Forest) -> Option<usize> {
        let mut node = self.last_winner.take();
        while let Some((child, parent)) = node.and_then(|node| Some((node, forest[node].parent?))) {
            self.matches.entry(parent).or_default().pop();
            self.promote(forest, child, self.winner(child));
            node = Some(parent);
        }
        let winner = &self.participants[self.winner(self.root)?];
        self.last_winner = Some(winner.queue);
        Some(winner.index)
    }

    fn winner(&self, cohort: QuotaNodeId) -> Option<usize> {
        Some(self.matches.get(&cohort)?.peek()?.0.participant)
    }

    fn promote(&mut self, forest: &mut Forest, node: QuotaNodeId, winner: Option<usize>) {
        let (Some(parent), Some(participant)) = (forest[node].parent, winner) else { return };
        let Participant { queue, usage, precedence, .. } = &self.participants[participant];
        forest.simulate_add(*queue, usage);
        let key = MatchKey {
            precedence: precedence.unwrap_or(u64::MAX),
            borrows: self.prefers_non_borrowing
                && forest.borrows_any(node, usage.positive().map(|entry| entry.0)),
            share: forest.share_with_past(node, 0.0),
            participant,
        };
        forest.simulate_remove(*queue, usage);
        self.matches.entry(parent).or_default().push(Reverse(key));
    }
}
