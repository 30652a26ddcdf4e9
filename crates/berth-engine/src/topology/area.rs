//! The capacity of a lowest domain that has more than one host.
//!
//! Its pods are held to the domain, and kube-scheduler picks their nodes. Pods that have no node yet are assumed to be
//! packed tightly, so that a pod is refused only if it really cannot fit.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Node;
use super::capacity::{Capacity, Count, Pod, Shape, fitting, take};
use super::node_usage::{NodeUsage, whole_pod};
use super::tree::Tree;
use crate::{Amount, Name};

type Free = Vec<(Name, Amount)>;

pub(super) fn capacity(
    shape: &Shape,
    tree: &Tree,
    node_usage: &NodeUsage,
    leaf: usize,
    ignore_holders: bool,
) -> Capacity {
    let Shape { worker, leader, .. } = shape;
    let held = node_usage.in_area(&tree.name, tree.values(0, tree.lowest(), leaf), ignore_holders);
    let pods = held.iter().map(|(pod, _)| *pod).chain([worker]).chain(leader);
    let mut none: Free =
        pods.flat_map(|pod| whole_pod(&pod.requests)).map(|(name, _)| (name.clone(), 0)).collect();
    none.sort();
    none.dedup();
    let usable = tree.nodes[leaf].iter().filter(|node| node.is_usable(false)).map(|node| {
        let mut free = none.clone();
        node_usage.read(node, &tree.name, ignore_holders, &mut free);
        (&**node, free)
    });
    let mut area = Area { tree, nodes: usable.collect(), total: none };
    for (_, free) in &area.nodes {
        area.total.iter_mut().zip(free).for_each(|((_, total), (_, left))| *total += (*left).max(0));
    }
    area.pack(held);

    let on_nodes = area.room_on_nodes(worker);
    let count = |on_nodes: u32, total: &Free| Count { pods: on_nodes.min(fitting(worker, total)), slices: 0 };
    let alone = count(on_nodes, &area.total);
    let with_leader = match leader {
        None => Some(alone),
        Some(leader) => area.least_loss(worker, leader).map(|loss| {
            take(leader, 1, &mut area.total);
            count(on_nodes.saturating_sub(loss), &area.total)
        }),
    };
    Capacity { alone, with_leader, score: 0 }
}

struct Area<'a> {
    tree: &'a Tree,
    nodes: Vec<(&'a Node, Free)>,
    /// The total that is free, after subtracting even the held pods that fit on no node.
    total: Free,
}

impl Area<'_> {
    fn room(&self, pod: &Pod, node: &Node, free: &Free) -> u32 {
        if pod.may_run_on(node, &self.tree.flavor) { fitting(pod, free) } else { 0 }
    }

    fn room_on_nodes(&self, pod: &Pod) -> u32 {
        self.nodes.iter().fold(0, |sum, (node, free)| self.room(pod, node, free).saturating_add(sum))
    }

    /// Packs the pods that fit in the fewest places first, each onto the fullest node. Arrival order has no effect.
    fn pack(&mut self, mut held: Vec<(&Pod, u32)>) {
        held.sort_by_cached_key(|(pod, _)| {
            (self.room_on_nodes(pod), Reverse(pod.requests.clone()), FxBuildHasher.hash_one(&pod.placement))
        });
        for (pod, mut left) in held {
            take(pod, left, &mut self.total);
            let rooms = self.nodes.iter().map(|&(node, ref free)| (self.room(pod, node, free), &node.name));
            let mut rooms: Vec<_> = rooms.zip(0..).filter(|((room, _), _)| *room > 0).collect();
            rooms.sort_unstable();
            for ((room, _), index) in rooms {
                let pods = room.min(left);
                take(pod, pods, &mut self.nodes[index].1);
                left -= pods;
            }
        }
    }

    /// Returns the fewest workers that the leader displaces on any node, or `None` if it fits on no node.
    fn least_loss(&self, worker: &Pod, leader: &Pod) -> Option<u32> {
        let has_room = fitting(leader, &self.total) > 0;
        let possible = self.nodes.iter().filter(|(node, free)| has_room && self.room(leader, node, free) > 0);
        let losses = possible.map(|(node, free)| {
            let mut rest = free.clone();
            take(leader, 1, &mut rest);
            self.room(worker, node, free) - self.room(worker, node, &rest)
        });
        losses.min()
    }
}
