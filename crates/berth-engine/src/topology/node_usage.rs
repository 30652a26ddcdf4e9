//! The usage of each node, by Workloads of any flavor and by pods that Berth did not place.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::capacity::Pod;
use super::{Node, TopologyAssignment, ends_in_hosts};
use crate::{Amount, MAX_QUOTA, Name};

pub(super) const PODS: Name = Name::new_static("pods");

pub(super) fn amount_of(amounts: &[(Name, Amount)], resource: &Name) -> Amount {
    amounts.iter().filter(|(name, _)| name == resource).map(|(_, amount)| amount).sum()
}

/// Returns a pod's requests plus one of the node's `pods`, clamped so that any count of them can be summed.
pub(super) fn whole_pod(requests: &[(Name, Amount)]) -> impl Iterator<Item = (&Name, Amount)> {
    static ONE: (Name, Amount) = (PODS, 1);
    let positive = requests.iter().filter(|(name, amount)| *amount > 0 && *name != PODS);
    positive.chain([&ONE]).map(|(name, amount)| (name, MAX_QUOTA.min(*amount)))
}

/// Amounts by place. A place with nothing has no entry.
#[derive(Clone, Debug)]
pub(super) struct Loads<K>(HashMap<K, Vec<(Name, Amount)>>);

impl<K> Default for Loads<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq + Clone> Loads<K> {
    pub(super) fn add(&mut self, place: &K, per_pod: &[(Name, Amount)], pods: i32) {
        let load = self.0.entry(place.clone()).or_default();
        for (resource, each) in whole_pod(per_pod) {
            let amount = each * Amount::from(pods);
            match load.iter_mut().find(|(name, _)| name == resource) {
                Some((_, total)) => *total += amount,
                None => load.push((resource.clone(), amount)),
            }
        }
        load.retain(|(_, total)| *total != 0);
        if load.is_empty() {
            self.0.remove(place);
        }
    }

    fn at<Q: Hash + Eq + ?Sized>(&self, place: &Q) -> &[(Name, Amount)]
    where
        K: Borrow<Q>,
    {
        self.0.get(place).map_or(&[], Vec::as_slice)
    }
}

/// A flavor, and the values of one of its lowest domains.
type Area = (Name, Vec<Name>);

#[derive(Clone, Debug, Default)]
pub(super) struct Placed {
    /// The key is the flavor if each flavor counts hosts separately. Otherwise it is the empty name.
    hosts: BTreeMap<Name, Loads<Name>>,
    per_flavor: bool,
    /// The pods by flavor and domain, for topologies without a hostname level.
    areas: HashMap<Area, Vec<(Pod, i64)>>,
}

impl Placed {
    fn account<'a>(&self, flavor: &'a str) -> &'a str {
        if self.per_flavor { flavor } else { "" }
    }

    fn on_host(&self, flavor: &str, host: &Name) -> &[(Name, Amount)] {
        self.hosts.get(self.account(flavor)).map_or(&[], |loads| loads.at(host))
    }

    pub(super) fn add(&mut self, assignment: &TopologyAssignment, sign: i32) {
        if !ends_in_hosts(&assignment.levels) {
            return self.add_to_areas(assignment, sign);
        }
        let hosts = self.hosts.entry(self.account(&assignment.flavor).into()).or_default();
        for (values, count) in &assignment.domains {
            values
                .last()
                .into_iter()
                .for_each(|host| hosts.add(host, &assignment.per_pod, sign * count.max(&0)));
        }
    }

    fn add_to_areas(&mut self, assignment: &TopologyAssignment, sign: i32) {
        let placement = assignment.placement.as_deref().cloned().unwrap_or_default();
        let pod = Pod {
            requests: assignment.per_pod.clone(),
            placement,
            needs_lasting_tolerations: false,
            stay: super::Stay::NONE,
        };
        for (values, count) in &assignment.domains {
            let (area, pods) = ((assignment.flavor.clone(), values.clone()), i64::from(sign * count.max(&0)));
            let held = self.areas.entry(area.clone()).or_default();
            match held.iter_mut().find(|(own, _)| *own == pod) {
                Some((_, total)) => *total += pods,
                None => held.push((pod.clone(), pods)),
            }
            held.retain(|(_, total)| *total != 0);
            if held.is_empty() {
                self.areas.remove(&area);
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct NodeUsage {
    /// The usage of foreign pods, by node name.
    pub foreign: Loads<Name>,
    /// This includes simulated changes and the placements that a cycle has assumed.
    pub held: Placed,
    /// The earlier pod sets of the Workload that is being placed.
    pub earlier: Placed,
}

impl NodeUsage {
    pub(super) fn new(per_flavor: bool) -> Self {
        let placed = Placed { per_flavor, ..Placed::default() };
        Self { foreign: Loads::default(), held: placed.clone(), earlier: placed }
    }

    pub(super) fn is_oversold(&self, node: &Node) -> bool {
        self.held.hosts.keys().any(|account| {
            let mut free = node.hostname().map_or(&[][..], |host| self.held.on_host(account, host)).to_vec();
            self.read(node, account, false, &mut free);
            free.iter().any(|(_, left)| *left < 0)
        })
    }

    fn layers(&self, ignore_holders: bool) -> impl Iterator<Item = &Placed> {
        [&self.earlier].into_iter().chain((!ignore_holders).then_some(&self.held))
    }

    /// Sets each amount of `free` to what is left on the node. With `ignore_holders`, no Workload counts.
    pub(super) fn read(&self, node: &Node, flavor: &Name, ignore_holders: bool, free: &mut [(Name, Amount)]) {
        free.iter_mut().for_each(|(_, amount)| *amount = 0);
        let mut count = |amounts: &[(Name, Amount)], sign: Amount| {
            free.iter_mut().for_each(|(resource, amount)| *amount += sign * amount_of(amounts, resource));
        };
        count(&node.allocatable, 1);
        count(self.foreign.at(&node.name), -1);
        if let Some(host) = node.hostname() {
            self.layers(ignore_holders).for_each(|layer| count(layer.on_host(flavor, host), -1));
        }
    }

    /// Returns the pods that are assigned to that domain, but to no known host.
    pub(super) fn in_area(&self, flavor: &Name, values: Vec<Name>, ignore_holders: bool) -> Vec<(&Pod, u32)> {
        let area = (flavor.clone(), values);
        let held = self.layers(ignore_holders).filter_map(|layer| layer.areas.get(&area)).flatten();
        held.map(|(pod, count)| (pod, u32::try_from(*count.max(&0)).unwrap_or(u32::MAX))).collect()
    }
}
