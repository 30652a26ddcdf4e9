//! What a RuntimeClass adds to the pods that name it.

use berth_api::meta::Toleration;
use berth_api::v1beta2::PodSetUpdate;
use berth_api::{Map, ResourceList, SmolStr};
use berth_engine::Placement;
use serde::Deserialize;

use super::pod::{engine_toleration, or_default};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct RuntimeClass {
    #[serde(deserialize_with = "or_default")]
    overhead: Overhead,
    #[serde(deserialize_with = "or_default")]
    scheduling: Scheduling,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    #[serde(deserialize_with = "or_default")]
    pod_fixed: ResourceList,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    #[serde(deserialize_with = "or_default")]
    node_selector: Map<SmolStr>,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
}

impl RuntimeClass {
    pub(super) fn overhead(&self) -> &ResourceList {
        &self.overhead.pod_fixed
    }

    /// The error is a key for which the pod selects another value. The API server refuses such a pod.
    pub(super) fn add_to(&self, placement: &mut Placement) -> Result<(), &SmolStr> {
        placement.tolerations.extend(self.scheduling.tolerations.iter().map(engine_toleration));
        for (key, value) in &self.scheduling.node_selector {
            match placement.node_selector.iter().find(|(own, _)| own == key) {
                None => placement.node_selector.push((key.clone(), value.clone())),
                Some((_, own)) if own != value => return Err(key),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Returns what to add to a template that others than the API server read, such as an autoscaler.
    pub(crate) fn update(&self) -> PodSetUpdate {
        let Scheduling { node_selector, tolerations } = &self.scheduling;
        PodSetUpdate {
            node_selector: node_selector.clone(),
            tolerations: tolerations.clone(),
            ..PodSetUpdate::default()
        }
    }
}
