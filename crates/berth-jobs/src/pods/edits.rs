//! The patches that a pod gets.

use berth_api::gates::Gates;
use berth_api::keys;
use serde_json::Value;

use super::{GATES, Membership, Pod, ServingKind, ServingWorkload};
use crate::job::RunState;
use crate::pod_set_info;
use crate::run::{Edit, Grant, StartError, edit};

impl Pod {
    /// Adds what `grant` brings and opens the gate, in one patch.
    ///
    /// The topology gate opens too, unless the grant asks for it: then the pod has yet to get its domain.
    pub fn start(&self, grant: &Grant) -> Result<Edit, StartError> {
        let before = self.excerpt();
        let mut after = before.clone();
        // An elastic job's template names the ProvisioningRequest of its first slice, and a later slice has its own.
        if let (Membership::ElasticJob(_), Some(Value::Object(annotations))) =
            (&self.membership, after.pointer_mut("/metadata/annotations"))
        {
            annotations
                .retain(|key, _| grant.updates.iter().all(|it| !it.annotations.contains_key(key.as_str())));
        }
        let additions = Grant { scheduling_gates: Vec::new(), ..grant.clone() };
        pod_set_info::merge(&mut after, &additions)
            .map_err(|conflict| StartError::Conflict { pod_set: self.role.clone(), conflict })?;
        let awaits_domain = matches!(self.membership, Membership::ElasticJob(_))
            || grant.scheduling_gates.iter().any(|gate| gate == keys::TOPOLOGY_GATE);
        if let Some(gates) = after.pointer_mut(GATES).and_then(Value::as_array_mut) {
            gates.retain(|gate| {
                gate["name"] != self.membership.gate()
                    && (awaits_domain || gate["name"] != keys::TOPOLOGY_GATE)
            });
        }
        Ok(edit(&before, &after, RunState::Running))
    }

    /// Returns the edit that makes the pod a member of the group with that Workload, or `None` if it already is one.
    pub fn join_group(&self, owner: &ServingWorkload, workload: &str, gates: &Gates) -> Option<Edit> {
        let before = self.excerpt();
        let mut after = before.clone();
        owner.mark_as_member(&mut after, self.serving_pod.as_deref()?, workload, gates);
        (after != before).then(|| edit(&before, &after, RunState::Suspended))
    }

    /// Returns the kind and name of the StatefulSet or LeaderWorkerSet that the pod runs for.
    pub fn serving_owner(&self) -> Option<(ServingKind, &str)> {
        self.serving_pod.as_deref().map(|serving_pod| (serving_pod.kind, serving_pod.owner.as_str()))
    }

    /// Returns the index of the pod's group, or `None` if the pod belongs to another owner.
    pub fn group_index(&self, owner_uid: &str) -> Option<i32> {
        let serving_pod = self.serving_pod.as_deref()?;
        serving_pod.owner_uid.as_ref().is_none_or(|uid| uid == owner_uid).then_some(serving_pod.group_index)
    }

    fn excerpt(&self) -> Value {
        serde_json::from_str(&self.excerpt).unwrap_or_default()
    }
}
