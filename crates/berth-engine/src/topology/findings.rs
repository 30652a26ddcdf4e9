//! Says what a flavor's nodes have, and what keeps a pod off them. It visits every node, so no cycle uses it.

use std::collections::BTreeMap;

use super::node_usage::whole_pod;
use super::{Maintenance, Node, Nodes, Stay, ends_in_hosts};
use crate::names::{FlavorId, Names};
use crate::{Amount, Flavor, Name, PodSet, Seconds};

/// Each list is sorted. A node is in at most one, and only if the pod's selectors allow it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFindings {
    pub not_ready: Vec<Name>,
    pub cordoned: Vec<Name>,
    /// Each node has the key of a taint that the pod does not tolerate.
    pub tainted: Vec<(Name, Name)>,
    /// Each node has a window before which the pod may not end.
    pub in_maintenance: Vec<(Name, Maintenance)>,
    /// The resources of which the other nodes have no room for one more pod than they could take now.
    pub lacking: Vec<Name>,
}

impl Node {
    fn in_service(&self) -> Self {
        Self {
            ready: Some(true),
            unschedulable: false,
            taints: Vec::new(),
            maintenance: None,
            ..self.clone()
        }
    }

    /// Returns true if Berth may give this very node to pods of the flavor.
    pub(crate) fn is_host_of(&self, flavor: &Flavor) -> bool {
        let has_levels =
            |levels: &[Name]| ends_in_hosts(levels) && levels.iter().all(|it| self.label(it).is_some());
        self.has_labels_of(flavor) && flavor.topology.as_ref().is_some_and(|it| has_levels(&it.levels))
    }
}

impl Nodes {
    pub(crate) fn findings(
        &mut self,
        flavor: FlavorId,
        pod_set: &PodSet,
        stay: Stay,
        names: &Names,
    ) -> NodeFindings {
        let (mut findings, placement) = (NodeFindings::default(), &pod_set.placement);
        let (Some(request), Some(tree)) = (&pod_set.topology, self.tree(flavor, names)) else {
            return findings;
        };
        let (name, spec, has_hosts) = (tree.name.clone(), Flavor::clone(&tree.flavor), tree.has_hosts());
        let mut nodes: Vec<_> = tree.nodes.iter().flatten().cloned().collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let needs: Vec<_> =
            whole_pod(&request.per_pod).map(|(name, amount)| (name.clone(), amount)).collect();
        let mut free = needs.clone();
        for node in nodes.iter().filter(|node| placement.allows(&node.in_service(), &spec)) {
            let taint = placement.untolerated(&node.taints, &spec);
            let is_out = taint.is_some() || !node.is_usable(has_hosts);
            if is_out && node.ready != Some(true) {
                findings.not_ready.push(node.name.clone());
            } else if is_out && node.unschedulable {
                findings.cordoned.push(node.name.clone());
            } else if let Some(taint) = taint {
                findings.tainted.push((node.name.clone(), taint.key.clone()));
            } else if let Some(window) = node.maintenance_during(stay) {
                findings.in_maintenance.push((node.name.clone(), window));
            } else {
                self.read_free(node, &name, &mut free);
                let pods =
                    || needs.iter().zip(&free).map(|((name, each), (_, left))| (name, (*left).max(0) / each));
                let fewest = pods().map(|(_, pods)| pods).min();
                findings.lacking.extend(pods().filter(|it| Some(it.1) == fewest).map(|it| it.0.clone()));
            }
        }
        findings.lacking.sort();
        findings.lacking.dedup();
        findings
    }

    /// Returns the sum of what the flavor's usable nodes can allocate.
    pub(crate) fn usable_capacity(&self, flavor: &Flavor, now: Seconds) -> BTreeMap<Name, Amount> {
        let (usable, mut sums) = (
            self.all().filter(|node| node.has_labels_of(flavor) && node.serves(flavor, now)),
            BTreeMap::new(),
        );
        for (resource, amount) in usable.flat_map(|node| &node.allocatable) {
            *sums.entry(resource.clone()).or_default() += *amount;
        }
        sums
    }

    /// Returns every node as it would be if it were ready, uncordoned, untainted and without a window.
    pub(crate) fn all_in_service(&self) -> Vec<Node> {
        self.all().map(Node::in_service).collect()
    }
}
