//! The finalizer that keeps a queue, flavor, check or topology for as long as something uses it.

use berth_api::keys::IN_USE_FINALIZER;
use berth_api::meta::ObjectMeta;
use serde_json::Value;

use super::write::{add, remove};
use super::{Action, Cluster, Write};
use crate::agenda::Lane;
use crate::index::QueueEntry;
use crate::source::{Source, Target};

/// Takes out only ours. The patch is bound to one version, so the place cannot have moved.
pub(crate) fn removal(place: usize) -> Vec<Value> {
    vec![remove(&format!("/metadata/finalizers/{place}"))]
}

impl Cluster<'_> {
    pub(super) fn guard_cluster_queue(&self, target: &Target, queue: &QueueEntry) -> Option<Write> {
        let name = &queue.object.metadata.name;
        guard(target, &queue.object.metadata, || {
            self.index.workloads.ledger.cluster_queue(name).reserving > 0
                || self.scheduler.intents.reserves_in(name)
        })
    }

    pub(super) fn guard_referenced(&self, target: &Target) -> Option<Write> {
        let (index, name) = (self.index, target.key.name());
        let mut queues = index.cluster_queues.values();
        match target.source {
            Source::Flavor => guard(target, &index.flavors.get(name)?.metadata, || {
                queues.any(|it| it.flavors().any(|own| own == name))
            }),
            Source::AdmissionCheck => guard(target, &index.checks.get(name)?.metadata, || {
                queues.any(|it| it.check_rules().any(|rule| rule.name == name))
            }),
            _ => guard(target, &index.topologies.get(name)?.metadata, || {
                index.flavors.values().any(|flavor| flavor.spec.topology_name.as_deref() == Some(name))
            }),
        }
    }
}

fn guard(target: &Target, metadata: &ObjectMeta, in_use: impl FnOnce() -> bool) -> Option<Write> {
    let place = metadata.finalizers.iter().position(|name| name == IN_USE_FINALIZER);
    let operations = match (metadata.deletion_timestamp, place) {
        (None, None) if metadata.finalizers.is_empty() => {
            vec![add("/metadata/finalizers", [IN_USE_FINALIZER])]
        }
        (None, None) => vec![add("/metadata/finalizers/-", IN_USE_FINALIZER)],
        (Some(_), Some(place)) if !in_use() => removal(place),
        _ => return None,
    };
    Some(Write::new(Lane::Tidy, target.clone(), Action::Patch(operations)))
}
