//! The order that recent use gives to users and to borrowers. The caller works out that use.

use std::cmp::Reverse;
use std::collections::HashMap;

use smallvec::SmallVec;

use super::heads::Nominee;
use super::{Engine, Inputs};
use crate::backlog::Rank;
use crate::forest::QuotaNodeId;
use crate::{Amount, Identity, Name, Scope};

/// What comes before a Workload's rank: its LocalQueue's usage, then between users its priority and its user's usage.
/// Usage is never negative, so its bits sort as its value does.
pub(super) type Standing = (u64, Reverse<i32>, u64);

/// The key is a queue's name and a user's, with a space between them.
pub(super) type UserUsage = HashMap<Name, f64>;

impl Inputs {
    pub(super) fn shares_by_user(&self, queue: QuotaNodeId) -> bool {
        self.timing.queue_rules.get(&queue).is_some_and(|it| it.rules.shares_by_user == Some(true))
    }

    /// Returns true if the queue's order depends on more than the ranks of its Workloads.
    pub(super) fn has_sub_queues(&self, queue: QuotaNodeId) -> bool {
        self.orders_by_usage.contains(&queue) || self.shares_by_user(queue)
    }

    /// Returns the LocalQueue if that matters, and then after a space the key of the user if that does.
    pub(super) fn sub_queue(&self, queue: QuotaNodeId, identity: &Identity) -> Name {
        let local = if self.orders_by_usage.contains(&queue) {
            identity.local_queue.clone()
        } else {
            Name::default()
        };
        match self.timing.queue_rules.get(&queue).filter(|_| self.shares_by_user(queue)) {
            Some(rules) => format!("{local} {} {}", rules.name, identity.user).into(),
            None => local,
        }
    }

    /// Returns the sort key within a queue.
    pub(super) fn place<'a>(&self, sub_queue: &str, rank: &'a Rank) -> (Standing, &'a Rank) {
        let usage = |all: &HashMap<Name, f64>, key: &str| {
            Some(key).filter(|key| !key.is_empty()).and_then(|key| all.get(key)).map_or(0, |it| it.to_bits())
        };
        let standing = match sub_queue.split_once(' ') {
            Some((local, user)) => {
                (usage(&self.local_usage, local), rank.priority, usage(&self.user_usage, user))
            }
            None => (usage(&self.local_usage, sub_queue), Reverse(0), 0),
        };
        (standing, rank)
    }
}

impl Engine {
    /// Sets what a user has used of a queue lately, in any unit. A usage of 0 removes it.
    pub fn set_user_usage(&mut self, queue: &str, user: &str, usage: f64) {
        let (key, usage) = (Name::from(format!("{queue} {user}")), Some(usage).filter(|it| *it > 0.0));
        let before = match usage {
            Some(usage) => self.inputs.user_usage.insert(key, usage),
            None => self.inputs.user_usage.remove(&key),
        };
        let waits =
            |queue: &QuotaNodeId| self.queue_states.get(queue).is_some_and(|it| !it.backlog.is_empty());
        if let Some(queue) = self.forest.queue(queue).filter(|queue| before != usage && waits(queue)) {
            self.inputs.timing.reordered(queue);
            self.head_changed(queue);
        }
    }

    /// Sets the part of its tree's quota that a queue or cohort has borrowed lately, in thousandths.
    pub fn set_past_borrowing(&mut self, scope: &Scope, thousandths: f64) {
        let Some(node) = self.node_of(scope) else { return };
        if self.forest.set_past_borrowing(node, thousandths.max(0.0)) && !self.forest.is_halted(node) {
            // A preemptor that its past has held back may be free now.
            self.wake(node).counters.changes += 1;
        }
    }

    /// Returns the half-life that a queue or cohort sets or inherits.
    pub fn half_life(&self, scope: &Scope) -> Option<u32> {
        self.inherited(self.node_of(scope)?).half_life
    }

    /// Returns the cohort that a queue or cohort belongs to.
    pub fn parent(&self, scope: &Scope) -> Option<Name> {
        let node = self.node_of(scope).filter(|node| !self.forest.is_halted(*node))?;
        Some(self.forest[self.forest[node].parent?].name.clone())
    }

    /// Returns rows of flavor, resource and the nominal quota of a queue, or of a cohort's subtree.
    pub fn nominal_quotas(&self, scope: &Scope) -> impl Iterator<Item = (Name, Name, Amount)> {
        let (cells, names) =
            (self.node_of(scope).into_iter().flat_map(|it| &self.forest[it].cells), &self.inputs.names);
        cells.map(|it| {
            (
                names.flavor_name(it.flavor_resource.flavor),
                names.resource_name(it.flavor_resource.resource),
                it.account.quota(),
            )
        })
    }

    fn node_of(&self, scope: &Scope) -> Option<QuotaNodeId> {
        match scope {
            Scope::Cohort(name) => self.forest.cohort(name),
            Scope::Queue(name) => self.forest.queue(name),
            Scope::LocalQueue(_) => None,
        }
    }

    /// Returns a borrower's past from the root down, so that two heads are compared where their branches part.
    pub(super) fn past_borrowing(&self, head: &Nominee) -> SmallVec<[u64; 2]> {
        let path = self.forest.path(head.queue).filter(|_| head.evaluation.assignment.borrow_level > 0);
        let mut past: SmallVec<_> = path.map(|node| self.forest.past_share(node).to_bits()).collect();
        past.reverse();
        while past.last() == Some(&0) {
            past.pop();
        }
        past
    }
}
