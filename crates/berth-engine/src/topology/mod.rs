//! Places pods on nodes. `docs/topology.md` gives the rules.
//!
//! [`Nodes`] keeps one record of usage for all nodes. Each topology flavor sees them as a tree of domains, and caches
//! the capacity of every domain for each recent shape of pod.

mod area;
mod balance;
mod capacity;
mod clearing;
mod fill;
mod findings;
mod gang;
mod maintenance;
mod node_usage;
mod nodes;
mod placement_plan;
mod replace_host;
mod spreading;
mod tree;

use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use self::clearing::{Clearings, Occupant, Precedence};
pub use self::findings::NodeFindings;
pub(crate) use self::gang::{Gang, gangs, mismatch};
pub use self::maintenance::Maintenance;
pub(crate) use self::maintenance::Stay;
pub(crate) use self::nodes::Nodes;
pub(crate) use self::placement_plan::PlacementPlan;
pub use self::spreading::{Peer, Spreading, SpreadingRule};
use crate::{Amount, Cause, Flavor, Name, Placement, Requirement, Seconds, Taint};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// The requests of one pod, not counting the one of the node's `pods` that it takes.
pub type PodRequests = Arc<[(Name, Amount)]>;

/// The index of a pod set that cannot be placed, and the cause.
pub(crate) type Fault = (usize, Box<Cause>);

/// The topology assignments of one holder.
pub(crate) type Footprint = Option<Arc<[TopologyAssignment]>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Topology {
    pub name: Name,
    /// Node labels, widest first.
    pub levels: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    pub labels: Vec<(Name, Name)>,
    pub taints: Vec<Taint>,
    pub allocatable: Vec<(Name, Amount)>,
    /// This is `None` if the node has never reported its readiness.
    pub ready: Option<bool>,
    /// This is meaningful only while the node is not ready.
    pub unready_since: Seconds,
    pub unschedulable: bool,
    /// In a topology with a hostname level, only the node's taints keep pods off it, and not its readiness.
    pub only_taints_apply: bool,
    pub maintenance: Option<Maintenance>,
}

impl Node {
    pub(crate) fn label(&self, key: &str) -> Option<&Name> {
        self.labels.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn hostname(&self) -> Option<&Name> {
        self.label(HOSTNAME)
    }

    fn is_usable(&self, as_host: bool) -> bool {
        (as_host && self.only_taints_apply) || (self.ready == Some(true) && !self.unschedulable)
    }

    fn has_labels_of(&self, flavor: &Flavor) -> bool {
        flavor.node_labels.iter().all(|(key, value)| self.label(key) == Some(value))
    }

    /// Returns true if any job of the flavor could run there now. They all tolerate the taints that it names.
    fn serves(&self, flavor: &Flavor, now: Seconds) -> bool {
        let mut others = self.taints.chunks(1).filter(|it| !flavor.taints.contains(&it[0]));
        self.is_usable(false)
            && self.maintenance_during(Stay::new(now, Some(now))).is_none()
            && others.all(|it| Placement::default().untolerated(it, flavor).is_none())
    }
}

/// How full one lowest domain of a topology is, in one resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupancy {
    /// Its value at every level.
    pub path: Vec<Name>,
    pub nodes: usize,
    /// The nodes that are not ready, are cordoned, are in maintenance, or have a taint that the flavor neither names nor tolerates.
    pub unusable: usize,
    pub capacity: Amount,
    pub used: Amount,
    /// What is left on the other nodes.
    pub free: Amount,
}

/// How close together a pod set's pods must be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum TopologyConstraint {
    /// The pod set has no request. It is placed only by a queue whose flavors all have a topology.
    #[default]
    Unstated,
    Unconstrained,
    Preferred(Name),
    Required(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyRequest {
    pub constraint: TopologyConstraint,
    /// The level and size of each layer of slices, widest first.
    pub slices: Vec<(Name, i32)>,
    /// Preferred node affinity, each term with its weight. It outranks the size of a domain.
    pub preferences: Vec<(u32, Vec<Requirement>)>,
    pub per_pod: PodRequests,
    pub peer: Option<Arc<Peer>>,
    /// It has an effect only with a `peer` and a required level.
    pub spreading: Option<Arc<Spreading>>,
}

/// The number of a pod set's pods in each domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyAssignment {
    pub flavor: Name,
    pub per_pod: PodRequests,
    /// This holds only the hostname level, if that is the topology's lowest.
    pub levels: Vec<Name>,
    /// The domains in rank order, each with its value at every level.
    pub domains: Vec<(Vec<Name>, i32)>,
    /// The nodes that the pods may use. It is set only if the domains are not hosts.
    pub placement: Option<Arc<Placement>>,
    /// Of the assignments of one group, only one has this.
    pub peer: Option<Arc<Peer>>,
}

impl TopologyAssignment {
    pub fn pods(&self) -> i32 {
        self.domains.iter().fold(0, |sum, (_, count)| count.saturating_add(sum))
    }

    /// Adds pods. New domains are inserted at `position`.
    fn absorb(&mut self, more: Self, position: usize) {
        // An assignment that names the levels above its hosts comes from an older Kueue.
        let surplus = self.levels.len().saturating_sub(more.levels.len());
        self.levels.drain(..surplus);
        self.domains.iter_mut().for_each(|(values, _)| drop(values.drain(..surplus.min(values.len()))));
        let mut more: IndexMap<_, _> = more.domains.into_iter().collect();
        for (values, count) in &mut self.domains {
            *count = count.saturating_add(more.get_mut(values).map_or(0, std::mem::take));
        }
        self.domains.splice(position..position, more.into_iter().filter(|(_, count)| *count > 0));
    }

    /// Keeps the first places of so many pods, and returns the others.
    #[must_use]
    pub fn split_off(&mut self, pods: i32) -> Self {
        let (mut rest, mut wanted) = (Self { peer: None, ..self.clone() }, pods);
        for ((_, kept), (_, other)) in self.domains.iter_mut().zip(&mut rest.domains) {
            *kept = wanted.min(*kept);
            (*other, wanted) = (*other - *kept, wanted - *kept);
        }
        self.domains.retain(|(_, count)| *count > 0);
        rest.domains.retain(|(_, count)| *count > 0);
        rest
    }

    /// Returns the hosts, or nothing if the domains are not hosts.
    pub fn hosts(&self) -> impl Iterator<Item = &Name> {
        let by_host = ends_in_hosts(&self.levels);
        self.domains.iter().take_while(move |_| by_host).filter_map(|(values, _)| values.last())
    }
}

fn ends_in_hosts(levels: &[Name]) -> bool {
    levels.last().is_some_and(|level| level == HOSTNAME)
}

/// Whether a host can still run the pods that were given to it. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Healthy,
    /// The host has a taint that the pods tolerate only for some seconds.
    Expiring,
    /// The host has a taint that the pods do not tolerate.
    Tainted,
    /// The host has not been ready since that time.
    NotReady(Seconds),
    Gone,
}

/// Why a pod set cannot be placed in a topology flavor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PlacementFailure {
    NoTopology,
    OnlyTopology,
    MissingLevel(Name),
    /// No nodes could ever meet the request.
    Invalid(&'static str),
    NoRoom(Box<Shortfall>),
}

/// What was requested, and the closest that the nodes came to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shortfall {
    pub topology: Name,
    pub pods: u32,
    pub slice_size: u32,
    pub has_leader: bool,
    /// The level at which the pods need one domain, and the domain there with the most capacity.
    pub best: Option<(Name, Name)>,
    /// How many pods would fit, in whole slices and beside the leader.
    pub room: u32,
    /// Spreading has ruled out so many domains.
    pub excluded: usize,
}

impl PlacementFailure {
    pub(crate) fn message(&self, flavor: &str) -> String {
        match self {
            Self::NoTopology => format!("Flavor {flavor:?} does not support TopologyAwareScheduling"),
            Self::OnlyTopology => format!("Flavor {flavor:?} supports only TopologyAwareScheduling"),
            Self::MissingLevel(level) => {
                format!("Flavor {flavor:?} does not contain the requested level {level}")
            }
            Self::Invalid(cause) => format!("cannot be placed in flavor {flavor}: {cause}"),
            Self::NoRoom(shortfall) => {
                let Shortfall { topology, pods, slice_size, has_leader, best, room, excluded } = &**shortfall;
                let mut need = format!("{pods} pod{}", if *pods == 1 { "" } else { "s" });
                if *slice_size > 1 {
                    need += &format!(" in slices of {slice_size}");
                }
                if *has_leader {
                    need += " and a leader";
                }
                let nearest = match best {
                    Some((level, domain)) => format!(" in one {level}; the best, {domain}, has"),
                    None => "; its nodes have".to_owned(),
                };
                let spreading = match excluded {
                    0 => String::new(),
                    1 => "; topology spreading excluded 1 domain".to_owned(),
                    _ => format!("; topology spreading excluded {excluded} domains"),
                };
                format!(
                    "topology {topology:?} of flavor {flavor}: needs {need}{nearest} room for {room}{spreading}"
                )
            }
        }
    }
}
