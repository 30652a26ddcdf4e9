//! Nodes that come, change and go, whom that wakes, and placing pods that already have their quota.

use std::collections::BTreeSet;
use std::mem::take;

use super::Engine;
use crate::forest::NodeId;
use crate::topology::{Fault, Gang, gangs};
use crate::{
    Cause, Health, Name, Node, Placement, PodRequests, PodSet, PodSetRefusal, Refusal, Spread, WorkloadId,
};

/// Nodes are shared by queues of different trees, so what happens in one tree may concern another.
#[derive(Clone, Debug, Default)]
pub(super) struct Neighbours {
    /// How often a node may have gained room.
    gains: u64,
    gains_told: u64,
    /// The queues that have had a head turned away since the last gain.
    hopeful: BTreeSet<NodeId>,
    /// The queues whose head stays in front, and books nodes in each cycle that it is part of.
    booking: BTreeSet<NodeId>,
    /// A queue with a topology has work to do, so those heads must take part.
    stirred: bool,
}

impl Neighbours {
    pub(super) fn room_gained(&mut self) {
        self.gains += 1;
    }

    pub(super) fn head_left(&mut self, queue: NodeId) {
        if self.booking.remove(&queue) {
            self.room_gained();
        }
    }
}

impl Engine {
    /// `None` removes it. Returns whether it is news; if not, it wakes nothing.
    pub fn set_node(&mut self, name: &str, node: Option<Node>) -> bool {
        let is_news = self.fleet.set_node(name, node);
        if is_news {
            self.neighbours.room_gained();
        }
        is_news
    }

    /// A pod that takes room on the named node, and is part of no holder's spread. `None` removes it.
    pub fn set_foreign_pod(&mut self, name: &str, pod: Option<(Name, PodRequests)>) {
        if self.fleet.set_foreign_pod(name, pod) {
            self.neighbours.room_gained();
        }
    }

    pub fn hostname(&self, node: &str) -> Option<&Name> {
        self.fleet.hostname(node)
    }

    /// Whether the pods that are assigned to the node lack room beside its foreign pods.
    pub fn is_oversold(&self, node: &str) -> bool {
        self.fleet.is_oversold(node)
    }

    pub fn has_pods_on(&self, holder: WorkloadId, host: &str) -> bool {
        let spreads = self.facts.holders.get(holder).and_then(|holder| holder.footprint.as_deref());
        spreads.into_iter().flatten().flat_map(Spread::hosts).any(|own| own == host)
    }

    /// While this stays the same, pods that could not be placed still cannot.
    pub fn room_edition(&self) -> u64 {
        self.neighbours.gains
    }

    pub fn health(&self, host: &str, flavor: &str, placement: &Placement) -> Health {
        let flavor = self.facts.names.find_flavor(flavor).and_then(|id| self.facts.names.flavor(id));
        self.fleet.health(host, placement, flavor.unwrap_or(&Default::default()))
    }

    /// A spread for each pod set that is given a flavor, in the room that is free. Charges nothing.
    pub fn place(
        &mut self,
        pod_sets: &[PodSet],
        flavors: &[Option<Name>],
    ) -> Result<Vec<Option<Spread>>, Refusal> {
        let (names, mut members) = (&self.facts.names, Vec::new());
        let refuse = |(index, cause): Fault| refusal(&pod_sets[index], *cause);
        for (index, (pod_set, flavor)) in pod_sets.iter().zip(flavors).enumerate() {
            if let Some(flavor) = flavor {
                let missing = || refusal(pod_set, Cause::MissingFlavor { flavor: flavor.clone() });
                members.push((index, names.find_flavor(flavor).ok_or_else(missing)?, pod_set.count));
            }
        }
        let gangs = gangs(pod_sets, &members, names, &self.facts.settings).map_err(refuse)?;
        let mut spreads = vec![None; pod_sets.len()];
        let found = self.fleet.place(&gangs, false, names).map_err(refuse)?;
        gangs.iter().flat_map(Gang::pod_sets).zip(found).for_each(|(index, it)| spreads[index] = Some(it));
        Ok(spreads)
    }

    /// A holder's spreads, one for each pod set, with the pods of `host` moved elsewhere. Charges nothing.
    pub fn replace_host(
        &mut self,
        pod_sets: &[PodSet],
        spreads: &[Option<Spread>],
        host: &str,
    ) -> Result<Vec<Option<Spread>>, Refusal> {
        let (names, mut mended) = (&self.facts.names, spreads.to_vec());
        let mut moves = Vec::new();
        let outcome = pod_sets.iter().zip(spreads).enumerate().try_for_each(|(index, (pod_set, spread))| {
            let Some(spread) = spread.as_ref().filter(|it| it.hosts().any(|own| own == host)) else {
                return Ok(());
            };
            let flavor = spread.flavor.clone();
            let Some(id) = names.find_flavor(&flavor) else {
                return Err(refusal(pod_set, Cause::MissingFlavor { flavor }));
            };
            let is_mate = |other: usize| {
                other != index && pod_set.group.is_some() && pod_sets[other].group == pod_set.group
            };
            let mate = (0..pod_sets.len())
                .filter(|&other| is_mate(other))
                .find_map(|other| mended.get(other)?.as_ref());
            let after = Gang::new(pod_sets, (index, id, 0), None, names, &self.facts.settings)
                .and_then(|gang| self.fleet.mend(gang, spread, mate, host, names))
                .map_err(|misfit| refusal(pod_set, Cause::Topology { flavor, misfit }))?;
            for (spread, sign) in [(spread, -1), (&after, 1)] {
                let footprint = Some([spread.clone()].into());
                self.fleet.charge(&footprint, sign);
                moves.push((footprint, sign));
            }
            mended[index] = Some(after);
            Ok(())
        });
        moves.iter().for_each(|(footprint, sign)| self.fleet.charge(footprint, -sign));
        outcome.map(|()| mended)
    }

    fn has_topology(&self, queue: NodeId) -> bool {
        let names = &self.facts.names;
        self.lines.get(&queue).is_some_and(|line| line.layout.all().any(|it| names.topology(it).is_some()))
    }

    /// The queue has something new to try.
    pub(super) fn stir_neighbours(&mut self, queue: NodeId) {
        if !self.neighbours.booking.is_empty() && self.has_topology(queue) {
            self.neighbours.stirred = true;
        }
    }

    /// The queue's head has had its turn, and has not started.
    pub(super) fn await_room(&mut self, queue: NodeId) {
        if !self.has_topology(queue) {
            return;
        }
        self.neighbours.hopeful.insert(queue);
        let line = &self.lines[&queue];
        if line.standing.is_some() && (line.claim.is_some() || self.is_strict(queue)) {
            self.neighbours.booking.insert(queue);
        } else {
            self.neighbours.booking.remove(&queue);
        }
    }

    pub(super) fn wake_neighbours(&mut self) {
        if self.neighbours.gains_told != self.neighbours.gains {
            self.neighbours.gains_told = self.neighbours.gains;
            for queue in take(&mut self.neighbours.hopeful) {
                if self.lines.get(&queue).is_some_and(|line| !line.backlog.is_empty()) {
                    self.quota_released(queue);
                }
            }
        }
        if take(&mut self.neighbours.stirred) {
            self.neighbours.booking.retain(|queue| self.lines.contains_key(queue));
            for queue in self.neighbours.booking.clone() {
                let root = self.forest.root(queue);
                self.awake.insert(root);
                self.tree(root).positions.clear();
            }
        }
    }
}

fn refusal(pod_set: &PodSet, cause: Cause) -> Refusal {
    let pod_sets = vec![PodSetRefusal { name: pod_set.name.clone(), causes: vec![cause] }];
    Refusal::Unassigned { pod_sets, victims: 0 }
}
