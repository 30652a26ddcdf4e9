//! Quota that the nodes cannot honour.

use berth_api::v1beta2::ResourceFlavorSpec;
use berth_api::{Kind, Map, Quantity, ResourceList, documents};
use berth_control::as_reported;

use super::{Linter, NO_NODES, OVERSOLD};
use crate::top::top;

impl Linter<'_> {
    pub(super) fn capacity(&mut self) {
        let allocatable =
            |node: &serde_json::Value| documents::decode::<ResourceList>(&node["status"]["allocatable"]);
        let nodes = self
            .objects
            .of("", "Node")
            .map(|(_, it)| (&it.metadata.labels, allocatable(&it.value).unwrap_or_default()));
        let nodes: Vec<_> = nodes.collect();
        if nodes.is_empty() {
            return;
        }
        let mut promised: Map<ResourceList> = Map::new();
        for quota in top(self.objects).into_iter().filter(|it| it.depth == 0).flat_map(|root| root.quotas) {
            let total = promised.entry(quota.flavor).or_default().entry(quota.resource).or_default();
            *total = total.saturating_add(quota.nominal);
        }
        for (key, object, spec) in self.each::<ResourceFlavorSpec>(Kind::ResourceFlavor) {
            let Some(promised) = promised.get(key.name()) else { continue };
            let own = nodes.iter().filter(|(labels, _)| {
                spec.node_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            });
            let own: Vec<_> = own.map(|(_, room)| room).collect();
            if own.is_empty() {
                self.report(
                    object,
                    NO_NODES,
                    "spec.nodeLabels",
                    "queues have quota of it, but no node has these labels",
                );
                continue;
            }
            // A resource that no node reports may be made up, as credits are.
            for (resource, quota) in
                promised.iter().filter(|(name, _)| nodes.iter().any(|(_, room)| room.contains_key(*name)))
            {
                let room = own
                    .iter()
                    .filter_map(|room| room.get(resource))
                    .fold(Quantity::ZERO, |sum, it| sum.saturating_add(*it));
                if *quota > room {
                    let [quota, room] = [*quota, room].map(|it| as_reported(resource, it));
                    let problem = format!(
                        "the nominal quotas of {resource} add up to {quota}, but its nodes have {room}"
                    );
                    self.report(object, OVERSOLD, "spec.nodeLabels", problem);
                }
            }
        }
    }
}
