//! One flavor's nodes, as nested domains.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Node, Topology, TopologyAssignment, ends_in_hosts};
use crate::{Flavor, Name};

/// The values of a leaf at every level.
type Path<'a> = SmallVec<[&'a Name; 4]>;
type Member<'a> = (Path<'a>, &'a Arc<Node>);

#[derive(Clone, Debug)]
pub(super) struct Domain {
    value: Name,
    pub parent: usize,
    /// The range of its children in the next level.
    pub children: Range<usize>,
}

/// Each level is sorted by its domains' values from the top down, so an index also breaks ties.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub name: Name,
    pub flavor: Flavor,
    pub topology: Topology,
    pub levels: Vec<Vec<Domain>>,
    /// The nodes of each leaf, usable or not. A leaf that is a host has at most one.
    pub nodes: Vec<SmallVec<[Arc<Node>; 1]>>,
    by_node: HashMap<Name, usize>,
    by_host: HashMap<Name, usize>,
    /// The new or moved nodes that have no leaf yet. They are merged in one batch.
    arrivals: BTreeMap<Name, Arc<Node>>,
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
            arrivals: BTreeMap::new(),
        };
        let mut members = tree.sorted(nodes);
        if tree.has_hosts() {
            keep_one_node_per_host(&mut members);
        }
        tree.merge(&members);
        tree
    }

    fn sorted<'a>(&self, nodes: impl Iterator<Item = &'a Arc<Node>>) -> Vec<Member<'a>> {
        let mut members: Vec<_> = nodes.filter_map(|node| Some((self.path_of(node)?, node))).collect();
        members.sort_unstable_by(|left, right| (&left.0, &left.1.name).cmp(&(&right.0, &right.1.name)));
        members
    }

    /// Merges the new nodes, or returns `None` if there are none. Returns each leaf's old index, unless it gained a
    /// node.
    pub(super) fn take_in_arrivals(&mut self) -> Option<Vec<Option<usize>>> {
        let arrivals = take(&mut self.arrivals);
        (!arrivals.is_empty()).then(|| self.merge(&self.sorted(arrivals.values())))
    }

    /// Merges `members` in one pass over the leaves, and drops the leaves that have lost their nodes.
    fn merge(&mut self, members: &[Member]) -> Vec<Option<usize>> {
        let emptied = self.levels.iter().map(|it| Vec::with_capacity(it.len() + 1)).collect();
        let (levels, leaves) = (std::mem::replace(&mut self.levels, emptied), take(&mut self.nodes));
        self.nodes.reserve(leaves.len() + members.len());
        let (mut moved, mut origins, mut joined) = (vec![0; leaves.len()], Vec::new(), Vec::new());
        let staying = leaves.into_iter().enumerate().filter(|(_, nodes)| !nodes.is_empty());
        let mut staying = staying.map(|(leaf, nodes)| (path_in(&levels, leaf), leaf, nodes)).peekable();
        let (mut members, mut previous) = (members.iter().peekable(), Path::new());
        loop {
            let comes_first =
                |(path, _): &&Member| staying.peek().is_none_or(|(other, ..)| path[..] < other[..]);
            if let Some((path, node)) = members.next_if(comes_first) {
                let leaf = self.last_leaf(Path::from_slice(path), &mut previous);
                self.nodes[leaf].push(Arc::clone(node));
                joined.push((node, leaf));
                origins.truncate(leaf);
                origins.push(None);
            } else if let Some((path, before, nodes)) = staying.next() {
                moved[before] = self.last_leaf(path, &mut previous);
                self.nodes[moved[before]] = nodes;
                origins.push(Some(before));
            } else {
                break;
            }
        }
        self.by_node.values_mut().chain(self.by_host.values_mut()).for_each(|leaf| *leaf = moved[*leaf]);
        self.by_node.extend(joined.iter().map(|(node, leaf)| (node.name.clone(), *leaf)));
        self.by_host.extend(joined.iter().filter_map(|(node, leaf)| Some((node.hostname()?.clone(), *leaf))));
        origins
    }

    /// Adds the domains of the path that the previous path does not share, and returns the leaf.
    fn last_leaf<'a>(&mut self, path: Path<'a>, previous: &mut Path<'a>) -> usize {
        let shared = path.iter().zip(&*previous).take_while(|(own, other)| own == other).count();
        (shared..path.len()).for_each(|level| self.open(level, path[level]));
        *previous = path;
        self.nodes.len() - 1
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

    /// Returns `None` for a node that is not the flavor's, or lacks a level's label.
    fn path_of<'a>(&self, node: &'a Node) -> Option<Path<'a>> {
        let belongs = node.has_labels_of(&self.flavor);
        belongs.then(|| self.topology.levels.iter().map(|level| node.label(level)).collect())?
    }

    pub(super) fn includes(&self, node: &Node) -> bool {
        self.path_of(node).is_some()
    }

    /// Applies a change to a node whose hostname is unique. Returns the leaf that it was in.
    pub(super) fn replace(&mut self, before: Option<&Node>, after: Option<&Arc<Node>>) -> Option<usize> {
        let mut after = after.filter(|node| self.includes(node)).cloned();
        let left = before.and_then(|before| {
            self.arrivals.remove(&before.name);
            let leaf = self.leaf_of_node(&before.name)?;
            self.nodes[leaf].retain(|node| node.name != before.name);
            match after
                .take_if(|it| self.path_of(before) == self.path_of(it) && before.hostname() == it.hostname())
            {
                Some(after) => self.nodes[leaf].push(after),
                None => {
                    self.by_node.remove(&before.name);
                    before.hostname().and_then(|host| self.by_host.remove(host));
                }
            }
            Some(leaf)
        });
        self.arrivals.extend(after.map(|node| (node.name.clone(), node)));
        left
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

    /// Returns the leaf whose capacity one of the assignment's domains uses.
    pub(super) fn leaf_of(&self, assignment: &TopologyAssignment, values: &[Name]) -> Option<usize> {
        if ends_in_hosts(&assignment.levels) {
            return self.by_host.get(values.last()?).copied();
        }
        if assignment.flavor != self.name || values.len() != self.levels.len() {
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
        self.ancestor_from(self.lowest(), leaf, level)
    }

    /// Like [`Self::ancestor`], for a domain of the level `own`.
    pub(super) fn ancestor_from(&self, own: usize, domain: usize, level: usize) -> usize {
        (level + 1..=own).rev().fold(domain, |index, below| self.levels[below][index].parent)
    }

    /// Returns a domain's values, from the level `top` down.
    pub(super) fn values(&self, top: usize, level: usize, index: usize) -> Vec<Name> {
        path_in(&self.levels[top..=level], index).into_iter().cloned().collect()
    }
}

/// Returns the values of a domain of the last of these levels.
fn path_in(levels: &[Vec<Domain>], mut index: usize) -> Path<'_> {
    let mut path = Path::new();
    for domains in levels.iter().rev() {
        path.push(&domains[index].value);
        index = domains[index].parent;
    }
    path.reverse();
    path
}

/// A node selector cannot tell apart nodes with one hostname. So the first usable one stands for all, and none does if
/// the usable ones are in different domains.
fn keep_one_node_per_host(members: &mut Vec<Member>) {
    let mut chosen = HashMap::<_, Option<usize>>::with_capacity(members.len());
    for (index, (path, node)) in members.iter().enumerate() {
        let choice = chosen.entry(path.last().copied()).or_insert(Some(index));
        match choice.map(|first| &members[first]).filter(|_| node.is_usable(true)) {
            Some((_, first)) if !first.is_usable(true) => *choice = Some(index),
            Some((other, _)) if other != path => *choice = None,
            _ => {}
        }
    }
    let mut kept = vec![false; members.len()];
    chosen.into_values().flatten().for_each(|index| kept[index] = true);
    let mut kept = kept.into_iter();
    members.retain(|_| kept.next() == Some(true));
}
