//! What is taken of each node, by Workloads of any flavor and by pods that nobody placed.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::{Node, Spread, ends_in_hosts};
use crate::{Amount, MAX_QUOTA, Name};

pub(super) const PODS: Name = Name::new_static("pods");

pub(super) fn amount_of(amounts: &[(Name, Amount)], resource: &Name) -> Amount {
    amounts.iter().filter(|(name, _)| name == resource).map(|(_, amount)| amount).sum()
}

/// With its place among the node's `pods`, and small enough for any count of them to be summed.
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

#[derive(Clone, Debug, Default)]
pub(super) struct Placed {
    /// By flavor where each has its own account of a host, and else all under the empty name.
    hosts: BTreeMap<Name, Loads<Name>>,
    per_flavor: bool,
    /// By flavor and domain, where a topology does not go down to hosts.
    areas: Loads<(Name, Vec<Name>)>,
}

impl Placed {
    fn account<'a>(&self, flavor: &'a str) -> &'a str {
        if self.per_flavor { flavor } else { "" }
    }

    fn on_host(&self, flavor: &str, host: &Name) -> &[(Name, Amount)] {
        self.hosts.get(self.account(flavor)).map_or(&[], |loads| loads.at(host))
    }

    pub(super) fn add(&mut self, spread: &Spread, sign: i32) {
        let hosts = self.hosts.entry(self.account(&spread.flavor).into()).or_default();
        for (values, count) in &spread.domains {
            let pods = sign * count.max(&0);
            match values.last().filter(|_| ends_in_hosts(&spread.levels)) {
                Some(host) => hosts.add(host, &spread.per_pod, pods),
                None => self.areas.add(&(spread.flavor.clone(), values.clone()), &spread.per_pod, pods),
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    /// By the node's name.
    pub foreign: Loads<Name>,
    /// Includes trial moves and a cycle's bookings.
    pub held: Placed,
    /// The earlier pod sets of the Workload that is being placed.
    pub earlier: Placed,
}

impl Ledger {
    pub(super) fn new(per_flavor: bool) -> Self {
        let placed = Placed { per_flavor, ..Placed::default() };
        Self { foreign: Loads::default(), held: placed.clone(), earlier: placed }
    }

    pub(super) fn is_oversold(&self, node: &Node) -> bool {
        self.held.hosts.keys().any(|account| {
            let mut free = node.hostname().map_or(&[][..], |host| self.held.on_host(account, host)).to_vec();
            self.read([node].into_iter(), account, None, false, &mut free);
            free.iter().any(|(_, left)| *left < 0)
        })
    }

    /// Sets each amount of `free` to what is left on the nodes. `vacant` supposes every holder gone.
    pub(super) fn read<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        flavor: &Name,
        area: Option<Vec<Name>>,
        vacant: bool,
        free: &mut [(Name, Amount)],
    ) {
        free.iter_mut().for_each(|(_, amount)| *amount = 0);
        let mut count = |amounts: &[(Name, Amount)], sign: Amount| {
            free.iter_mut().for_each(|(resource, amount)| *amount += sign * amount_of(amounts, resource));
        };
        let layers = || [&self.earlier].into_iter().chain((!vacant).then_some(&self.held));
        for node in nodes {
            count(&node.allocatable, 1);
            count(self.foreign.at(&node.name), -1);
            if let Some(host) = node.hostname() {
                layers().for_each(|layer| count(layer.on_host(flavor, host), -1));
            }
        }
        if let Some(area) = area.map(|path| (flavor.clone(), path)) {
            layers().for_each(|layer| count(layer.areas.at(&area), -1));
        }
    }
}
