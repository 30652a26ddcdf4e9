//! Tracks which cohort trees have work to do, and wakes them.

use std::collections::BTreeSet;
use std::mem::take;

use super::Engine;
use crate::WorkloadId;
use crate::assign::Cursor;
use crate::forest::QuotaNodeId;
use crate::wake::ChangeCounters;

/// The heads at the start of a cycle, with the state that a cycle can change without any new input.
pub(super) type Position = Vec<(WorkloadId, Cursor, Option<bool>)>;

/// The scheduling activity of one cohort tree.
#[derive(Clone, Debug, Default)]
pub(super) struct Activity {
    /// How many of its cycles in a row were cut short.
    pub refills: u8,
    pub counters: ChangeCounters,
    /// The queues that may have a head.
    pub contenders: BTreeSet<QuotaNodeId>,
    /// The queues that may have parked classes with wake conditions.
    pub parked_queues: BTreeSet<QuotaNodeId>,
    /// The parked queues with a wake condition that can be met although no quota was released.
    pub eager_queues: BTreeSet<QuotaNodeId>,
    /// The parked queues must check their wake conditions before the next cycle.
    pub released: bool,
    /// The eager queues must check their wake conditions before the tree goes idle.
    pub recheck_before_idle: bool,
    /// The positions seen since the last event or decision. A repeat means that the tree is idle.
    pub positions: Vec<Position>,
}

impl Engine {
    pub(super) fn tree(&mut self, root: QuotaNodeId) -> &mut Activity {
        self.activity.entry(root).or_default()
    }

    /// Schedules the tree for a cycle, after an event that may change the result for its heads.
    pub(super) fn wake(&mut self, node: QuotaNodeId) -> &mut Activity {
        self.recheck_neighbours(node);
        self.promises.note_change();
        let root = self.forest.root(node);
        self.awake.insert(root);
        let tree = self.tree(root);
        tree.counters.events += 1;
        tree.recheck_before_idle = true;
        tree.positions.clear();
        tree
    }

    pub(super) fn head_changed(&mut self, queue: QuotaNodeId) {
        self.wake(queue).contenders.insert(queue);
    }

    pub(super) fn holders_changed(&mut self, queue: QuotaNodeId) {
        self.wake(queue).counters.changes += 1;
    }

    pub(super) fn quota_released(&mut self, queue: QuotaNodeId) {
        self.inputs.timing.mark_for_review(queue).into_iter().for_each(|timeline| timeline.gained = true);
        let tree = self.wake(queue);
        tree.counters.changes += 1;
        tree.released = true;
        let keeps_latest = self.inputs.settings.preserve_scan_progress;
        let queue_state = self.queue_state(queue);
        let latest = queue_state.blocked_head.as_ref().map(|(head, _)| *head).filter(|_| keeps_latest);
        queue_state.scans.retain(|&id, _| Some(id) == latest);
    }

    /// Resets the reconfigured trees. This waits for a cycle, so that loading a tree's queues one by one stays linear.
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
        if !roots.is_empty() {
            self.revoke_all(|engine, queue| roots.contains(&engine.forest.root(queue)));
        }
        for root in roots {
            let queues = self.forest.queues_below(root);
            for &queue in &queues {
                self.neighbours.head_left(queue);
                let queue_state = self.queue_state(queue);
                queue_state.backlog.forget_evaluations();
                queue_state.scans.clear();
                queue_state.preempted_by.clear();
                (queue_state.blocked_head, queue_state.front) = (None, None);
            }
            self.activity
                .insert(root, Activity { contenders: queues.into_iter().collect(), ..Activity::default() });
            self.awake.insert(root);
        }
    }

    pub(super) fn resume_if_pods_ready(&mut self) {
        if self.inputs.holders.all_ready() {
            take(&mut self.awaiting_pods_ready).into_iter().for_each(|queue| self.head_changed(queue));
        }
    }
}
