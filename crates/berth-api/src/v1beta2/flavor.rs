//! ResourceFlavors and Topologies, which describe nodes.

use crate::meta::{ObjectMeta, Taint, Toleration};
use crate::record::record;
use crate::schema::Rule::{AtomicMap, MaxItems, MaxLength, MaxProperties, MinItems};
use crate::schema::{NON_EMPTY, QUALIFIED, SUBDOMAIN};
use crate::{Map, SmolStr};

record! {
    /// A sort of node that quota is counted in, such as one GPU model or spot capacity.
    pub struct ResourceFlavor {
        metadata?: ObjectMeta,
        spec?: ResourceFlavorSpec,
    }

    /// Which nodes a flavor stands for.
    pub struct ResourceFlavorSpec {
        /// The nodes' labels. Pods given this flavor get them as a node selector.
        node_labels?: Map<SmolStr> => [MaxProperties(8), AtomicMap],
        /// The nodes' taints. A pod set must tolerate them to be given this flavor.
        node_taints?: Vec<Taint> => [MaxItems(8)],
        /// Tolerations added to pods given this flavor.
        tolerations?: Vec<Toleration> => [MaxItems(8)],
        /// The Topology by which pods are placed on these nodes.
        topology_name?: Option<SmolStr> => [SUBDOMAIN],
    }

    /// How nodes nest, for example in racks within blocks.
    pub struct Topology {
        metadata?: ObjectMeta,
        spec?: TopologySpec,
    }

    /// The levels of a Topology.
    pub struct TopologySpec {
        /// The levels, widest first. They cannot be changed.
        levels: Vec<TopologyLevel> => [MinItems(1), MaxItems(16)],
    }

    /// One level of a Topology.
    pub struct TopologyLevel {
        /// The node label whose value names a node's domain at this level.
        node_label: SmolStr => [NON_EMPTY, MaxLength(316), QUALIFIED],
    }
}
