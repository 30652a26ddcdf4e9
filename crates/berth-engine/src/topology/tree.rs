//! One flavor's nodes, as nested domains.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Node, Spread, Topology, ends_in_hosts};
use crate::{Flavor, Name};

#[derive(Clone, Debug)]
pub(super) struct Domain {
    value: Name,
    pub parent: usize,
    /// In the next level.
    pub children: Range<usize>,
}

/// Each level is sorted by its domains' values from the top down, so an index also breaks ties.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub name: Name,
    pub flavor: Flavor,
    pub topology: Topology,
    pub levels: Vec<Vec<Domain>>,
    /// For each leaf, usable or not. A host has at most one.
    pub nodes: Vec<SmallVec<[Arc<Node>; 1]>>,
    by_node: HashMap<Name, usize>,
    by_host: HashMap<Name, usize>,
    /// Some nodes share a hostname, so a change to one may change which of them counts.
    has_namesakes: bool,
}

impl Tree {
    pub(super) fn new<'a>(
        name: Name,
        flavor: &Flavor,
        topology: &Topology,
        nodes: impl Iterator<Item = &'a Arc<Node>>,
    ) -> Self {
        let mut tree = Self {
            name,
            flavor: flavor.clone(),
            topology: topology.clone(),
            levels: vec![Vec::new(); topology.levels.len()],
            nodes: Vec::new(),
            by_node: HashMap::new(),
            by_host: HashMap::new(),
            has_namesakes: false,
        };
        let mut members: Vec<_> = nodes.filter_map(|node| Some((tree.path_of(node)?, node))).collect();
        members.sort_unstable_by(|left, right| (&left.0, &left.1.name).cmp(&(&right.0, &right.1.name)));
        if tree.has_hosts() {
            let count = members.len();
            keep_one_node_per_host(&mut members);
            tree.has_namesakes = members.len() < count;
        }
        let mut previous: &[&Name] = &[];
        for (path, node) in &members {
            let shared = path.iter().zip(previous).take_while(|(own, other)| own == other).count();
            (shared..path.len()).for_each(|level| tree.open(level, path[level]));
            let leaf = tree.nodes.len() - 1;
            tree.nodes[leaf].push(Arc::clone(node));
            tree.by_node.insert(node.name.clone(), leaf);
            tree.by_host.extend(node.hostname().map(|host| (host.clone(), leaf)));
            previous = path;
        }
        tree
    }

    fn open(&mut self, level: usize, value: &Name) {
        let first_child = self.levels.get(level + 1).map_or(0, Vec::len);
        let mut parent = 0;
        if let Some(above) = level.checked_sub(1) {
            parent = self.levels[above].len() - 1;
            self.levels[above][parent].children.end += 1;
        }
        self.levels[level].push(Domain { value: value.clone(), parent, children: first_child..first_child });
        if level == self.lowest() {
            self.nodes.push(SmallVec::new());
        }
    }

    /// `None` for a node that is not the flavor's, or lacks a level's label.
    fn path_of<'a>(&self, node: &'a Node) -> Option<SmallVec<[&'a Name; 4]>> {
        let belongs = self.flavor.node_labels.iter().all(|(key, value)| node.label(key) == Some(value));
        belongs.then(|| self.topology.levels.iter().map(|level| node.label(level)).collect())?
    }

    pub(super) fn includes(&self, node: &Node) -> bool {
        self.path_of(node).is_some()
    }

    /// Follows a change to a node that keeps its place or goes. Returns its leaf, or `None` if the
    /// tree has to be made anew.
    pub(super) fn replace(&mut self, before: &Node, after: Option<&Arc<Node>>) -> Option<usize> {
        let stays = |after: &Arc<Node>| {
            self.path_of(before) == self.path_of(after) && before.hostname() == after.hostname()
        };
        let leaf =
            self.leaf_of_node(&before.name).filter(|_| !self.has_namesakes && after.is_none_or(stays))?;
        self.nodes[leaf].retain(|node| node.name != before.name);
        self.nodes[leaf].extend(after.cloned());
        Some(leaf)
    }

    pub(super) fn has_hosts(&self) -> bool {
        ends_in_hosts(&self.topology.levels)
    }

    pub(super) fn lowest(&self) -> usize {
        self.levels.len() - 1
    }

    pub(super) fn leaf_of_node(&self, name: &str) -> Option<usize> {
        self.by_node.get(name).copied()
    }

    /// The leaf whose room is lessened by one of the spread's domains.
    pub(super) fn leaf_of(&self, spread: &Spread, values: &[Name]) -> Option<usize> {
        if ends_in_hosts(&spread.levels) {
            return self.by_host.get(values.last()?).copied();
        }
        if spread.flavor != self.name || values.len() != self.levels.len() {
            return None;
        }
        let (mut found, mut among) = (None, 0..self.levels[0].len());
        for (domains, value) in self.levels.iter().zip(values) {
            let index = among.start + domains[among].binary_search_by(|it| it.value.cmp(value)).ok()?;
            (found, among) = (Some(index), domains[index].children.clone());
        }
        found
    }

    pub(super) fn ancestor(&self, leaf: usize, level: usize) -> usize {
        (level + 1..self.levels.len()).rev().fold(leaf, |index, below| self.levels[below][index].parent)
    }

    /// A domain's values, from the level `top` down.
    pub(super) fn values(&self, top: usize, level: usize, mut index: usize) -> Vec<Name> {
        let mut values = Vec::with_capacity(level + 1 - top);
        for domains in self.levels[top..=level].iter().rev() {
            values.push(domains[index].value.clone());
            index = domains[index].parent;
        }
        values.reverse();
        values
    }
}

/// A pod's node selector cannot tell namesakes apart. So the first usable one stands for all, and
/// none does if usable ones are in different domains.
fn keep_one_node_per_host(members: &mut Vec<(SmallVec<[&Name; 4]>, &Arc<Node>)>) {
    let mut chosen = HashMap::<_, Option<usize>>::with_capacity(members.len());
    for (index, (path, node)) in members.iter().enumerate() {
        let choice = chosen.entry(path.last().copied()).or_insert(Some(index));
        match choice.map(|first| &members[first]).filter(|_| node.is_usable()) {
            Some((_, first)) if !first.is_usable() => *choice = Some(index),
            Some((other, _)) if other != path => *choice = None,
            _ => {}
        }
    }
    let mut kept = vec![false; members.len()];
    chosen.into_values().flatten().for_each(|index| kept[index] = true);
    let mut kept = kept.into_iter();
    members.retain(|_| kept.next() == Some(true));
}
