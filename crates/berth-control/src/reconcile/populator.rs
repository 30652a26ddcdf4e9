//! Gives a namespace a LocalQueue for each ClusterQueue that selects it.

use berth_api::config::LocalQueueName;
use berth_api::resource::Key;
use berth_jobs::in_scope;
use serde_json::json;

use crate::base::{Action, Lane, Source, Write};
use crate::store::Store;

const GENERATED: &str = "kueue.x-k8s.io/auto-generated";

/// Where ClusterQueues compete for one name, the first by name has it.
pub(super) fn populate(store: &Store, namespace: &str) -> Option<Write> {
    let naming = store.settings().extras.populator.as_ref()?;
    let labels = store.namespaces().get(namespace).filter(|it| in_scope(store.settings(), it))?;
    let (key, cluster_queue) = store.cluster_queues().iter().find_map(|(name, queue)| {
        let selects = queue.object.metadata.deletion_timestamp.is_none()
            && queue.object.spec.namespace_selector.as_ref()?.matches(labels);
        let key = match naming {
            LocalQueueName::Fixed(fixed) => Key::new(namespace, fixed),
            LocalQueueName::OfClusterQueue => Key::new(namespace, name),
        };
        (selects && !store.local_queues().contains_key(&key)).then_some((key, name))
    })?;
    let metadata = json!({"namespace": namespace, "name": key.name(), "labels": {GENERATED: "true"}});
    let queue = json!({"metadata": metadata, "spec": {"clusterQueue": cluster_queue}});
    Some(Write::new(Lane::Create, Source::LocalQueue.at(&key), Action::CreateObject(queue)))
}
