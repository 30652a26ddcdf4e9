//! The shape of the cohort trees. Queues are their leaves, and a queue without a cohort is a tree.
//!
//! The edge that would close a cycle is remembered but not made, so every walk upwards ends. No
//! walk recurses, so depth costs only time.

use std::collections::HashMap;
use std::iter::successors;
use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::Name;
use crate::quota::{Cell, DeclaredQuota};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QuotaNodeId(usize);

impl QuotaNodeId {
    pub(crate) const FIRST: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaNode {
    pub name: Name,
    pub is_queue: bool,
    /// This is false for a cohort or queue that exists only because something names it.
    pub defined: bool,
    pub active: bool,
    pub weight: f64,
    /// The part of its tree's quota that it has borrowed lately, in thousandths.
    pub past_borrowing: f64,
    pub parent: Option<QuotaNodeId>,
    wanted_parent: Option<QuotaNodeId>,
    pub cohorts: Vec<QuotaNodeId>,
    pub queues: Vec<QuotaNodeId>,
    /// The length of the longest path down, not counting inactive queues.
    pub height: usize,
    /// The cells are sorted by flavor resource.
    pub cells: Vec<Cell>,
}

/// The settings from a queue's or cohort's own object.
pub(crate) struct Definition<'a> {
    pub parent: Option<&'a Name>,
    pub quotas: Vec<DeclaredQuota>,
    pub weight: f64,
    pub active: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Forest {
    nodes: Slab<QuotaNode>,
    queues: HashMap<Name, QuotaNodeId>,
    cohorts: HashMap<Name, QuotaNodeId>,
    /// The number of simulated changes so far.
    pub moves: u64,
}

impl Index<QuotaNodeId> for Forest {
    type Output = QuotaNode;

    fn index(&self, id: QuotaNodeId) -> &QuotaNode {
        &self.nodes[id.0]
    }
}

impl IndexMut<QuotaNodeId> for Forest {
    fn index_mut(&mut self, id: QuotaNodeId) -> &mut QuotaNode {
        &mut self.nodes[id.0]
    }
}

impl Forest {
    /// Returns true if that is a change.
    pub(crate) fn set_past_borrowing(&mut self, id: QuotaNodeId, thousandths: f64) -> bool {
        std::mem::replace(&mut self.nodes[id.0].past_borrowing, thousandths) != thousandths
    }

    pub(crate) fn queue(&self, name: &str) -> Option<QuotaNodeId> {
        self.queues.get(name).copied()
    }

    pub(crate) fn cohort(&self, name: &str) -> Option<QuotaNodeId> {
        self.cohorts.get(name).copied()
    }

    pub(crate) fn cohort_names(&self) -> impl Iterator<Item = &Name> {
        self.cohorts.keys()
    }

    pub(crate) fn contains(&self, id: QuotaNodeId) -> bool {
        self.nodes.contains(id.0)
    }

    pub(crate) fn ensure_queue(&mut self, name: &str) -> QuotaNodeId {
        self.queue(name).unwrap_or_else(|| self.create(name, true))
    }

    pub(crate) fn ensure_cohort(&mut self, name: &str) -> QuotaNodeId {
        self.cohort(name).unwrap_or_else(|| self.create(name, false))
    }

    fn create(&mut self, name: &str, is_queue: bool) -> QuotaNodeId {
        let name = Name::new(name);
        let id = QuotaNodeId(self.nodes.insert(QuotaNode {
            name: name.clone(),
            is_queue,
            weight: 1.0,
            ..QuotaNode::default()
        }));
        if is_queue { &mut self.queues } else { &mut self.cohorts }.insert(name, id);
        id
    }

    /// The node must be undefined and have no children.
    pub(crate) fn delete(&mut self, id: QuotaNodeId) {
        let node = self.nodes.remove(id.0);
        if node.is_queue { &mut self.queues } else { &mut self.cohorts }.remove(&node.name);
    }

    /// Sets or removes a node's definition. Only one path changes in the tree that it leaves, and one in the tree that
    /// it joins.
    pub(crate) fn define(&mut self, id: QuotaNodeId, definition: Option<Definition>) {
        let (old_root, old_parent) = (self.root(id), self[id].parent);
        self.detach(id);
        let wanted_parent =
            definition.as_ref().and_then(|each| each.parent).map(|name| self.ensure_cohort(name));
        let node = &mut self[id];
        node.wanted_parent = wanted_parent;
        node.defined = definition.is_some();
        node.active = definition.as_ref().is_some_and(|each| each.active);
        node.weight = definition.as_ref().map_or(1.0, |each| each.weight);
        self.declare(id, &definition.map(|each| each.quotas).unwrap_or_default());
        self.attach(id);
        // The change may have broken the cycle that kept the old root from its parent.
        self.attach(old_root);
        for cohort in old_parent.into_iter().chain([id]) {
            let node = &self[cohort];
            if !node.is_queue && !node.defined && node.cohorts.is_empty() && node.queues.is_empty() {
                self.delete(cohort);
            }
        }
    }

    fn detach(&mut self, id: QuotaNodeId) {
        let Some(parent) = self[id].parent else { return };
        self.pass_up(id, -1);
        self[id].parent = None;
        self.siblings(id, parent).retain(|&sibling| sibling != id);
        self.update_height(parent);
    }

    fn attach(&mut self, id: QuotaNodeId) {
        let (None, Some(parent)) = (self[id].parent, self[id].wanted_parent) else { return };
        if self.root(parent) != id {
            self[id].parent = Some(parent);
            self.siblings(id, parent).push(id);
            self.pass_up(id, 1);
            self.update_height(parent);
        }
    }

    fn siblings(&mut self, id: QuotaNodeId, parent: QuotaNodeId) -> &mut Vec<QuotaNodeId> {
        if self[id].is_queue { &mut self[parent].queues } else { &mut self[parent].cohorts }
    }

    fn update_height(&mut self, cohort: QuotaNodeId) {
        let mut next = Some(cohort);
        while let Some(id) = next {
            let tallest = self[id].cohorts.iter().map(|&child| self[child].height + 1).max();
            let height =
                tallest.unwrap_or_else(|| self[id].queues.iter().any(|&queue| self[queue].active).into());
            next = self[id].parent.filter(|_| height != self[id].height);
            self[id].height = height;
        }
    }

    /// Returns the node itself, then its ancestors.
    pub(crate) fn path(&self, id: QuotaNodeId) -> impl Iterator<Item = QuotaNodeId> {
        successors(Some(id), |&node| self[node].parent)
    }

    pub(crate) fn root(&self, id: QuotaNodeId) -> QuotaNodeId {
        self.path(id).last().unwrap_or(id)
    }

    /// Returns the cohorts of the cycle above the node, starting from the first by name.
    pub(crate) fn cycle(&self, id: QuotaNodeId) -> Option<Vec<Name>> {
        let start = self[self.root(id)].wanted_parent?;
        let mut names: Vec<Name> = self.path(start).map(|node| self[node].name.clone()).collect();
        let first = (0..names.len()).min_by_key(|&index| &names[index])?;
        names.rotate_left(first);
        Some(names)
    }

    pub(crate) fn is_halted(&self, id: QuotaNodeId) -> bool {
        self[self.root(id)].wanted_parent.is_some()
    }

    pub(crate) fn children(&self, id: QuotaNodeId) -> impl Iterator<Item = QuotaNodeId> {
        self[id].cohorts.iter().chain(&self[id].queues).copied()
    }

    /// Returns the queues at or below `top` that are reached through nodes which pass `enter`.
    pub(crate) fn queues_through(
        &self,
        top: QuotaNodeId,
        enter: impl Fn(QuotaNodeId) -> bool,
    ) -> Vec<QuotaNodeId> {
        let (mut queues, mut pending) = (Vec::new(), vec![top]);
        while let Some(id) = pending.pop() {
            if self[id].is_queue {
                queues.push(id);
            }
            pending.extend(self.children(id).filter(|&child| enter(child)));
        }
        queues
    }

    pub(crate) fn queues_below(&self, top: QuotaNodeId) -> Vec<QuotaNodeId> {
        self.queues_through(top, |_| true)
    }
}
