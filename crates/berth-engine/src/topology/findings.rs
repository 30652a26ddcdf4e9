//! Says what keeps a pod off a flavor's nodes. It visits every node, so only questions use it.

use super::node_usage::whole_pod;
use super::{Node, Nodes};
use crate::names::{FlavorId, Names};
use crate::{Flavor, Name, PodSet};

/// Each list is sorted. A node is in at most one, and only if the pod's selectors allow it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFindings {
    pub not_ready: Vec<Name>,
    pub cordoned: Vec<Name>,
    /// Each node has the key of a taint that the pod does not tolerate.
    pub tainted: Vec<(Name, Name)>,
    /// The resources of which the other nodes have no room for one more pod than they could take now.
    pub lacking: Vec<Name>,
}

impl Node {
    fn in_service(&self) -> Self {
        Self { ready: Some(true), unschedulable: false, taints: Vec::new(), ..self.clone() }
    }
}

impl Nodes {
    pub(crate) fn findings(&mut self, flavor: FlavorId, pod_set: &PodSet, names: &Names) -> NodeFindings {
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

    /// Returns every node as it would be if it were ready, uncordoned and untainted.
    pub(crate) fn all_in_service(&self) -> Vec<Node> {
        self.all().map(Node::in_service).collect()
    }
}
