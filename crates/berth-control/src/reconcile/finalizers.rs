//! The finalizer that keeps a queue, flavor, check or topology for as long as something uses it.

use berth_api::keys::{IN_USE_FINALIZER, POD_FINALIZER};
use berth_api::meta::ObjectMeta;
use serde_json::{Value, json};

use super::write::{add, remove};
use super::{Action, Cluster, Write};
use crate::agenda::Lane;
use crate::index::QueueEntry;
use crate::source::{Source, Target};

/// Takes out only ours. The patch is bound to one version, so the place cannot have moved.
pub(crate) fn removal(place: usize) -> Vec<Value> {
    vec![remove(&format!("/metadata/finalizers/{place}"))]
}

/// For a pod at any version. It fails if ours has moved, so it never takes another's.
pub(super) fn loose_removal(place: usize, uid: &str) -> Vec<Value> {
    let expected =
        [("/metadata/uid".to_owned(), uid), (format!("/metadata/finalizers/{place}"), POD_FINALIZER)];
    let tests = expected.map(|(path, value)| json!({"op": "test", "path": path, "value": value}));
    tests.into_iter().chain(removal(place)).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loose_removal_fits_any_version_of_its_pod_in_which_ours_has_not_moved() {
        let patch: json_patch::Patch = serde_json::from_value(loose_removal(1, "a").into()).unwrap();
        let left = |uid: &str, finalizers: [&str; 2]| {
            let mut pod = json!({"metadata": {"uid": uid, "resourceVersion": "9", "finalizers": finalizers}});
            json_patch::patch(&mut pod, &patch).ok().map(|()| pod["metadata"]["finalizers"].take())
        };
        assert_eq!(left("a", ["other", POD_FINALIZER]), Some(json!(["other"])));
        assert_eq!(left("a", [POD_FINALIZER, "other"]), None);
        assert_eq!(left("b", ["other", POD_FINALIZER]), None);
    }
}
