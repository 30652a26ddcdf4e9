//! Which trees have work to do, and what wakes them.

use std::collections::BTreeSet;
use std::mem::take;

use super::Engine;
use crate::WorkloadId;
use crate::assign::Cursor;
use crate::forest::NodeId;
use crate::gates::Clock;

/// The heads at the start of a cycle, with all about them that a cycle can change by itself.
pub(super) type Position = Vec<(WorkloadId, Cursor, Option<bool>)>;

/// One tree's.
#[derive(Clone, Debug, Default)]
pub(super) struct Activity {
    pub clock: Clock,
    /// The queues that may have a head.
    pub contenders: BTreeSet<NodeId>,
    /// The queues that may have gates.
    pub watchers: BTreeSet<NodeId>,
    /// Those among them with a gate that can open though nothing was released.
    pub keen_watchers: BTreeSet<NodeId>,
    /// The watchers must read their gates before the next cycle.
    pub released: bool,
    /// The keen watchers must read theirs before the tree comes to rest.
    pub recheck: bool,
    /// Since the last event or decision.
    pub positions: Vec<Position>,
}

impl Engine {
    pub(super) fn tree(&mut self, root: NodeId) -> &mut Activity {
        self.activity.entry(root).or_default()
    }

    /// Something happened that may change what the tree's heads are told.
    pub(super) fn wake(&mut self, node: NodeId) -> &mut Activity {
        self.stir_neighbours(node);
        let root = self.forest.root(node);
        self.awake.insert(root);
        let tree = self.tree(root);
        tree.clock.events += 1;
        tree.recheck = true;
        tree.positions.clear();
        tree
    }

    pub(super) fn head_changed(&mut self, queue: NodeId) {
        self.wake(queue).contenders.insert(queue);
    }

    pub(super) fn holders_changed(&mut self, queue: NodeId) {
        self.wake(queue).clock.changes += 1;
    }

    pub(super) fn quota_released(&mut self, queue: NodeId) {
        self.facts.timing.disturb(queue).into_iter().for_each(|realm| realm.gained = true);
        let tree = self.wake(queue);
        tree.clock.changes += 1;
        tree.released = true;
        let keeps_latest = self.facts.settings.preserve_scan_progress;
        let line = self.line(queue);
        let latest = line.standing.as_ref().map(|(head, _)| *head).filter(|_| keeps_latest);
        line.scans.retain(|&id, _| Some(id) == latest);
    }

    /// Put off until a cycle, so that loading a tree's queues one by one stays linear.
    pub(super) fn apply_reconfiguration(&mut self) {
        self.apply_rules();
        let mut roots = BTreeSet::new();
        for node in take(&mut self.reconfigured) {
            self.activity.remove(&node);
            self.awake.remove(&node);
            if self.forest.contains(node) {
                roots.insert(self.forest.root(node));
            }
        }
        for root in roots {
            let queues = self.forest.queues_below(root);
            for &queue in &queues {
                self.neighbours.head_left(queue);
                let line = self.line(queue);
                line.backlog.forget_verdicts();
                line.scans.clear();
                line.displaced_by.clear();
                (line.standing, line.front) = (None, None);
            }
            self.activity
                .insert(root, Activity { contenders: queues.into_iter().collect(), ..Activity::default() });
            self.awake.insert(root);
        }
    }

    pub(super) fn resume_if_pods_ready(&mut self) {
        if self.facts.holders.all_ready() {
            take(&mut self.awaiting_pods_ready).into_iter().for_each(|queue| self.head_changed(queue));
        }
    }
}
