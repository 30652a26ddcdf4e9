//! Upper bounds on what a Workload could get by preempting. They are cheap enough to compute at every release.

use rustc_hash::FxHashMap;

use crate::evaluator::QueueView;
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::Cutoff;
use crate::names::FlavorResource;
use crate::share::Share;
use crate::{Amount, Seconds, Victims};

/// This caches sums over whole trees, so it must not outlive a change of usage.
#[derive(Default)]
pub(crate) struct Obtainable {
    preemptible_in_borrowers: FxHashMap<(QuotaNodeId, FlavorResource, Cutoff), Amount>,
    top_shares: FxHashMap<QuotaNodeId, Share>,
}

impl Obtainable {
    /// Returns the most that any search for victims could make available. It never grows along a queue's order.
    pub(crate) fn of(
        &mut self,
        view: QueueView,
        forest: &Forest,
        flavor_resource: FlavorResource,
        priority: i32,
        at: Seconds,
    ) -> Amount {
        let QueueView { queue, policy, holders, .. } = view;
        if policy.has_rules() {
            return forest.potential(queue, flavor_resource).amount;
        }
        let available = forest.available(queue, flavor_resource).amount;
        let own = holders.preemptible_amount(
            queue,
            flavor_resource,
            view.cutoff(policy.within_queue, priority, at),
        );
        if policy.reclaim == Victims::Never || forest[queue].parent.is_none() {
            return available + own;
        }
        let (entitled, while_borrowing) = if view.settings.fair_sharing.is_some() {
            (self.fair_entitlement(forest, queue, flavor_resource), 0)
        } else {
            let cutoff = Cutoff::while_borrowing(policy.borrow_within_cohort, priority);
            let preemptible = policy
                .borrow_within_cohort
                .map_or(0, |_| self.preemptible_outside(view, forest, flavor_resource, cutoff));
            (entitlement(forest, queue, flavor_resource), preemptible)
        };
        let reclaimed = if entitled > available {
            let cutoff = view.cutoff(policy.reclaim, priority, at);
            (entitled - available).min(self.preemptible_outside(view, forest, flavor_resource, cutoff))
        } else {
            0
        };
        available + own + reclaimed.max(while_borrowing)
    }

    fn preemptible_outside(
        &mut self,
        view: QueueView,
        forest: &Forest,
        flavor_resource: FlavorResource,
        cutoff: Cutoff,
    ) -> Amount {
        let preemptible = |queue| match forest[queue].active && forest.borrows(queue) {
            true => view.holders.preemptible_amount(queue, flavor_resource, cutoff),
            false => 0,
        };
        let root = forest.root(view.queue);
        let in_tree = || forest.queues_below(root).into_iter().map(preemptible).sum();
        *self.preemptible_in_borrowers.entry((root, flavor_resource, cutoff)).or_insert_with(in_tree)
            - preemptible(view.queue)
    }

    /// Returns the most that leaves some node on the queue's path with a share no higher than a sibling's.
    fn fair_entitlement(
        &mut self,
        forest: &Forest,
        queue: QuotaNodeId,
        flavor_resource: FlavorResource,
    ) -> Amount {
        let by_level = forest.headroom(queue, flavor_resource).filter_map(|(node, headroom)| {
            let parent = forest[node].parent?;
            let highest =
                || forest.children(parent).map(|child| forest.share(child)).max().unwrap_or_default();
            let top = *self.top_shares.entry(parent).or_insert_with(highest);
            Some(match forest.account(node, flavor_resource).is_declared() {
                true => headroom.saturating_add(forest.max_borrowable(node, flavor_resource.resource, top)),
                false => Amount::MAX,
            })
        });
        by_level.max().unwrap_or(0)
    }
}

/// Returns the most that fits in the quota of the queue, or of a cohort above it that is not the root.
pub(crate) fn entitlement(forest: &Forest, queue: QuotaNodeId, flavor_resource: FlavorResource) -> Amount {
    let below_root =
        forest.headroom(queue, flavor_resource).filter(|&(node, _)| forest[node].parent.is_some());
    below_root.map(|(_, headroom)| headroom).max().unwrap_or(0)
}
