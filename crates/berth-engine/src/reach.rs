//! Upper bounds on what a Workload could get by preempting, cheap enough to ask at every release.

use rustc_hash::FxHashMap;

use crate::forest::{Forest, NodeId};
use crate::holders::Cutoff;
use crate::judge::View;
use crate::names::Pair;
use crate::share::Share;
use crate::{Amount, Seconds, Victims};

/// Remembers sums over whole trees, so it must not outlive a change of usage.
#[derive(Default)]
pub(crate) struct Reach {
    exposed_in_borrowers: FxHashMap<(NodeId, Pair, Cutoff), Amount>,
    top_shares: FxHashMap<NodeId, Share>,
}

impl Reach {
    /// No search for victims finds room for more than this. It never grows along a queue's order.
    pub(crate) fn of(
        &mut self,
        view: View,
        forest: &Forest,
        pair: Pair,
        priority: i32,
        at: Seconds,
    ) -> Amount {
        let View { queue, policy, holders, .. } = view;
        let available = forest.available(queue, pair).amount;
        let own = holders.exposed_amount(queue, pair, view.cutoff(policy.within_queue, priority, at));
        if policy.reclaim == Victims::Never || forest[queue].parent.is_none() {
            return available + own;
        }
        let (entitled, while_borrowing) = if view.settings.fair_sharing.is_some() {
            (self.fair_entitlement(forest, queue, pair), 0)
        } else {
            let cutoff = Cutoff::while_borrowing(policy.borrow_within_cohort, priority);
            let exposed =
                policy.borrow_within_cohort.map_or(0, |_| self.exposed_outside(view, forest, pair, cutoff));
            (entitlement(forest, queue, pair), exposed)
        };
        let reclaimed = if entitled > available {
            let cutoff = view.cutoff(policy.reclaim, priority, at);
            (entitled - available).min(self.exposed_outside(view, forest, pair, cutoff))
        } else {
            0
        };
        available + own + reclaimed.max(while_borrowing)
    }

    fn exposed_outside(&mut self, view: View, forest: &Forest, pair: Pair, cutoff: Cutoff) -> Amount {
        let exposed = |queue| match forest[queue].active && forest.borrows(queue) {
            true => view.holders.exposed_amount(queue, pair, cutoff),
            false => 0,
        };
        let root = forest.root(view.queue);
        let in_tree = || forest.queues_below(root).into_iter().map(exposed).sum();
        *self.exposed_in_borrowers.entry((root, pair, cutoff)).or_insert_with(in_tree) - exposed(view.queue)
    }

    /// The most that leaves some node on the queue's path with no higher a share than a sibling's.
    fn fair_entitlement(&mut self, forest: &Forest, queue: NodeId, pair: Pair) -> Amount {
        let by_level = forest.headroom(queue, pair).filter_map(|(node, headroom)| {
            let parent = forest[node].parent?;
            let highest =
                || forest.children(parent).map(|child| forest.share(child)).max().unwrap_or_default();
            let top = *self.top_shares.entry(parent).or_insert_with(highest);
            Some(match forest.account(node, pair).is_declared() {
                true => headroom.saturating_add(forest.allowance(node, pair.resource, top)),
                false => Amount::MAX,
            })
        });
        by_level.max().unwrap_or(0)
    }
}

/// The most that fits in the quota of the queue, or of a cohort above it that is not the root.
pub(crate) fn entitlement(forest: &Forest, queue: NodeId, pair: Pair) -> Amount {
    let below_root = forest.headroom(queue, pair).filter(|&(node, _)| forest[node].parent.is_some());
    below_root.map(|(_, headroom)| headroom).max().unwrap_or(0)
}
