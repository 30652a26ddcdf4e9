//! One unfinished pod, in a few words.

use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::{SmolStr, keys};
use berth_engine::{Amount, Pool};
use serde::Deserialize;

use crate::base::RawObject;
use crate::store::demand::charge_of_pod;

/// A job's controller gets this long to delete a pod, before Berth does.
const CONTROLLER_SECONDS: u16 = 10;
/// KubeRay starts a pod to clear Redis when a cluster has stopped, and gives it five minutes.
const REDIS_CLEANUP_SECONDS: u16 = 300;

/// By resource, in the terms in which quota is counted.
pub(super) type Requests = Vec<(SmolStr, Amount)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Pod {
    pub(super) pod_set: SmolStr,
    /// It is empty until it is bound.
    pub(super) node: SmolStr,
    pub(super) requests: Arc<Requests>,
    /// Holds what the pod was created with, or `None` if it was resized before it was first seen.
    pub(super) first_requests: Option<Arc<Requests>>,
    pub(super) containers: usize,
    /// One of Berth's gates holds it.
    pub(super) gated: bool,
    /// It is queued itself, so its group or its own reconciler stops it and waits for it.
    pub(super) queued: bool,
    /// Its controller may take this long to delete it. It is `None` if the pod has no controller.
    pub(super) patience: Option<u16>,
    pub(super) deletion: Option<Deletion>,
}

/// Its times are seconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Deletion {
    pub(super) began: i64,
    pub(super) presumed_gone_at: i64,
    /// Holds the pod's own grace period, if it was deleted with a longer one.
    pub(super) shorter_grace: Option<i64>,
}

/// Returns the name by which a pod knows its Workload. For an elastic job that is the name of its first slice.
pub fn workload_named(pod: &Key, metadata: &ObjectMeta) -> Option<Key> {
    workload_annotated(pod, metadata).filter(|_| metadata.labels.contains_key(keys::POD_SET_LABEL))
}

/// Like [`workload_named`], but also for a pod that does not name its pod set.
pub(crate) fn workload_annotated(pod: &Key, metadata: &ObjectMeta) -> Option<Key> {
    let is_queued = metadata.labels.contains_key(keys::MANAGED_LABEL);
    let slice = metadata.annotations.get(keys::WORKLOAD_SLICE_NAME).filter(|_| !is_queued);
    Some(pod.sibling(slice.or(metadata.annotations.get(keys::WORKLOAD_ANNOTATION))?))
}

impl Pod {
    /// Returns `None` for one that has ended, or that is being deleted before it got a node.
    pub(super) fn read(
        raw: &RawObject,
        metadata: &ObjectMeta,
        before: Option<&Self>,
        pool: &mut Pool<Requests>,
        settings: &Settings,
    ) -> Result<Option<Self>, FieldError> {
        let object = raw.value()?;
        let (spec, node) = (&object["spec"], object["spec"]["nodeName"].as_str().unwrap_or_default());
        let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        if has_ended || (node.is_empty() && metadata.deletion_timestamp.is_some()) {
            return Ok(None);
        }
        let (requests, containers) = charge_of_pod(&object, settings)?;
        let requests = pool.share(Arc::new(requests));
        let first_requests = match before {
            Some(before) => before.first_requests.clone(),
            None if metadata.generation != 1 && was_resized(raw)? => None,
            None => Some(Arc::clone(&requests)),
        };
        let mut gates = spec["schedulingGates"].as_array().into_iter().flatten();
        let grace = object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0).max(0);
        let own_grace = spec["terminationGracePeriodSeconds"].as_i64().map(|seconds| seconds.max(1));
        let (label, cleanup) = keys::REDIS_CLEANUP_LABEL;
        let cleans_up = metadata.labels.get(label).is_some_and(|value| value == cleanup);
        Ok(Some(Self {
            pod_set: metadata.labels.get(keys::POD_SET_LABEL).cloned().unwrap_or_default(),
            node: node.into(),
            requests,
            first_requests,
            containers,
            gated: gates.any(|gate| keys::SCHEDULING_GATES.iter().any(|own| gate["name"] == *own)),
            queued: metadata.labels.contains_key(keys::MANAGED_LABEL),
            patience: metadata
                .controller()
                .map(|_| if cleans_up { REDIS_CLEANUP_SECONDS } else { CONTROLLER_SECONDS }),
            deletion: metadata.deletion_timestamp.map(|deadline| Deletion {
                began: deadline.0.as_second().saturating_sub(grace),
                presumed_gone_at: berth_jobs::pods::presumed_gone_at(deadline, grace),
                shorter_grace: own_grace.filter(|own| *own < grace),
            }),
        }))
    }
}

/// The API server notes each write to the `resize` subresource among the pod's managed fields.
fn was_resized(raw: &RawObject) -> Result<bool, FieldError> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        managed_fields: Option<Vec<Entry>>,
    }
    #[derive(Deserialize)]
    struct Entry {
        subresource: Option<SmolStr>,
    }
    let entries = raw.decode::<Object>()?.metadata.managed_fields;
    Ok(entries.iter().flatten().any(|entry| entry.subresource.as_deref() == Some("resize")))
}
