//! Finds, host by host, the cheapest holders whose removal makes room for a gang's pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use smallvec::SmallVec;

use super::capacity::fitting;
use super::gang::DomainScope;
use super::node_usage::{PODS, amount_of, whole_pod};
use super::{Footprint, Gang, Nodes};
use crate::names::Names;
use crate::{Amount, Name};

/// It outranks any cost, and the lowest goes first.
pub(crate) type Precedence = (u8, i32);

pub(crate) struct Occupant<'a> {
    pub footprint: &'a Footprint,
    pub precedence: Precedence,
    /// It is never negative.
    pub cost: f64,
}

/// There is one amount for each resource of the gang's pod.
type PerResource = SmallVec<[Amount; 4]>;

/// The pods that one occupant has on one host.
struct Share {
    occupant: usize,
    amounts: PerResource,
    precedence: Precedence,
    /// An occupant of several hosts frees them all, so each bears a part of its cost.
    cost: f64,
}

/// The cost is never negative, so its bits sort as its value does.
type Price = (Precedence, u64);

fn price<'a>(shares: impl Iterator<Item = &'a Share>) -> Price {
    let add = |(highest, sum): (Precedence, f64), it: &Share| (highest.max(it.precedence), sum + it.cost);
    let (precedence, cost) = shares.fold(((0, i32::MIN), 0.0), add);
    (precedence, cost.to_bits())
}

/// The position of a host's domain among the domains, the host's price, and its leaf.
type Offer = Reverse<(usize, Price, usize)>;

pub(crate) struct Clearings<'a> {
    gang: &'a Gang,
    pod: Vec<(Name, Amount)>,
    by_leaf: Vec<Vec<Share>>,
    offers: BinaryHeap<Offer>,
    last: Option<Offer>,
}

impl<'a> Clearings<'a> {
    /// There are none unless the lowest domains of the gang's flavor are hosts.
    pub(crate) fn new(
        nodes: &mut Nodes,
        gang: &'a Gang,
        occupants: &[Occupant],
        names: &Names,
    ) -> Option<Self> {
        let lowest = nodes.tree(gang.flavor, names).filter(|tree| tree.has_hosts())?.lowest();
        let level = matches!(gang.scope, DomainScope::One).then_some(gang.level);
        let mut room = nodes.room_by_domain(gang, level.unwrap_or(lowest), names);
        if level.is_none() {
            room = vec![room.into_iter().fold(0, u32::saturating_add)];
        }
        let tree = nodes.known_tree(gang.flavor)?;
        let domain_of = |leaf| level.map_or(0, |level| tree.ancestor(leaf, level));
        let lacking = |domain: usize| gang.pods.saturating_sub(room[domain]).max(1) as usize;
        let pod: Vec<_> =
            whole_pod(&gang.shape.worker.requests).map(|(name, each)| (name.clone(), each)).collect();
        let mut by_leaf: Vec<Vec<Share>> = tree.nodes.iter().map(|_| Vec::new()).collect();
        for (occupant, Occupant { footprint, precedence, cost }) in occupants.iter().enumerate() {
            let assignments = footprint.as_deref().unwrap_or_default();
            let hosts: usize = assignments.iter().map(|it| it.domains.len()).sum();
            for (assignment, (values, count)) in
                assignments.iter().flat_map(|it| it.domains.iter().map(move |domain| (it, domain)))
            {
                let Some(leaf) = tree.leaf_of(assignment, values) else { continue };
                let each = |name: &Name| if *name == PODS { 1 } else { amount_of(&assignment.per_pod, name) };
                let amounts = pod.iter().map(|(name, _)| each(name).saturating_mul((*count).into()));
                match by_leaf[leaf].last_mut().filter(|it| it.occupant == occupant) {
                    Some(share) => share.amounts.iter_mut().zip(amounts).for_each(|(sum, it)| *sum += it),
                    None => by_leaf[leaf].push(Share {
                        occupant,
                        amounts: amounts.collect(),
                        precedence: *precedence,
                        cost: cost / hosts.min(lacking(domain_of(leaf))) as f64,
                    }),
                }
            }
        }
        let mut clearings = Self { gang, pod, by_leaf, offers: BinaryHeap::new(), last: None };
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for leaf in (0..tree.nodes.len()).filter(|leaf| !clearings.by_leaf[*leaf].is_empty()) {
            let found = clearings.cheapest(nodes, leaf, &|_| true);
            found
                .into_iter()
                .for_each(|(price, _)| domains.entry(domain_of(leaf)).or_default().push((price, leaf)));
        }
        let mut domains: Vec<_> = domains.into_iter().collect();
        domains.iter_mut().for_each(|(_, hosts)| hosts.sort_unstable());
        domains.sort_by_cached_key(|(domain, hosts)| estimate(hosts, lacking(*domain)));
        for (position, (_, hosts)) in domains.into_iter().enumerate() {
            clearings.offers.extend(hosts.into_iter().map(|(price, leaf)| Reverse((position, price, leaf))));
        }
        Some(clearings)
    }

    /// Returns the occupants whose removal makes room for one more pod. The caller then removes them from the nodes,
    /// or calls [`Self::give_up_host`]. Only those that are still `is_open` are offered.
    pub(crate) fn next(&mut self, nodes: &Nodes, is_open: impl Fn(usize) -> bool) -> Option<Vec<usize>> {
        self.offers.extend(self.last.take());
        while let Some(Reverse((position, earlier, leaf))) = self.offers.pop() {
            let Some((price, occupants)) = self.cheapest(nodes, leaf, &is_open) else { continue };
            let offer = Reverse((position, price, leaf));
            if price <= earlier {
                self.last = Some(offer);
                return Some(occupants);
            }
            self.offers.push(offer);
        }
        None
    }

    pub(crate) fn give_up_host(&mut self) {
        self.last = None;
    }

    fn cheapest(
        &self,
        nodes: &Nodes,
        leaf: usize,
        is_open: &impl Fn(usize) -> bool,
    ) -> Option<(Price, Vec<usize>)> {
        let (tree, worker) = (nodes.known_tree(self.gang.flavor)?, &self.gang.shape.worker);
        let node = tree.nodes[leaf]
            .first()
            .filter(|it| it.is_usable(true) && worker.may_run_on(it, &tree.flavor))?;
        let mut free = self.pod.clone();
        nodes.read_free(node, &tree.name, &mut free);
        let pods = Amount::from(fitting(worker, &free)) + 1;
        let short: PerResource =
            self.pod.iter().zip(&free).map(|((_, each), (_, left))| each * pods - left).collect();
        let covers = |shares: &[&Share]| {
            let freed = |index: usize| shares.iter().map(|it| it.amounts[index]).sum::<Amount>();
            short.iter().enumerate().all(|(index, amount)| freed(index) >= *amount)
        };
        let use_of = |share: &Share| {
            let parts = share.amounts.iter().zip(&short).filter(|(_, short)| **short > 0);
            parts.map(|(amount, short)| *amount.min(short) as f64 / *short as f64).sum::<f64>()
        };
        let mut open: Vec<_> =
            self.by_leaf[leaf].iter().filter(|it| is_open(it.occupant) && use_of(it) > 0.0).collect();
        let alone = open.iter().copied().filter(|it| covers(&[it])).min_by_key(|it| price([*it].into_iter()));
        open.sort_by_cached_key(|it| (it.precedence, (it.cost / use_of(it)).to_bits()));
        open.truncate((1..=open.len()).find(|count| covers(&open[..*count]))?);
        open.sort_by_key(|it| price([*it].into_iter()));
        for index in (0..open.len()).rev() {
            let spared = open.remove(index);
            if !covers(&open) {
                open.insert(index, spared);
            }
        }
        let choices = [open].into_iter().chain(alone.map(|it| vec![it]));
        let priced = choices.map(|it| (price(it.iter().copied()), it.iter().map(|it| it.occupant).collect()));
        priced.min_by_key(|(price, _)| *price)
    }
}

/// Returns what it would take to gain `lacking` pods on these hosts, which are in order. A domain that would need more
/// than one on each host comes last.
fn estimate(hosts: &[(Price, usize)], lacking: usize) -> (bool, Option<Precedence>, u64) {
    let used = &hosts[..lacking.min(hosts.len())];
    let cost: f64 = used.iter().map(|((_, cost), _)| f64::from_bits(*cost)).sum();
    (
        used.len() < lacking,
        used.last().map(|it| it.0.0),
        (cost * lacking as f64 / used.len() as f64).to_bits(),
    )
}
